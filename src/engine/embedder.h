/* What an estimate must know of an embedder. */
#ifndef ENGINE_EMBEDDER_H
#define ENGINE_EMBEDDER_H

#include "engine/encoder.h"

encoder_limits embedder_limits(const wyrm_model *model, const wyrm_engine_options *options);

#endif
