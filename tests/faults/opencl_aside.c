/* The linker puts this between wyrm and its OpenCL driver. What the driver allocates and opens is set aside
 * from faults, and the objects that it hands out are counted as holdings.
 *
 * Building would take most of a sweep's time, so one context and its programs outlive each run. */
#include "backend/opencl/loader.h"
#include "base/hash.h"
#include "base/util.h"
#include "faults/shim.h"

#include <stdlib.h>

#define WRAPPER(type, name, parameters) \
    type __real_##name parameters;      \
    type __wrap_##name parameters;      \
    type __wrap_##name parameters

/* Every argument and result in OpenCL fits in a word, and a callee ignores those that it does not take. */
typedef intptr_t word;
#define WORDS \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m
#define PASSED_ON a, b, c, d, e, f, g, h, i, j, k, l, m
typedef word any_function(WORDS);

typedef enum effect { USES, MAKES, RELEASES } effect;

static void *set_aside(const char *name, void *function);

/* Functions are given these in the order in which they are first asked for. */
static struct route {
    const char *name;
    any_function *function;
    effect effect;
} routes[40];

static word call_aside(const struct route *r, WORDS) {
    fault_set_aside(true);
    word result = r->function(PASSED_ON);
    fault_set_aside(false);
    fault_hold(r->effect == RELEASES ? -1 : r->effect == MAKES && result);
    if (strstr(r->name, "GetExtensionFunction"))
        result = (word)set_aside((const char *)b, (void *)result); /* NOLINT(performance-no-int-to-ptr) */
    return result;
}

#define TEN(each, tens)                                                                               \
    each(tens, 0) each(tens, 1) each(tens, 2) each(tens, 3) each(tens, 4) each(tens, 5) each(tens, 6) \
        each(tens, 7) each(tens, 8) each(tens, 9)
#define FORTY(each) TEN(each, 0) TEN(each, 1) TEN(each, 2) TEN(each, 3)
#define DEFINE_DOOR(tens, units)                                      \
    static word door_##tens##units(WORDS) {                           \
        return call_aside(&routes[10 * (tens) + (units)], PASSED_ON); \
    }
#define LIST_DOOR(tens, units) door_##tens##units,
FORTY(DEFINE_DOOR)
static any_function *const doors[COUNT_OF(routes)] = {FORTY(LIST_DOOR)};

static void *set_aside(const char *name, void *function) {
    size_t i = 0;
    while (routes[i].name && strcmp(routes[i].name, name) != 0)
        if (++i == COUNT_OF(routes))
            abort();
    const bool makes = strncmp(name, "clCreate", 8) == 0 || strncmp(name, "clNew", 5) == 0;
    routes[i] = (struct route){name, (any_function *)function,
                               makes                     ? MAKES
                               : strstr(name, "Release") ? RELEASES
                                                         : USES};
    return function ? (void *)doors[i] : NULL;
}

/* What wyrm takes for a program. Its binary is the key of one that has been built, perhaps by a child
 * process. */
typedef struct program {
    const char **texts; /* which wyrm keeps until it has built them */
    cl_uint n_texts;
    size_t number;
    uint64_t key;
} program;

static cl_icd_dispatch driver;
static cl_context context;
static struct {
    uint64_t key;
    cl_program program;
} built[256];

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *devices, void *notify, void *user, cl_int *code) {
    (void)notify, (void)user;
    *code = CL_SUCCESS;
    if (!context)
        context = driver.clCreateContext(properties, count, devices, NULL, NULL, code);
    return context;
}

static cl_int keep_context(void) {
    return CL_SUCCESS;
}

static program *new_program(program p) {
    program *copy = malloc(sizeof p);
    return copy ? memcpy(copy, &p, sizeof p) : NULL;
}

static program *from_source(cl_context in, cl_uint count, const char **texts) {
    (void)in;
    return new_program((program){texts, count, 0, 0});
}

static program *from_binary(cl_context in, cl_uint count, const cl_device_id *devices, const size_t *sizes,
                            const unsigned char **binaries) {
    (void)in, (void)count, (void)devices;
    program p = {0};
    if (sizes[0] != sizeof p.key)
        abort();
    memcpy(&p.key, binaries[0], sizeof p.key);
    return new_program(p);
}

static cl_int build(program *p, cl_uint count, const cl_device_id *devices, const char *options) {
    uint64_t key = p->texts ? hash_text(HASH_START, options) : p->key;
    for (cl_uint i = 0; i < p->n_texts; i++)
        key = hash_text(key, p->texts[i]);
    while (built[p->number].program && built[p->number].key != key)
        if (++p->number == COUNT_OF(built))
            abort();
    if (built[p->number].program)
        return CL_SUCCESS;
    if (!p->texts)
        return CL_INVALID_BINARY;
    cl_program made = driver.clCreateProgramWithSource(context, p->n_texts, p->texts, NULL, NULL);
    if (!made || driver.clBuildProgram(made, count, devices, options, NULL, NULL) != CL_SUCCESS)
        abort();
    built[p->number].key = key;
    built[p->number].program = made;
    return CL_SUCCESS;
}

static cl_int program_info(const program *p, cl_program_info name, size_t room, void *value) {
    (void)room;
    if (name == CL_PROGRAM_BINARY_SIZES)
        *(size_t *)value = sizeof p->key;
    else
        memcpy(*(unsigned char **)value, &built[p->number].key, sizeof p->key);
    return CL_SUCCESS;
}

static cl_kernel create_kernel(const program *p, const char *name, cl_int *code) {
    return driver.clCreateKernel(built[p->number].program, name, code);
}

static cl_int release_program(program *p) {
    free(p);
    return CL_SUCCESS;
}

static void *const stand_ins[sizeof driver / sizeof(void *)] = {
    [OPENCL_SLOT(clCreateContext)] = create_context,
    [OPENCL_SLOT(clReleaseContext)] = keep_context,
    [OPENCL_SLOT(clCreateProgramWithSource)] = from_source,
    [OPENCL_SLOT(clCreateProgramWithBinary)] = from_binary,
    [OPENCL_SLOT(clBuildProgram)] = build,
    [OPENCL_SLOT(clGetProgramInfo)] = program_info,
    [OPENCL_SLOT(clCreateKernel)] = create_kernel,
    [OPENCL_SLOT(clReleaseProgram)] = release_program,
};

WRAPPER(void *, opencl_library_function, (const opencl_library *library, const char *name, size_t slot)) {
    fault_set_aside(true);
    void *function = __real_opencl_library_function(library, name, slot);
    fault_set_aside(false);
    if (slot < COUNT_OF(stand_ins) && stand_ins[slot]) {
        memcpy((char *)&driver + slot * sizeof function, (const void *)&function, sizeof function);
        function = stand_ins[slot];
    }
    return set_aside(name, function);
}

/* A process loads its driver once, in the run that has no faults. */
WRAPPER(wyrm_status, opencl_library_open, (bool need_gpu, const opencl_library **library, wyrm_error *err)) {
    fault_set_aside(true);
    const wyrm_status status = __real_opencl_library_open(need_gpu, library, err);
    fault_set_aside(false);
    return status;
}
