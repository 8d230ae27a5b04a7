/* What the stand-in libcdsprpc.so (driver.c) shares with the stand-in firmware (firmware/): one
 * sparse file, which begins with this and goes on with every buffer. A byte on a socket starts and ends a
 * call.
 *
 * $SIM_TRAITS lists what is wrong with the NPU:
 *   no-NAME              the import NAME is missing
 *   fail-NAME            every call of it fails
 *   UNIT-garbage         hmx, qfloat or dma computes nonsense
 *   early-qfloat         qfloat is that of v73 and v75, which has no infinity or NaN
 *   vtcm-lags            its last holder takes a second to give it up
 *   qfloat-nan           every qfloat result is a NaN
 *   hmx-hang, hmx-reset  the DSP hangs, or is reset, once HMX is locked
 *   no-hmx-power         the HMX vote is refused
 *   CALL-hang            npu (opening it), close or kill (of the DSP's process) never returns
 *   refused, rpc-error   the driver may not connect to the DSP, or fails every call
 *   no-kill              that kill does nothing
 *   late-TRAIT           any of those, from the DSP's $SIM_LATE-th run on
 *   v68, v73             the architecture, instead of v75; v73 refuses the newer HMX vote
 *   small-vtcm           512 KiB, instead of 8 MiB
 *   small-address-space  1 MiB, instead of 3200
 *   one-unit             of HVX, instead of 4
 *   tally                with one unit: the models compute nothing, and each op's counts go into the journal
 */
#ifndef TESTS_NPU_BRIDGE_H
#define TESTS_NPU_BRIDGE_H

#include <stdint.h>

enum {
    BRIDGE_FILE = 100,
    BRIDGE_SOCKET = 101,
    BRIDGE_JOURNAL = 102,
    BRIDGE_GRAIN = 65536,
    BRIDGE_BUFFERS = 256
};

enum { TALLY_PACKETS, TALLY_DMA_BYTES, TALLY_CACHE_BYTES, TALLY_HMX_TILES, TALLIES };

typedef struct bridge {
    char library[1024], traits[1024];
    int32_t late, runs;
    uint32_t scalars, sizes[2];
    int32_t result;
    _Alignas(8) uint8_t arguments[2][256];
    struct bridge_buffer {
        uint32_t grain, size;  /* where it begins, in BRIDGE_GRAINs; a size of 0 if the entry is free */
        uint32_t registered;   /* by fastrpc_mmap */
    } buffers[BRIDGE_BUFFERS]; /* by descriptor */
} bridge;

#endif
