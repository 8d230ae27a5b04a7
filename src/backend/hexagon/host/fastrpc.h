/* libcdsprpc.so, Qualcomm's way to the DSP. Every int result is 0 on success. */
#ifndef BACKEND_HEXAGON_FASTRPC_H
#define BACKEND_HEXAGON_FASTRPC_H

#include "base/error.h"

#define DSP_LIBRARY_URI "file:///libwyrm_skel.so?wyrm_skel_handle_invoke&_modver=1.0&_dom=cdsp"

/* Empty in a build without the NPU. */
extern const unsigned char hexagon_library[];
extern const size_t hexagon_library_size;

typedef struct remote_arg {
    void *data;
    size_t size;
} remote_arg;

typedef struct fastrpc {
    int (*open)(const char *uri, uint64_t *handle);
    int (*invoke)(uint64_t handle, uint32_t scalars, remote_arg *args);
    int (*session_control)(uint32_t request, void *data, uint32_t size);
    void (*free)(void *memory);
    int (*to_fd)(void *memory);
    int (*map)(int domain, int fd, void *address, int offset, size_t size, int flags);
    int (*unmap)(int domain, int fd, void *address, size_t size);
    int (*close)(uint64_t handle);
    /* One of these two may be NULL, */
    void *(*alloc)(int heap, uint32_t flags, int size);
    void *(*alloc2)(int heap, uint32_t flags, size_t size);
    /* and both of these. */
    int (*control)(uint32_t request, void *data, uint32_t size);
    int (*handle_control)(uint64_t handle, uint32_t request, void *data, uint32_t size);
} fastrpc;

/* Puts the DSP library where the driver will look for it, and loads the driver, which is never closed. */
wyrm_status fastrpc_load(fastrpc *rpc, wyrm_error *err);

wyrm_status fastrpc_fail(wyrm_error *err, const char *call, int code);

#endif
