#include "backend/hexagon/host/fastrpc.h"

#include "backend/hexagon/host/npu.h"
#include "base/hash.h"
#include "base/util.h"
#include "platform/android.h"
#include "platform/folders.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>

/* The folder is named by the library's hash, so that two builds of wyrm never load each other's. */
static wyrm_status install_library(wyrm_error *err) {
    char file[PATH_BYTES], path[PATH_BYTES];
    const str library = {(const char *)hexagon_library, hexagon_library_size};
    TRY(home_file(HOME_CACHE, true, file, err, "npu/%016" PRIx64 "/libwyrm_skel.so",
                  hash_bytes(HASH_START, library.ptr, library.len)));
    TRY(file_refresh(file, library, err));
    TRY(path_format(path, err, "%s;/vendor/lib/rfsa/adsp;/vendor/dsp/cdsp;/dsp", dirname(file)));
    if (setenv("ADSP_LIBRARY_PATH", path, 1) != 0 || setenv("DSP_LIBRARY_PATH", path, 1) != 0)
        return FAIL_MEMORY(err);
    return WYRM_OK;
}

wyrm_status fastrpc_load(fastrpc *rpc, wyrm_error *err) {
    TRY(npu_present(err));
    TRY(install_library(err));
    void *library;
    if (vendor_library_open(WAY_SPHAL, NPU_DRIVER, &library, err) != WYRM_OK &&
        vendor_library_open(WAY_VNDK, NPU_DRIVER, &library, NULL) != WYRM_OK &&
        vendor_library_open(WAY_SUPPORT, NPU_DRIVER, &library, NULL) != WYRM_OK)
        return WYRM_ERR_DEVICE;
    const struct {
        const char *name;
        void *function;
        bool optional;
    } imports[] = {
        {"remote_handle64_open", &rpc->open, false},
        {"remote_handle64_invoke", &rpc->invoke, false},
        {"remote_handle64_close", &rpc->close, false},
        {"remote_session_control", &rpc->session_control, false},
        {"rpcmem_free", &rpc->free, false},
        {"rpcmem_to_fd", &rpc->to_fd, false},
        {"fastrpc_mmap", &rpc->map, false},
        {"fastrpc_munmap", &rpc->unmap, false},
        {"rpcmem_alloc", &rpc->alloc, dlsym(library, "rpcmem_alloc2") != NULL},
        {"rpcmem_alloc2", &rpc->alloc2, true},
        {"remote_handle_control", &rpc->control, true},
        {"remote_handle64_control", &rpc->handle_control, true},
    };
    for (size_t i = 0; i < COUNT_OF(imports); i++) {
        void *address = dlsym(library, imports[i].name);
        if (!address && !imports[i].optional)
            return FAIL(err, WYRM_ERR_DEVICE, NPU_DRIVER " has no %s", imports[i].name);
        memcpy(imports[i].function, (const void *)&address, sizeof address);
    }
    return WYRM_OK;
}

wyrm_status fastrpc_fail(wyrm_error *err, const char *call, int code) {
    static const struct {
        uint32_t code;
        const char *words;
    } known[] = {
        {0x01, "a general failure"},
        {0x02, "out of memory"},
        {0x06, "the library could not be loaded; this firmware may refuse unsigned code"},
        {0x0C, "the time ran out"},
        {0x0D, "the DSP's process crashed"},
        {0x0E, "a bad parameter"},
        {0x14, "not supported by this firmware"},
        {0x15, "not permitted"},
        {0x27, "the DSP's process has ended"},
        {0x2C, "the session is not valid"},
        {0x42, "the library's entry point was not found"},
        {0x68, "the DSP was reset"},
        {0x72, "the system refused the connection to the DSP"},
        {0x200, "an error inside FastRPC"},
        {0xFFFFFFFF, "the driver refused"},
    };
    const uint32_t from_dsp = 0x80000400, bits = (uint32_t)code;
    const char *words = "an unknown error";
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (bits == known[i].code || bits - from_dsp == known[i].code)
            words = known[i].words;
    return FAIL(err, WYRM_ERR_DEVICE, "%s failed: %s (0x%" PRIx32 ")", call, words, bits);
}
