/* PoCL as an Adreno: each generation's limits and extensions, the vendor's built-ins and recordable queues.
 * It shows that kernels and calls are right by what Qualcomm has published, and nothing about its compiler.
 *
 *   $OCL_ICD_VENDORS   the path of libadreno_shim.so, to use it
 *   $SIM_MODEL         650, 730, 740, 750 (the default), 830 or 840
 *   $SIM_MAX_BUFFER    a smaller limit in bytes, so that small models meet it
 *   $SIM_MAX_TEXELS    the same for images
 *   $SIM_JOURNAL       a file with a line for each compile, allocate, bind, wait, launch, replay and hint
 *   $SIM_HANG          N: the Nth wait never returns, nor does any later wait, copy or release
 *   $SIM_FAIL          N: the Nth launch, replay, copy, map or finish fails; each is a "call" in the journal
 *   $SIM_LISTING       a folder for programs and launches, which are then neither compiled nor run: listing.c
 *   $SIM_TRAITS        no-hints: contexts with hints are refused
 *                      few-programs: local memory is a processor's, so one program serves every form
 *                      nameless: as on a QCS8550, only the driver's version tells that it is an Adreno
 *   $SIM_FAULT         what goes wrong in each kernel whose name and options begin and contain the two words
 *                      of $SIM_FAULTY, such as "gemm -DINT8=1":
 *       build          it does not compile
 *       hang           its compiling, from source or from a binary, never ends
 *       launch         its launch is refused
 *       edge           the last work-group on axis 1 does nothing, and no error is returned
 *       argument I N   N is added to the bits of argument I, which is of 4 bytes
 *       lanes          its work-groups are limited to 128 lanes, as heavy use of registers causes
 *       slow           its launch sleeps for 1000 s, and any other for 10: for a held clock
 *       spill          it takes 512 bytes of private memory, where others take none
 *       replay         it is left out of recordings */
#ifndef TESTS_ADRENO_SHIM_H
#define TESTS_ADRENO_SHIM_H

#include "phone/forward.h"
#include "phone/sim.h"

enum { SHIM_LOCAL_BYTES = 32 << 10, SHIM_MOST_LANES = 1024, SHIM_RECORDING_SIZE = 8 };

typedef struct generation {
    const char *model, *standard, *compiler, *extensions;
    bool model_in_name;
    cl_uint compute_units;
    cl_ulong memory, max_buffer;
    int on_chip_bytes;
} generation;

const generation *shim_generation(void);

/* Whether this kind of fault befalls the kernel. */
bool shim_fault(const char *kind, cl_kernel kernel);

/* Never returns, and nor does any later wait, copy or release. */
void shim_hang(void);

void shim_note_binding(cl_kernel kernel);
size_t shim_most_lanes(cl_kernel kernel);
/* Notes an event, with the name and options of its kernel. */
void shim_journal_kernel(const char *event, cl_kernel kernel);

void shim_install_compiler(cl_icd_dispatch *table);
void shim_install_queue(cl_icd_dispatch *table);
void shim_install_listing(cl_icd_dispatch *table);

#endif
