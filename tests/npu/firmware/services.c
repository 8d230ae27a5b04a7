/* The imports, which also police how they are used: a violation goes into the journal and ends the DSP. */
#include "firmware.h"

#define IMPORT
#include "imports.h"

#include <stdatomic.h>

#define FAILS has_trait("fail-", __func__)

enum { MAX_THREADS = 8, CONTEXT = 9, MIB = 1 << 20, FUTEX_WAIT = 0, FUTEX_WAKE = 1 };

typedef int vector __attribute__((vector_size(128)));

static struct thread {
    volatile int id; /* cleared by the kernel when the thread ends */
    bool used;
    uint8_t *stack, *stack_end;
    void (*run)(void *);
    void *argument;
    const void *slot;
} threads[MAX_THREADS]; /* the first is the caller's */

static atomic_int hvx_locks;
static uint8_t *vtcm;
static bool vtcm_held, hmx_reserved, hmx_powered, hmx_locked, clocked, hmx_spoilt, dma_spoilt;
static uint32_t held_bytes, mapped_bytes, mappings;
static uint32_t model_qfloat_error;

static void model_violation(const char *what) {
    journal("violation");
    journal(what);
    SYSTEM(EXIT_GROUP, 1, 0, 0);
}

static struct thread *self(void) {
    const uint8_t *here = __builtin_frame_address(0);
    for (struct thread *t = threads + 1; t < threads + MAX_THREADS; t++)
        if (t->used && here >= t->stack && here <= t->stack_end)
            return t;
    return threads;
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
    SYSTEM(EXIT, status, 0, 0);
}

static void begin_thread(void) {
    self()->run(self()->argument);
    qurt_thread_exit(0);
}

/* Reads the attributes by their published offsets. */
int qurt_thread_create(unsigned *id, void *attributes, void (*run)(void *), void *argument) {
    enum { AS_A_THREAD = 0x50F00, CLEAR_ID = 0x200000 };
    struct thread *t = threads + 1;
    while (t < threads + MAX_THREADS && t->used)
        t++;
    const uint16_t priority = ((uint16_t *)attributes)[18 / 2];
    if (FAILS || t == threads + MAX_THREADS || priority < 1 || priority > 254)
        return -1;
    uint8_t *stack = ((uint8_t **)attributes)[28 / 4];
    *t = (struct thread){1, true, stack, stack + ((uint32_t *)attributes)[24 / 4], run, argument, NULL};
    *id = t - threads;
    register long r0 __asm__("r0") = AS_A_THREAD | CLEAR_ID, r1 __asm__("r1") = (long)t->stack_end;
    register long r3 __asm__("r3") = (long)&t->id, r4 __asm__("r4") = (long)&t->id, r6 __asm__("r6") = CLONE;
    __asm__ volatile("trap0(#1)\np0 = cmp.eq(r0, #0)\nif (p0) callr %5"
                     : "+r"(r0)
                     : "r"(r1), "r"(r3), "r"(r4), "r"(r6), "r"(begin_thread)
                     : "p0", "r31", "memory");
    return r0 < 0;
}

int qurt_thread_join(unsigned id, int *status) {
    while (threads[id].id)
        SYSTEM(FUTEX, &threads[id].id, FUTEX_WAIT, 1);
    threads[id].used = false;
    *status = 0;
    return -FAILS;
}

unsigned qurt_thread_get_id(void) {
    return self() - threads;
}

int qurt_thread_get_priority(unsigned id) {
    return FAILS ? -1 : 100 + id;
}

int qurt_futex_wait(void *word, int value) {
    return FAILS ? -1 : SYSTEM(FUTEX, word, FUTEX_WAIT, value);
}

int qurt_futex_wake(void *word, int count) {
    return SYSTEM(FUTEX, word, FUTEX_WAKE, count);
}

int qurt_mem_cache_clean(unsigned address, unsigned size, int operation, int type) {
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
    return SYSTEM(MUNMAP, address, size, 0) || has_trait("fail-", "HAP_munmap") ? -1 : 0;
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

uint64_t HAP_perf_get_time_us(void) {
    int64_t time[2] = {0};
    SYSTEM(CLOCK_GETTIME64, 1, time, 0);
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
    if (FAILS || vtcm_held || !microseconds || ((unsigned *)attributes)[0] != vtcm_bytes())
        return 0;
    held_bytes = vtcm_bytes();
    vtcm = map_memory(held_bytes, 0);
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
        SYSTEM(EXIT_GROUP, 1, 0, 0);
    while (has_trait("", "hmx-hang"))
        SYSTEM(FUTEX, &mappings, FUTEX_WAIT, mappings);
    hmx_locked = !FAILS && context == CONTEXT && hmx_reserved;
    return hmx_locked ? 0 : -1;
}

int compute_resource_hmx_unlock(unsigned context) {
    hmx_locked = false;
    return FAILS || context != CONTEXT ? -1 : 0;
}

int compute_resource_release(unsigned context) {
    SYSTEM(MUNMAP, vtcm, held_bytes, 0);
    vtcm_held = hmx_reserved = false;
    journal("vtcm released");
    return FAILS || context != CONTEXT ? -1 : 0;
}

static bool in_vtcm(const uint8_t *at, uint32_t bytes) {
    return vtcm_held && at >= vtcm && at + bytes <= vtcm + held_bytes;
}

static bool model_hmx_access(const void *at, uint32_t bytes, uint32_t alignment) {
    if (!hmx_locked || self() != threads || !in_vtcm(at, bytes) || (uint32_t)at % alignment)
        model_violation("HMX used without its lock, or on memory that it cannot reach");
    return hmx_spoilt;
}

static bool model_dma_access(const void *to, uint32_t bytes) {
    if (!in_vtcm(to, bytes))
        model_violation("DMA past the end of VTCM");
    return dma_spoilt;
}

static const void **model_thread_slot(void) {
    return &self()->slot;
}

void services_before_call(void) {
    hmx_spoilt = has_trait("", "hmx-garbage");
    dma_spoilt = has_trait("", "dma-garbage");
    model_qfloat_error = has_trait("", "qfloat-garbage") ? 1 << 20 : 0;
}

void services_after_call(void) {
    if (hvx_locks != 0 || hmx_locked)
        model_violation("a lock outlived its call");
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
    return NULL;
}
