/* Builds programs when they are first wanted, and keeps their binaries on disk. */
#include "backend/opencl/device.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/util.h"
#include "platform/marker.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

extern const unsigned char opencl_shared[], opencl_common[];

enum { TEXTS = 4, OPTIONS_BYTES = 384, MOST_BINARY_BYTES = 64 << 20 };

typedef struct gpu_binary {
    struct gpu_binary *next;
    gpu_source source;
    uint64_t key;
    cl_program program; /* NULL if it does not build */
} gpu_binary;

/* A cache file is this, then the driver's binary. Drivers crash on damaged ones, hence the checksum. */
typedef struct cache_header {
    char magic[8]; /* its last character is the format's version */
    uint64_t key, checksum;
} cache_header;

typedef struct recipe {
    const char *texts[TEXTS];
    char options[OPTIONS_BYTES];
    uint64_t key;
} recipe;

void gpu_source_define(gpu_source *source, const char *name, int value) {
    const size_t used = strlen(source->options);
    snprintf(source->options + used, sizeof source->options - used, " -D%s=%d", name, value);
}

static recipe recipe_of(const gpu_device *dev, const gpu_source *source) {
    static const char *const families[] = {
        [GPU_OTHER] = "", [GPU_ADRENO] = "-DADRENO ", [GPU_NVIDIA] = "-DNVIDIA "};
    recipe r = {.texts = {(const char *)opencl_shared, (const char *)opencl_common,
                          source->helpers ? (const char *)source->helpers : "\n",
                          (const char *)source->text}};
    /* Without -w, some drivers write a count of warnings to standard error. */
    snprintf(r.options, sizeof r.options, "-w -cl-mad-enable %s%s", families[dev->family], source->options);
    r.key = hash_text(hash_text(HASH_START, dev->base.identity), r.options);
    for (int i = 0; i < TEXTS; i++)
        r.key = hash_text(r.key, r.texts[i]);
    return r;
}

static cache_header header_of(uint64_t key, const void *binary, size_t size) {
    return (cache_header){
        {'w', 'y', 'r', 'm', 'c', 'l', 'b', '1'}, key, hash_bytes(HASH_START, binary, size)};
}

static bool cache_path(uint64_t key, char *folder, char *path) {
    return home_folder(HOME_CACHE, "kernels", folder, NULL) == WYRM_OK &&
           path_format(path, NULL, "%s/%016" PRIx64 ".bin", folder, key) == WYRM_OK;
}

static cl_program from_binary(gpu_device *dev, const recipe *r, const strbuf *file) {
    if (file->len <= sizeof(cache_header))
        return NULL;
    const unsigned char *binary = (const unsigned char *)file->data + sizeof(cache_header);
    const size_t size = file->len - sizeof(cache_header);
    const cache_header expected = header_of(r->key, binary, size);
    if (memcmp(file->data, &expected, sizeof expected) != 0)
        return NULL;
    cl_program built =
        dev->cl.clCreateProgramWithBinary(dev->context, 1, &dev->id, &size, &binary, NULL, NULL);
    if (built && dev->cl.clBuildProgram(built, 1, &dev->id, r->options, NULL, NULL) != CL_SUCCESS) {
        dev->cl.clReleaseProgram(built);
        return NULL;
    }
    return built;
}

/* NULL on any failure: the source is always there. */
static cl_program read_cached(gpu_device *dev, const recipe *r) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    strbuf file = {0};
    const bool found =
        cache_path(r->key, folder, path) && file_read(path, MOST_BINARY_BYTES, &file, NULL) == WYRM_OK;
    cl_program built = found ? from_binary(dev, r, &file) : NULL;
    strbuf_free(&file);
    return built;
}

