/* Opening an engine for `wyrm tune`. */
#ifndef ENGINE_OPEN_H
#define ENGINE_OPEN_H

#include "backend/backend.h"

wyrm_status engine_check_options(const wyrm_engine_options *o, wyrm_error *err);

/* wyrm_engine_open, which with a `watcher` also tunes the kernels of a named device. */
wyrm_status engine_open(const wyrm_model *model, const wyrm_engine_options *options, const tuner *watcher,
                        wyrm_engine **engine, wyrm_error *err);

#endif
