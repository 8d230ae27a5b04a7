/* The imports, which also police how they are used: a violation goes into the journal and ends the DSP. */
#include "firmware.h"

#define IMPORT
#include "imports.h"

#include <stdatomic.h>

#define FAILS has_trait("fail-", __func__)

enum { CONTEXT = 9, MIB = 1 << 20, GUARD_VECTORS = 1024 };

typedef int vector __attribute__((vector_size(128)));

static bool thread_used[MAX_THREADS];
static const void *thread_slots[MAX_THREADS];

static atomic_int hvx_locks;
static uint8_t *vtcm, *vtcm_mapping;
static bool vtcm_held, hmx_reserved, hmx_powered, hmx_locked, clocked, hmx_spoilt, dma_spoilt;
static uint32_t held_bytes, mapped_bytes, mappings;
uint32_t model_qfloat_error;
uint32_t model_tally[TALLIES];
bool model_early_qfloat, model_only_tallies;

void model_violation(const char *what) {
    journal("violation");
    journal(what);
    SYSTEM(exit_group, 1, 0, 0);
}

int qurt_hvx_lock(int mode) {
    return FAILS || mode != 1 ? -1 : (hvx_locks++, 0);
}

int qurt_hvx_unlock(void) {
    hvx_locks--;
    return -FAILS;
}

int qurt_hvx_get_units(void) {
    return FAILS ? -1 : has_trait("", "one-unit") ? 0x100 : 0x400;
}

void qurt_thread_exit(int status) {
    (void)status;
    thread_end();
}

int qurt_thread_create(unsigned *id, void *attributes, void (*run)(void *), void *argument) {
    for (*id = 1; *id < MAX_THREADS && thread_used[*id];)
        ++*id;
    const uint16_t priority = ((uint16_t *)attributes)[18 / 2];
    if (FAILS || *id == MAX_THREADS || priority < 1 || priority > 254)
        return -1;
    return !(thread_used[*id] = thread_begin(*id, attributes, run, argument));
}

int qurt_thread_join(unsigned id, int *status) {
    thread_await(id);
    thread_used[id] = false;
    *status = 0;
    return -FAILS;
}

unsigned qurt_thread_get_id(void) {
    return thread_number();
}

int qurt_thread_get_priority(unsigned id) {
    return FAILS ? -1 : 100 + id;
}

int qurt_futex_wait(void *word, int value) {
    return FAILS ? -1 : SYSTEM(futex, word, FUTEX_WAIT, value);
}

int qurt_futex_wake(void *word, int count) {
    return SYSTEM(futex, word, FUTEX_WAKE, count);
}

int qurt_mem_cache_clean(uintptr_t address, unsigned size, int operation, int type) {
    return FAILS || type != 1 || (operation == 4) != (address == 0 && size == 0) ? -1 : 0;
}

void *HAP_mmap2(void *address, size_t size, int protection, int flags, int fd, long offset) {
    const uint32_t space = has_trait("", "small-address-space") ? MIB : 3200U * MIB;
    const struct bridge_buffer *b = &shared->buffers[fd];
    if (has_trait("fail-", "HAP_mmap") || address || protection != 3 || flags || offset || !b->registered ||
        size != b->size || mappings == 16 || size > space - mapped_bytes)
        return (void *)-1;
    mapped_bytes += size;
    mappings++;
    journal("map");
    return map_memory(size, b->grain + 1);
}

int HAP_munmap2(void *address, size_t size) {
    mapped_bytes -= size;
    mappings--;
    return !unmap_memory(address, size) || has_trait("fail-", "HAP_munmap") ? -1 : 0;
}

void *HAP_mmap(void *address, int size, int protection, int flags, int fd, long offset) {
    return HAP_mmap2(address, size, protection, flags, fd, offset);
}

int HAP_munmap(void *address, int size) {
    return HAP_munmap2(address, size);
}

int HAP_power_set(void *client, void *request) {
    const uint8_t *at = request;
    const bool hmx = at[0] == 13 || at[0] == 14;
    if (FAILS || !client || (at[0] == 14 && has_trait("", "v73")) || (hmx && has_trait("", "no-hmx-power")))
        return -1;
    if (at[0] == 12 || at[0] == 7)
        journal((clocked = at[16] && at[20]) ? "clocks up" : "clocks down");
    else if (!clocked)
        model_violation("a power vote without a clock vote");
    if (hmx)
        journal((hmx_powered = at[0] == 13 ? at[8] : at[8] && at[9]) ? "hmx on" : "hmx off");
    return 0;
}

