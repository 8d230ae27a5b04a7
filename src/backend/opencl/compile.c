/* Builds programs when they are first wanted, and keeps their binaries on disk. */
#include "backend/opencl/device.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/util.h"
#include "platform/folders.h"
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
    cl_program program;     /* NULL if it does not build */
    uint64_t private_bytes; /* the most that has been logged */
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

static bool cache_path(uint64_t key, bool create, char *path) {
    return home_file(HOME_CACHE, create, path, NULL, "kernels/%016" PRIx64 ".bin", key) == WYRM_OK;
}

/* Whatever a driver may compile in goes through the waiter. So all that it touches is in here, which is not
 * freed if it hangs. */
typedef struct build_job {
    recipe recipe;
    unsigned char *binary; /* to build from, or room for what has been built */
    size_t size;
    strbuf file;
    cl_program program;
    bool succeeded;
} build_job;

static bool run_job(gpu_device *dev, void (*work)(const gpu_device *, void *), build_job *job) {
    return gpu_call_run(dev, &(gpu_call){CALL_COMPILE, .data = job, .compile = work}) == CL_SUCCESS &&
           job->succeeded;
}

static void create_and_build(const gpu_device *dev, void *data) {
    build_job *job = data;
    job->program =
        job->binary ? dev->cl.clCreateProgramWithBinary(dev->context, 1, &dev->id, &job->size,
                                                        (const unsigned char **)&job->binary, NULL, NULL)
                    : dev->cl.clCreateProgramWithSource(dev->context, TEXTS, job->recipe.texts, NULL, NULL);
    job->succeeded = job->program && dev->cl.clBuildProgram(job->program, 1, &dev->id, job->recipe.options,
                                                            NULL, NULL) == CL_SUCCESS;
}

/* Without room for the binary, only its size. Some drivers generate code only now. */
static void fetch_binary(const gpu_device *dev, void *data) {
    build_job *job = data;
    const cl_int code = job->binary ? dev->cl.clGetProgramInfo(job->program, CL_PROGRAM_BINARIES,
                                                               sizeof job->binary, (void *)&job->binary, NULL)
                                    : dev->cl.clGetProgramInfo(job->program, CL_PROGRAM_BINARY_SIZES,
                                                               sizeof job->size, &job->size, NULL);
    job->succeeded = code == CL_SUCCESS && job->size > 0;
}

/* False on any failure: the source is always there. */
static bool build_cached(gpu_device *dev, build_job *job) {
    char path[PATH_BYTES];
    if (!cache_path(job->recipe.key, false, path) ||
        file_read(path, MOST_BINARY_BYTES, &job->file, NULL) != WYRM_OK ||
        job->file.len <= sizeof(cache_header))
        return false;
    job->binary = (unsigned char *)job->file.data + sizeof(cache_header);
    job->size = job->file.len - sizeof(cache_header);
    const cache_header expected = header_of(job->recipe.key, job->binary, job->size);
    return memcmp(job->file.data, &expected, sizeof expected) == 0 && run_job(dev, create_and_build, job);
}

static void write_cached(gpu_device *dev, build_job *job) {
    char path[PATH_BYTES];
    if (!cache_path(job->recipe.key, true, path) || !run_job(dev, fetch_binary, job))
        return;
    unsigned char *file = calloc(sizeof(cache_header) + job->size, 1);
    if (!file)
        return;
    job->binary = file + sizeof(cache_header);
    if (run_job(dev, fetch_binary, job)) {
        const cache_header header = header_of(job->recipe.key, job->binary, job->size);
        memcpy(file, &header, sizeof header);
        wyrm_error err;
        if (file_replace(path, file, sizeof header + job->size, &err) != WYRM_OK)
            LOG_INFO("a compiled kernel was not kept: %s", err.message);
    }
    if (!dev->hung)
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

static void discard_attempt(gpu_device *dev, build_job *job) {
    if (job->program)
        dev->cl.clReleaseProgram(job->program);
    job->program = NULL;
    job->binary = NULL;
}

static void compile(gpu_device *dev, const gpu_source *source, build_job *job) {
    const double start = clock_seconds();
    discard_attempt(dev, job);
    if (run_job(dev, create_and_build, job)) {
        write_cached(dev, job);
        LOG_DEBUG("compiled the kernel %s in %.2f s: %s", source->kernel, clock_seconds() - start,
                  source->options);
    } else if (!dev->hung && job->program) {
        log_build(dev, job->program);
        discard_attempt(dev, job);
    }
}

/* Leaves job->program NULL if it does not build. */
static void build(gpu_device *dev, const gpu_source *source, build_job *job) {
    char what[128];
    snprintf(what, sizeof what, "building the kernel %s (%016" PRIx64 ")", source->kernel, job->recipe.key);
    marker m;
    wyrm_error err;
    if (marker_begin(&m, dev->base.identity, what, &err) != WYRM_OK) {
        LOG_WARNING("%s", err.message);
        return;
    }
    if (!build_cached(dev, job) && !dev->hung)
        compile(dev, source, job);
    /* A hang counts as a crash does, or every start would wait for it again. */
    if (dev->hung)
        marker_abandon(&m);
    else
        marker_end(&m, job->program != NULL);
}

static wyrm_status add_binary(gpu_device *dev, const gpu_source *source, wyrm_error *err) {
    TRY(gpu_answers(dev, err));
    gpu_binary *binary = malloc(sizeof *binary);
    build_job *job = malloc(sizeof *job);
    if (!binary || !job) {
        free(binary);
        free(job);
        return FAIL_MEMORY(err);
    }
    *job = (build_job){.recipe = recipe_of(dev, source)};
    *binary = (gpu_binary){dev->binaries, *source, job->recipe.key, NULL, 0};
    dev->binaries = binary;
    build(dev, source, job);
    TRY(gpu_answers(dev, err));
    binary->program = job->program;
    strbuf_free(&job->file);
    free(job);
    return WYRM_OK;
}

static gpu_binary *find_binary(const gpu_device *dev, const gpu_source *source) {
    gpu_binary *binary = dev->binaries;
    while (binary &&
           (binary->source.text != source->text || strcmp(binary->source.options, source->options) != 0))
        binary = binary->next;
    return binary;
}

wyrm_status gpu_kernel_create(gpu_device *dev, const gpu_source *source, cl_kernel *kernel, uint64_t *key,
                              cl_ulong *private_bytes, wyrm_error *err) {
    if (!find_binary(dev, source))
        TRY(add_binary(dev, source, err));
    gpu_binary *binary = find_binary(dev, source);
    if (!binary->program)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "the driver of %s cannot build the kernel %s (-v shows why); use --device cpu",
                    dev->base.name, source->kernel);
    cl_int code;
    *kernel = dev->cl.clCreateKernel(binary->program, source->kernel, &code);
    TRY(gpu_status(dev, code, "make a kernel", err));
    *key = binary->key;
    *private_bytes = 0;
    dev->cl.clGetKernelWorkGroupInfo(*kernel, dev->id, CL_KERNEL_PRIVATE_MEM_SIZE, sizeof *private_bytes,
                                     private_bytes, NULL);
    if (*private_bytes > binary->private_bytes) {
        binary->private_bytes = *private_bytes;
        LOG_DEBUG("the kernel %s takes %" PRIu64 " bytes of private memory: %s", source->kernel,
                  binary->private_bytes, source->options);
    }
    return WYRM_OK;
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
