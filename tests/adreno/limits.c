/* What each generation says of itself, from published dumps, and the refusals that follow from it. Where no
 * dump shows a value, it is the nearest generation's. */
#include "shim.h"

#define GIB (1ULL << 30)
#define COMMON                                                                          \
    "cl_khr_fp16 cl_khr_subgroups cl_khr_image2d_from_buffer cl_qcom_subgroup_shuffle " \
    "cl_qcom_recordable_queues cl_qcom_perf_hint cl_qcom_priority_hint cl_qcom_dot_product8"
#define LATER " cl_khr_integer_dot_product cl_qcom_large_buffer"
#define OLDER COMMON " cl_qcom_reqd_sub_group_size"
#define NEWER OLDER LATER
#define NEWEST COMMON LATER " cl_khr_subgroup_shuffle cl_qcom_local_memory_control"

enum { PERF_HINT = 0x40C2, PRIORITY_HINT = 0x40C9, RECORDING_MAX_SIZE = 0x41DE, MOST_PROPERTIES = 16 };

static const generation generations[] = {
    {"650", "2.0", "E031.37.12.01", OLDER, false, 3, 3992293376, 998073344, 3 << 10},
    {"730", "3.0", "E031.38.11.14", OLDER, false, 4, 5973733376, GIB, 3 << 10},
    {"740", "3.0", "E031.41.03.62", NEWER, false, 6, 5973733376, GIB, 3 << 10},
    {"750", "3.0", "E031.45.02.25", NEWER, true, 6, 5814714368, GIB, 3 << 10},
    {"830", "3.0", "E031.47.18.42", NEWEST, true, 12, 5814714368, GIB, 6 << 10},
    {"840", "3.0", "E031.50.19.18", NEWEST, true, 12, 7860164608, 1965041152, 6 << 10},
};

const generation *shim_generation(void) {
    const char *model = getenv("SIM_MODEL");
    for (size_t i = 0; i < sizeof generations / sizeof *generations; i++)
        if (strcmp(generations[i].model, model ? model : "750") == 0)
            return &generations[i];
    return NULL;
}

bool stand_in_has_platform(void) {
    return shim_generation() != NULL;
}

static cl_ulong limit(const char *variable, cl_ulong usual) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : usual;
}

static cl_ulong max_buffer(void) {
    return limit("SIM_MAX_BUFFER", shim_generation()->max_buffer);
}

static size_t max_texels(void) {
    return limit("SIM_MAX_TEXELS", 1 << 27);
}

#define ANSWER(type, number) forward_answer(&(type){number}, sizeof(type), room, value, size_out)

static cl_int device_info(cl_device_id device, cl_device_info name, size_t room, void *value,
                          size_t *size_out) {
    const generation *g = shim_generation();
    char text[512];
    switch (name) {
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return ANSWER(cl_uint, g->compute_units);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
        return ANSWER(cl_ulong, g->memory);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return ANSWER(cl_ulong, max_buffer());
    case CL_DEVICE_LOCAL_MEM_SIZE:
        return ANSWER(cl_ulong, SHIM_LOCAL_BYTES);
    case CL_DEVICE_LOCAL_MEM_TYPE:
        return ANSWER(cl_uint, sim_trait("few-programs") ? CL_GLOBAL : CL_LOCAL);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return ANSWER(size_t, SHIM_MOST_LANES);
    case CL_DEVICE_IMAGE_MAX_BUFFER_SIZE:
        return ANSWER(size_t, max_texels());
    case RECORDING_MAX_SIZE:
        return ANSWER(cl_uint, SHIM_RECORDING_SIZE);
    case CL_DEVICE_NAME:
        snprintf(text, sizeof text, "QUALCOMM Adreno(TM)%s%s", g->model_in_name ? " " : "",
                 g->model_in_name ? g->model : "");
        text[sim_trait("nameless") ? strlen("QUALCOMM ") : sizeof text - 1] = '\0';
        break;
    case CL_DEVICE_VERSION:
        snprintf(text, sizeof text, "OpenCL %s Adreno(TM) %s", g->standard, g->model);
        text[sim_trait("nameless") ? strlen("OpenCL 3.0 ") : sizeof text - 1] = '\0';
        break;
    case CL_DRIVER_VERSION:
        snprintf(text, sizeof text, "OpenCL %s QUALCOMM build: emulated Compiler %s", g->standard,
                 g->compiler);
        break;
    case CL_DEVICE_EXTENSIONS:
        snprintf(text, sizeof text, "%s", g->extensions);
        break;
    default:
        return forwarded.clGetDeviceInfo(device, name, room, value, size_out);
    }
    return forward_answer(text, strlen(text) + 1, room, value, size_out);
}

static void *refuse(cl_int why, cl_int *code) {
    if (code)
        *code = why;
    return NULL;
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *devices,
                                 void (*notify)(const char *, const void *, size_t, void *), void *user,
                                 cl_int *code) {
    cl_context_properties kept[MOST_PROPERTIES + 1] = {0};
    for (int n = 0; properties && *properties && n < MOST_PROPERTIES; properties += 2) {
        if (*properties != PERF_HINT && *properties != PRIORITY_HINT) {
            kept[n++] = properties[0];
            kept[n++] = properties[1];
            continue;
        }
        if (sim_trait("no-hints"))
            return refuse(CL_INVALID_PROPERTY, code);
        char event[64];
        snprintf(event, sizeof event, "hint %lX=%lX", (long)properties[0], (long)properties[1]);
        sim_journal(event);
    }
    return forwarded.clCreateContext(kept, count, devices, notify, user, code);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host, cl_int *code) {
    sim_journal("allocate");
    return bytes > max_buffer() ? refuse(CL_INVALID_BUFFER_SIZE, code)
                                : forwarded.clCreateBuffer(context, flags, bytes, host, code);
}

static cl_mem create_image(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                           const cl_image_desc *shape, void *host, cl_int *code) {
    enum { MOST_SIDE = 16384 };
    sim_journal("allocate");
    const size_t widest = shape->image_type == CL_MEM_OBJECT_IMAGE1D_BUFFER ? max_texels() : MOST_SIDE;
    return shape->image_width > widest || shape->image_height > MOST_SIDE
               ? refuse(CL_INVALID_IMAGE_SIZE, code)
               : forwarded.clCreateImage(context, flags, format, shape, host, code);
}

void stand_in_install(cl_icd_dispatch *table) {
    table->clGetDeviceInfo = device_info;
    table->clCreateContext = create_context;
    table->clCreateBuffer = create_buffer;
    table->clCreateImage = create_image;
    shim_install_compiler(table);
    shim_install_queue(table);
    if (getenv("SIM_LISTING"))
        shim_install_listing(table);
}