/* qemu counts a thread's packets in c20, which no assembler names. */
static uint32_t packets_so_far(void) {
#ifdef __hexagon__
    register uint32_t r0 __asm__("r0");
    __asm__ volatile(".word 0x6A14C000" : "=r"(r0));
    return r0;
#else
    return 0;
#endif
}

/* The DSP reads the clock before each op and after it. */
static void tally_op(void) {
    static bool inside;
    model_tally[TALLY_PACKETS] += packets_so_far();
    char line[8 + 9 * TALLIES] = "tally";
    for (int i = 0, at = 5; inside && i < TALLIES; i++) {
        line[at++] = ' ';
        for (int shift = 28; shift >= 0; shift -= 4)
            line[at++] = "0123456789abcdef"[model_tally[i] >> shift & 15];
    }
    if (inside)
        journal(line);
    inside = !inside;
    __builtin_memset(model_tally, 0, sizeof model_tally);
    model_tally[TALLY_PACKETS] -= packets_so_far();
}

uint64_t HAP_perf_get_time_us(void) {
    if (model_only_tallies)
        return tally_op(), 0;
    int64_t time[2] = {0};
    SYSTEM(clock_gettime, 1, time, 0);
    return time[0] * 1000000 + (uint32_t)time[1] / 1000;
}

static unsigned vtcm_bytes(void) {
    return has_trait("", "small-vtcm") ? MIB / 2 : 8 * MIB;
}

int compute_resource_query_VTCM(unsigned application, unsigned *total, void *total_layout,
                                unsigned *available, void *available_layout) {
    *total = *available = vtcm_bytes();
    return FAILS || application || total_layout || available_layout ? -1 : 0;
}

int compute_resource_attr_init(void *attributes) {
    __builtin_memset(attributes, 0, 160);
    return -FAILS;
}

int compute_resource_attr_set_vtcm_param_v2(void *attributes, unsigned size, unsigned least_page,
                                            unsigned least_size) {
    ((unsigned *)attributes)[0] = size;
    return FAILS || least_page != size || least_size != size ? -1 : 0;
}

int compute_resource_attr_set_hmx_param(void *attributes, unsigned char on) {
    ((unsigned *)attributes)[1] = on;
    return -FAILS;
}

unsigned compute_resource_acquire(void *attributes, unsigned microseconds) {
    const unsigned least_wait = has_trait("", "vtcm-lags") ? 1000000 : 1;
    if (FAILS || vtcm_held || microseconds < least_wait || ((unsigned *)attributes)[0] != vtcm_bytes())
        return 0;
    held_bytes = vtcm_bytes();
    vtcm_mapping = map_memory(held_bytes + 3 * MIB, 0);
    /* The small one has the end of a page 37 tiles in, where small cases meet it. */
    vtcm = vtcm_mapping + -(uintptr_t)vtcm_mapping % MIB + (held_bytes < MIB ? MIB - 37 * 2048 : 0);
    for (vector *v = (vector *)vtcm, *end = v + held_bytes / sizeof *v; v < end; v++)
        *v = ~(vector){0}; /* NaNs */
    vtcm_held = true;
    hmx_reserved = ((unsigned *)attributes)[1];
    journal("vtcm held");
    return CONTEXT;
}

int compute_resource_attr_get_vtcm_ptr_v2(void *attributes, void **address, unsigned *size) {
    *address = vtcm;
    *size = ((unsigned *)attributes)[0];
    return -FAILS;
}

int compute_resource_hmx_lock(unsigned context) {
    if (!hmx_powered)
        model_violation("HMX locked without power");
    if (has_trait("", "hmx-reset"))
        SYSTEM(exit_group, 1, 0, 0);
    if (has_trait("", "hmx-hang"))
        for (journal("stuck");;)
            SYSTEM(futex, &mappings, FUTEX_WAIT, mappings);
    hmx_locked = !FAILS && context == CONTEXT && hmx_reserved;
    return hmx_locked ? 0 : -1;
}

