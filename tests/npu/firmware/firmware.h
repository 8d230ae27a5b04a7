/* The stand-in firmware: a program that runs the DSP library, and offers it QuRT's and HAP's functions over
 * Linux's system calls. calls.c and services.c serve both machines: hexagon.c, under qemu, loads the library
 * as a phone would, and host.c has its sources compiled in. */
#ifndef TESTS_NPU_FIRMWARE_H
#define TESTS_NPU_FIRMWARE_H

#include "../bridge.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __hexagon__
enum { SYS_openat = 56, SYS_read = 63, SYS_write = 64, SYS_exit = 93, SYS_exit_group = 94, SYS_futex = 98 };
enum { SYS_munmap = 215, SYS_clone = 220, SYS_mmap2 = 222, SYS_clock_gettime = 403 };
long syscall(long number, long a, long b, long c, long d, long e, long f);
#else
#include <sys/syscall.h>
#include <unistd.h>
#endif

#define SYSTEM(name, a, b, c) syscall(SYS_##name, (long)(a), (long)(b), (long)(c), 0L, 0L, 0L)

enum { MAX_THREADS = 8, FUTEX_WAIT = 0, FUTEX_WAKE = 1 };

typedef union remote_arg {
    struct {
        void *data;
        size_t size;
    };
    uint64_t handle;
} remote_arg;

typedef int entry_point(uint64_t handle, uint32_t scalars, remote_arg *args);

/* calls.c */
extern bridge *shared;
bool same_text(const char *a, const char *b);
bool has_trait(const char *prefix, const char *word);
void journal(const char *event);
void answer_calls(entry_point *invoke);

/* Each machine's. `grain` is 0 for fresh memory, or else 1 more than where it begins in the bridge's file. */
void *map_memory(uint32_t size, uint32_t grain);
bool unmap_memory(void *address, uint32_t size);
/* Threads are numbered from 1; the caller is 0. `attributes` is a qurt_thread_attr_t. */
bool thread_begin(int number, const void *attributes, void (*run)(void *), void *argument);
void thread_end(void);
void thread_await(int number);
int thread_number(void);

/* services.c */
void *find_service(const char *name);
void services_before_call(void);
void services_after_call(void);

#endif
