/* With $SIM_LISTING, nothing is compiled or run: programs and launches are written down for other tools.
 *
 * The folder gets N.cl for each program, and `launches` with a line of JSON for each step (its step buffer,
 * as 32-bit words) and for each launch. An argument is its words too, or its size if it is local memory. */
#include "shim.h"

/* NOLINTBEGIN(misc-unused-parameters): the signatures are OpenCL's */

enum { MOST_ARGUMENTS = 64 };

/* A program, or a kernel of one. As in every OpenCL object, the table comes first. */
typedef struct listed {
    const cl_icd_dispatch *table;
    int number, n_arguments;
    char name[64], options[512];
    struct {
        cl_int words[16];
        size_t count;
    } arguments[MOST_ARGUMENTS];
} listed;

static const cl_icd_dispatch *own_table;
static FILE *launches;
static bool in_step;

static FILE *create_file(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SIM_LISTING"), name);
    FILE *file = fopen(path, "we");
    if (!file)
        abort();
    return file;
}

static listed *copy_of(listed object, cl_int *code) {
    listed *copy = malloc(sizeof *copy);
    if (!copy)
        abort();
    *copy = object;
    if (code)
        *code = CL_SUCCESS;
    return copy;
}

static cl_program from_source(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                              cl_int *code) {
    static int programs;
    char name[32];
    snprintf(name, sizeof name, "%d.cl", programs);
    FILE *file = create_file(name);
    for (cl_uint i = 0; i < count; i++)
        fwrite(texts[i], 1, lengths && lengths[i] ? lengths[i] : strlen(texts[i]), file);
    fclose(file);
    return (cl_program)copy_of((listed){own_table, .number = programs++}, code);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *user) {
    listed *own = (listed *)program;
    snprintf(own->options, sizeof own->options, "%s", options);
    return CL_SUCCESS;
}

static cl_int program_info(cl_program program, cl_program_info name, size_t room, void *value, size_t *size) {
    return CL_INVALID_OPERATION; /* there is no binary */
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *code) {
    listed *kernel = copy_of(*(listed *)program, code);
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    return (cl_kernel)kernel;
}

static cl_int release_program(cl_program program) {
    free(program);
    return CL_SUCCESS;
}

static cl_int release_kernel(cl_kernel kernel) {
    free(kernel);
    return CL_SUCCESS;
}

static cl_int bind(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    listed *own = (listed *)kernel;
    if (index >= MOST_ARGUMENTS || (value && size > sizeof(cl_int16)))
        return CL_INVALID_ARG_INDEX;
    cl_int *words = own->arguments[index].words;
    own->arguments[index].count = value ? size / sizeof *words : 1;
    if (value)
        memcpy(words, value, size);
    else
        words[0] = (cl_int)size;
    own->n_arguments = (int)index < own->n_arguments ? own->n_arguments : (int)index + 1;
    return CL_SUCCESS;
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t room,
                         void *value, size_t *size_out) {
    const size_t answer = name == CL_KERNEL_WORK_GROUP_SIZE ? SHIM_MOST_LANES : 0;
    return forward_answer(&answer, sizeof answer, room, value, size_out);
}

static void print_words(const cl_int *words, size_t count, const char *after) {
    fputc('[', launches);
    for (size_t i = 0; i < count; i++)
        fprintf(launches, "%s%d", i ? ", " : "", words[i]);
    fprintf(launches, "]%s", after);
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint n_waits, const cl_event *waits,
                      cl_event *event) {
    const listed *own = (const listed *)kernel;
    if (dimensions != 3 || event)
        return CL_INVALID_VALUE; /* not emulated */
    fprintf(launches, "{\"kernel\": \"%s\", \"program\": %d, \"options\": \"%s\", ", own->name, own->number,
            own->options);
    fprintf(launches, "\"lanes\": %zu, \"groups\": [%zu, %zu, %zu], \"arguments\": [", local[0],
            global[0] / local[0], global[1], global[2]);
    for (int i = 0; i < own->n_arguments; i++)
        print_words(own->arguments[i].words, own->arguments[i].count, i + 1 < own->n_arguments ? ", " : "");
    fputs("]}\n", launches);
    in_step = false;
    return fflush(launches) == 0 ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
}

/* A step begins with the only writes that do not block, and the step buffer is the first of them. */
static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, const void *from, cl_uint n_waits, const cl_event *waits,
                           cl_event *event) {
    if (blocking || in_step)
        return CL_SUCCESS;
    in_step = true;
    print_words(from, size / sizeof(cl_int), "\n");
    return CL_SUCCESS;
}

void shim_install_listing(cl_icd_dispatch *table) {
    own_table = table;
    launches = create_file("launches");
    table->clCreateProgramWithSource = from_source;
    table->clBuildProgram = build;
    table->clGetProgramInfo = program_info;
    table->clReleaseProgram = release_program;
    table->clCreateKernel = create_kernel;
    table->clReleaseKernel = release_kernel;
    table->clSetKernelArg = bind;
    table->clGetKernelWorkGroupInfo = group_info;
    table->clEnqueueNDRangeKernel = enqueue;
    table->clEnqueueWriteBuffer = write_buffer;
}

/* NOLINTEND(misc-unused-parameters) */
