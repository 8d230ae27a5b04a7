/* Programs and kernels: the built-ins go in, Qualcomm's options come out, and faults find their kernels. */
#include "shim.h"

extern const unsigned char shim_builtins[];

enum { MOST_TEXTS = 16, TEXT_BYTES = 1024, HEAVY_LANES = 128, SPILLED_BYTES = 512 };

static bool is_fault(const char *kind) {
    const char *fault = getenv("SIM_FAULT");
    return fault && strncmp(fault, kind, strlen(kind)) == 0;
}

/* The kernel's name, a space, and its program's options. */
static void describe(cl_kernel kernel, char *text) {
    cl_program program;
    cl_device_id device;
    char name[64] = "", options[TEXT_BYTES / 2] = "";
    forwarded.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    forwarded.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), (void *)&program, NULL);
    forwarded.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof(cl_device_id), (void *)&device, NULL);
    forwarded.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof options, options, NULL);
    snprintf(text, TEXT_BYTES, "%s %s", name, options);
}

/* The two words of $SIM_FAULTY, of which a program has only the second to go by. */
static bool is_faulty(const char *description, bool named) {
    const char *faulty = getenv("SIM_FAULTY");
    const size_t length = faulty ? strcspn(faulty, " ") : 0;
    return faulty &&
           (!named || length == 0 ||
            (strncmp(description, faulty, length) == 0 && description[length] == ' ')) &&
           strstr(description, faulty + length);
}

bool shim_fault(const char *kind, cl_kernel kernel) {
    char description[TEXT_BYTES];
    if (!is_fault(kind))
        return false;
    describe(kernel, description);
    return is_faulty(description, true);
}

void shim_journal_kernel(const char *event, cl_kernel kernel) {
    char description[TEXT_BYTES], line[TEXT_BYTES + 16];
    describe(kernel, description);
    snprintf(line, sizeof line, "%s %s", event, description);
    sim_journal(line);
}

static cl_program from_source(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                              cl_int *code) {
    const char *all[MOST_TEXTS + 1] = {(const char *)shim_builtins};
    size_t all_lengths[MOST_TEXTS + 1] = {0};
    for (cl_uint i = 0; i < count && i < MOST_TEXTS; i++) {
        all[1 + i] = texts[i];
        all_lengths[1 + i] = lengths ? lengths[i] : 0;
    }
    sim_journal("compile");
    return forwarded.clCreateProgramWithSource(context, count <= MOST_TEXTS ? count + 1 : 0, all, all_lengths,
                                               code);
}

/* Only the programs that need them are told the generation's features, so the rest share PoCL's cache. */
static void add_features(const char *options, char *all) {
    const generation *g = shim_generation();
    if (strstr(options, "-qcom-accelerate-16-bit"))
        snprintf(all, TEXT_BYTES, "%s -DSIM_ON_CHIP_BYTES=%d", options, g->on_chip_bytes);
    else if (strstr(options, "-cl-std=CL3.0") && sim_listed(g->extensions, ' ', "cl_khr_integer_dot_product"))
        snprintf(all, TEXT_BYTES, "%s -DSIM_KHRONOS_DOT", options);
    else
        snprintf(all, TEXT_BYTES, "%s", options);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *user) {
    char kept[TEXT_BYTES];
    add_features(options ? options : "", kept);
    if (is_fault("build") && is_faulty(kept, false))
        return CL_BUILD_PROGRAM_FAILURE;
    if (is_fault("hang") && is_faulty(kept, false))
        shim_hang();
    if (strstr(kept, "-cl-std=CL3.0") && strcmp(shim_generation()->standard, "3.0") != 0)
        return CL_INVALID_BUILD_OPTIONS;
    static const char *const unknown_to_pocl[] = {"-qcom-accelerate-16-bit=true", "-cl-std=CL2.0"};
    for (size_t i = 0; i < sizeof unknown_to_pocl / sizeof *unknown_to_pocl; i++) {
        char *found = strstr(kept, unknown_to_pocl[i]);
        if (found)
            memset(found, ' ', strlen(unknown_to_pocl[i]));
    }
    return forwarded.clBuildProgram(program, count, devices, kept, notify, user);
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *code) {
    sim_journal("allocate");
    return forwarded.clCreateKernel(program, name, code);
}

static cl_int bind(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    sim_journal("bind");
    shim_note_binding(kernel);
    const char *fault = getenv("SIM_FAULT");
    char *rest;
    if (!fault || size != sizeof(cl_int) || !value || !shim_fault("argument", kernel) ||
        strtoul(fault + strlen("argument"), &rest, 10) != index)
        return forwarded.clSetKernelArg(kernel, index, size, value);
    const cl_int changed = *(const cl_int *)value + (cl_int)strtol(rest, NULL, 0);
    return forwarded.clSetKernelArg(kernel, index, size, &changed);
}

size_t shim_most_lanes(cl_kernel kernel) {
    return shim_fault("lanes", kernel) ? HEAVY_LANES : SHIM_MOST_LANES;
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t room,
                         void *value, size_t *size_out) {
    if (name == CL_KERNEL_PRIVATE_MEM_SIZE)
        return forward_answer(&(cl_ulong){shim_fault("spill", kernel) ? SPILLED_BYTES : 0}, sizeof(cl_ulong),
                              room, value, size_out);
    return name == CL_KERNEL_WORK_GROUP_SIZE
               ? forward_answer(&(size_t){shim_most_lanes(kernel)}, sizeof(size_t), room, value, size_out)
               : forwarded.clGetKernelWorkGroupInfo(kernel, device, name, room, value, size_out);
}

void shim_install_compiler(cl_icd_dispatch *table) {
    table->clCreateProgramWithSource = from_source;
    table->clBuildProgram = build;
    table->clCreateKernel = create_kernel;
    table->clSetKernelArg = bind;
    table->clGetKernelWorkGroupInfo = group_info;
}