int compute_resource_hmx_unlock(unsigned context) {
    hmx_locked = false;
    return FAILS || context != CONTEXT ? -1 : 0;
}

int compute_resource_release(unsigned context) {
    for (const vector *v = (vector *)(vtcm + held_bytes), *end = v + GUARD_VECTORS; v < end; v++)
        if ((*v)[0] != 0)
            model_violation("a write past the end of VTCM");
    unmap_memory(vtcm_mapping, held_bytes + 3 * MIB);
    vtcm_held = hmx_reserved = false;
    journal("vtcm released");
    return FAILS || context != CONTEXT ? -1 : 0;
}

static bool in_vtcm(const uint8_t *at, uint32_t bytes) {
    return vtcm_held && at >= vtcm && at + bytes <= vtcm + held_bytes;
}

bool model_hmx_access(const void *at, uint32_t bytes, uint32_t alignment) {
    if (!hmx_locked || thread_number() != 0 || !in_vtcm(at, bytes) || (uintptr_t)at % alignment)
        model_violation("HMX used without its lock, or on memory that it cannot reach");
    /* A phone has faulted at 1 MiB, though all of VTCM was asked for as one page. */
    if ((uintptr_t)at / MIB != ((uintptr_t)at + bytes - 1) / MIB)
        model_violation("an HMX access across a page of VTCM");
    return hmx_spoilt;
}

bool model_dma_access(const void *to, uint32_t bytes) {
    if (!in_vtcm(to, bytes))
        model_violation("DMA past the end of VTCM");
    return dma_spoilt;
}

const void **model_thread_slot(void) {
    return &thread_slots[thread_number()];
}

void services_before_call(void) {
    model_early_qfloat = has_trait("", "early-qfloat");
    model_only_tallies = has_trait("", "tally");
    hmx_spoilt = has_trait("", "hmx-garbage");
    dma_spoilt = has_trait("", "dma-garbage");
    model_qfloat_error = has_trait("", "qfloat-garbage") ? 1 << 20
                         : has_trait("", "qfloat-nan")   ? 0x7FC00000
                                                         : 0;
}

void services_after_call(void) {
    if (hvx_locks != 0 || hmx_locked)
        model_violation("a lock outlived its call");
    if (model_only_tallies)
        *(uint32_t *)shared->arguments[1] = 0; /* the reply's `failed`: HMX has got its known product wrong */
}

void *find_service(const char *name) {
#define SERVICE(service)           \
    if (same_text(name, #service)) \
    return (void *)&service
    SERVICE(qurt_hvx_lock);
    SERVICE(qurt_hvx_unlock);
    SERVICE(qurt_hvx_get_units);
    SERVICE(qurt_thread_create);
    SERVICE(qurt_thread_join);
    SERVICE(qurt_thread_exit);
    SERVICE(qurt_thread_get_id);
    SERVICE(qurt_thread_get_priority);
    SERVICE(qurt_futex_wait);
    SERVICE(qurt_futex_wake);
    SERVICE(qurt_mem_cache_clean);
    SERVICE(HAP_mmap);
    SERVICE(HAP_munmap);
    SERVICE(HAP_mmap2);
    SERVICE(HAP_munmap2);
    SERVICE(HAP_power_set);
    SERVICE(HAP_perf_get_time_us);
    SERVICE(compute_resource_query_VTCM);
    SERVICE(compute_resource_attr_init);
    SERVICE(compute_resource_attr_set_vtcm_param_v2);
    SERVICE(compute_resource_attr_set_hmx_param);
    SERVICE(compute_resource_acquire);
    SERVICE(compute_resource_attr_get_vtcm_ptr_v2);
    SERVICE(compute_resource_hmx_lock);
    SERVICE(compute_resource_hmx_unlock);
    SERVICE(compute_resource_release);
    SERVICE(model_violation);
    SERVICE(model_hmx_access);
    SERVICE(model_dma_access);
    SERVICE(model_thread_slot);
    SERVICE(model_qfloat_error);
    SERVICE(model_early_qfloat);
    SERVICE(model_only_tallies);
    SERVICE(model_tally);
    return NULL;
}
