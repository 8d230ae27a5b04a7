/* The vendor's libOpenCL_adreno.so, with the habits and faults that owners have reported.
 *
 * Traits: needs-vendor-path works only if its folder is on LD_LIBRARY_PATH; loader-only is no ICD until
 * libOpenCL.so is open; crashes and hangs do so at first contact; crashes-on-launch does at a launch; zeros
 * reports success while every result reads as zero; zeros-in-logits does so only for a prompt's worth of the
 * tiny model's logits, and only in a step's own non-blocking read, so that every check of a kernel passes. */
#include "forward.h"
#include "sim.h"

#include <signal.h>

enum { PROMPT_LOGIT_BYTES = 48 * 1024 * sizeof(float) };

/* Termux's libbinder_ndk.so stops the driver's own dependencies from loading. */
static bool dependencies_load(void) {
    if (!sim_on_library_path)
        return true;
    return !sim_on_library_path("libbinder_ndk.so") &&
           (!sim_trait("needs-vendor-path") || sim_on_library_path("libgsl.so"));
}

static void crash(void) {
    signal(SIGSEGV, SIG_DFL); /* the handler that PoCL's compiler installs would return */
    raise(SIGSEGV);
}

static void make_contact(void) {
    sim_journal("contact");
    if (sim_trait("crashes"))
        crash();
    while (sim_trait("hangs"))
        pause();
}

#ifdef WITH_INIT
int InitOpenCLDriver(void) {
    make_contact();
    sim_driver_is_initialised = !sim_loader_is_open && dependencies_load();
    return sim_driver_is_initialised ? 0 : CL_INVALID_VALUE;
}
#endif

bool stand_in_has_platform(void) {
    make_contact();
    return dependencies_load() && (!sim_trait("loader-only") || sim_loader_is_open);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint n_waits, const cl_event *waits,
                     cl_event *event) {
    sim_journal("launch");
    if (sim_trait("crashes-on-launch"))
        crash();
    if (sim_trait("zeros"))
        return forwarded.clEnqueueMarkerWithWaitList(queue, n_waits, waits, event);
    return forwarded.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, n_waits, waits,
                                            event);
}

static cl_int read_zeros(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                         void *to, cl_uint n_waits, const cl_event *waits, cl_event *event) {
    const cl_int code =
        forwarded.clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, size, to, n_waits, waits, event);
    if (sim_trait("zeros") || (size == PROMPT_LOGIT_BYTES && !blocking))
        memset(to, 0, size);
    return code;
}

static void *map_zeros(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                       size_t offset, size_t size, cl_uint n_waits, const cl_event *waits, cl_event *event,
                       cl_int *code) {
    (void)blocking;
    void *mapped = forwarded.clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, offset, size, n_waits, waits,
                                                event, code);
    return mapped && (flags & CL_MAP_READ) ? memset(mapped, 0, size) : mapped;
}

void stand_in_install(cl_icd_dispatch *table) {
    table->clEnqueueNDRangeKernel = launch;
    if (sim_trait("zeros") || sim_trait("zeros-in-logits"))
        table->clEnqueueReadBuffer = read_zeros;
    if (sim_trait("zeros"))
        table->clEnqueueMapBuffer = map_zeros;
}
