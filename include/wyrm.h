/* wyrm: runs GGUF language models on CPUs, GPUs and NPUs. examples/chat.c shows the usual calls.
 *
 * The library never prints and never exits. A call that can fail returns a wyrm_status and describes the
 * failure in its last argument, which may be NULL. Threads may share a vocabulary, and a model once its
 * projector and drafters are added; every other object is for one thread at a time unless it says otherwise.
 */
#ifndef WYRM_H
#define WYRM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "wyrm/cache.h"
#include "wyrm/chat.h"
#include "wyrm/core.h"
#include "wyrm/device.h"
#include "wyrm/draft.h"
#include "wyrm/embed.h"
#include "wyrm/engine.h"
#include "wyrm/estimate.h"
#include "wyrm/grammar.h"
#include "wyrm/image.h"
#include "wyrm/model.h"
#include "wyrm/sampler.h"
#include "wyrm/scheduler.h"
#include "wyrm/system.h"
#include "wyrm/tune.h"
#include "wyrm/verify.h"
#include "wyrm/vocab.h"

#ifdef __cplusplus
}
#endif

#endif