static void write_cached(gpu_device *dev, uint64_t key, cl_program built) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    size_t size = 0;
    if (!cache_path(key, folder, path) || folder_create(folder, NULL) != WYRM_OK ||
        dev->cl.clGetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) != CL_SUCCESS ||
        size == 0)
        return;
    unsigned char *file = calloc(sizeof(cache_header) + size, 1);
    if (!file)
        return;
    unsigned char *binary = file + sizeof(cache_header);
    if (dev->cl.clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, (void *)&binary, NULL) ==
        CL_SUCCESS) {
        const cache_header header = header_of(key, binary, size);
        memcpy(file, &header, sizeof header);
        wyrm_error err;
        if (file_replace(path, file, sizeof header + size, &err) != WYRM_OK)
            LOG_INFO("a compiled kernel was not kept: %s", err.message);
    }
    free(file);
}

static void log_build(gpu_device *dev, cl_program failed) {
    size_t size = 0;
    dev->cl.clGetProgramBuildInfo(failed, dev->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log &&
        dev->cl.clGetProgramBuildInfo(failed, dev->id, CL_PROGRAM_BUILD_LOG, size, log, NULL) == CL_SUCCESS) {
        char *rest;
        for (const char *line = strtok_r(log, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            LOG_DEBUG("compiler: %s", line);
    }
    free(log);
}

static cl_program compile(gpu_device *dev, const gpu_source *source, recipe *r) {
    const double start = clock_seconds();
    cl_program built = dev->cl.clCreateProgramWithSource(dev->context, TEXTS, r->texts, NULL, NULL);
    if (!built)
        return NULL;
    if (dev->cl.clBuildProgram(built, 1, &dev->id, r->options, NULL, NULL) != CL_SUCCESS) {
        log_build(dev, built);
        dev->cl.clReleaseProgram(built);
        return NULL;
    }
    write_cached(dev, r->key, built);
    LOG_DEBUG("compiled the kernel %s in %.2f s: %s", source->kernel, clock_seconds() - start,
              source->options);
    return built;
}

static cl_program build(gpu_device *dev, const gpu_source *source, recipe *r) {
    char what[128];
    snprintf(what, sizeof what, "building the kernel %s (%016" PRIx64 ")", source->kernel, r->key);
    marker m;
    wyrm_error err;
    if (marker_begin(&m, dev->base.identity, what, &err) != WYRM_OK) {
        LOG_WARNING("%s", err.message);
        return NULL;
    }
    cl_program built = read_cached(dev, r);
    if (!built)
        built = compile(dev, source, r);
    marker_end(&m, built != NULL);
    return built;
}

static gpu_binary *find_binary(const gpu_device *dev, const gpu_source *source) {
    gpu_binary *binary = dev->binaries;
    while (binary &&
           (binary->source.text != source->text || strcmp(binary->source.options, source->options) != 0))
        binary = binary->next;
    return binary;
}

uint64_t gpu_source_key(const gpu_device *dev, const gpu_source *source) {
    const gpu_binary *binary = find_binary(dev, source);
    return binary ? binary->key : recipe_of(dev, source).key;
}

wyrm_status gpu_kernel_create(gpu_device *dev, const gpu_source *source, cl_kernel *kernel, wyrm_error *err) {
    gpu_binary *binary = find_binary(dev, source);
    if (!binary) {
        binary = malloc(sizeof *binary);
        if (!binary)
            return FAIL_MEMORY(err);
        recipe r = recipe_of(dev, source);
        *binary = (gpu_binary){dev->binaries, *source, r.key, build(dev, source, &r)};
        dev->binaries = binary;
    }
    if (!binary->program)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "the driver of %s cannot build the kernel %s (-v shows why); use --device cpu",
                    dev->base.name, source->kernel);
    cl_int code;
    *kernel = dev->cl.clCreateKernel(binary->program, source->kernel, &code);
    return gpu_status(dev, code, "make a kernel", err);
}

void gpu_binaries_free(gpu_device *dev) {
    while (dev->binaries) {
        gpu_binary *binary = dev->binaries;
        dev->binaries = binary->next;
        if (binary->program)
            dev->cl.clReleaseProgram(binary->program);
        free(binary);
    }
}
