/* The back ends in this build. */
#ifndef BACKEND_BACKENDS_H
#define BACKEND_BACKENDS_H

#include "backend/backend.h"

/* By the name that --device takes, llama.cpp's aliases included; NULL if there is none. */
const backend *backend_by_name(const char *name);

#endif
