/* Turns the server's settings into those of each model that it opens. */
#ifndef CLI_SERVE_MODELS_H
#define CLI_SERVE_MODELS_H

#include "cli/serve/settings.h"

wyrm_engine_options serve_engine_options(const serve_args *args);

/* The server's `configure`, whose `user` is a serve_settings. */
wyrm_status serve_configure_model(const void *user, wyrm_model *model, model_settings *s, wyrm_error *err);

#endif
