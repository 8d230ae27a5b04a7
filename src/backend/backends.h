/* The back ends in this build, and their names. */
#ifndef BACKEND_BACKENDS_H
#define BACKEND_BACKENDS_H

#include "backend/backend.h"

struct tower;

enum { MAX_DEVICES = 3 };

/* Some back ends, ending with NULL. */
typedef struct backend_list {
    const backend *items[MAX_DEVICES + 1];
} backend_list;

/* The one that runs any model on any machine: it takes the layers that are not offloaded, and over from a
 * device that fails. */
const backend *backend_fallback(void);
/* The one that another's logits are compared with. */
const backend *backend_baseline(const backend *b);

/* Those that "auto" considers, the usual fastest first and the fallback last. */
backend_list backends_automatic(void);

/* Reads what --device takes, llama.cpp's aliases included: one name, or two as in "npu:cpu". The list is
 * empty for "auto" and for NULL. */
wyrm_status backends_parse(const char *text, backend_list *list, wyrm_error *err);
/* NULL unless the text is one name. */
const backend *backend_by_name(const char *text);

/* These fail with WYRM_ERR_UNSUPPORTED if an op needs more than the back end's features. Check a plan before
 * loading it. */
wyrm_status backend_check_plan(const backend *b, const plan *p, wyrm_error *err);
wyrm_status backend_check_model(const backend *b, const struct tower *model, wyrm_error *err);

bool backends_include(const backend_list *list, const backend *b);

/* For a child process that a back end has restarted with this task. */
_Noreturn void backends_run_task(const char *task);

#endif
