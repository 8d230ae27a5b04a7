/* What the firmware offers. A missing strong import fails the load without saying which, so all are weak. */
#ifndef HEXAGON_IMPORTS_H
#define HEXAGON_IMPORTS_H

#include <stddef.h>
#include <stdint.h>

#ifndef IMPORT
#define IMPORT __attribute__((weak, visibility("default")))
#endif

IMPORT int qurt_hvx_lock(int mode);
IMPORT int qurt_hvx_unlock(void);
IMPORT int qurt_hvx_get_units(void);
IMPORT int qurt_thread_create(unsigned *id, void *attributes, void (*run)(void *), void *argument);
IMPORT int qurt_thread_join(unsigned id, int *status);
IMPORT void qurt_thread_exit(int status);
IMPORT unsigned qurt_thread_get_id(void);
IMPORT int qurt_thread_get_priority(unsigned id);
IMPORT int qurt_futex_wait(void *word, int value);
IMPORT int qurt_futex_wake(void *word, int count);
IMPORT int qurt_mem_cache_clean(uintptr_t address, unsigned size, int operation, int type);

IMPORT void *HAP_mmap(void *address, int size, int protection, int flags, int fd, long offset);
IMPORT int HAP_munmap(void *address, int size);
IMPORT void *HAP_mmap2(void *address, size_t size, int protection, int flags, int fd, long offset);
IMPORT int HAP_munmap2(void *address, size_t size);
IMPORT int HAP_power_set(void *client, void *request);
IMPORT uint64_t HAP_perf_get_time_us(void);

IMPORT int compute_resource_query_VTCM(unsigned application, unsigned *total, void *total_layout,
                                       unsigned *available, void *available_layout);
IMPORT int compute_resource_attr_init(void *attributes);
IMPORT int compute_resource_attr_set_vtcm_param_v2(void *attributes, unsigned size, unsigned least_page,
                                                   unsigned least_size);
IMPORT int compute_resource_attr_set_hmx_param(void *attributes, unsigned char on);
IMPORT unsigned compute_resource_acquire(void *attributes, unsigned microseconds);
IMPORT int compute_resource_attr_get_vtcm_ptr_v2(void *attributes, void **vtcm, unsigned *size);
IMPORT int compute_resource_hmx_lock(unsigned context);
IMPORT int compute_resource_hmx_unlock(unsigned context);
IMPORT int compute_resource_release(unsigned context);

#endif
