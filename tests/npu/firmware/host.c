/* The firmware's machine when the DSP code is compiled for the host. No import can be missing here. */
#include "firmware.h"

#include <pthread.h>
#include <sys/mman.h>

enum { GUARD_BYTES = 1 << 20 };

entry_point wyrm_skel_handle_invoke;

static _Thread_local int own_number;
static struct thread {
    pthread_t id;
    void (*run)(void *);
    void *argument;
} threads[MAX_THREADS];

/* An access just outside it faults. */
void *map_memory(uint32_t size, uint32_t grain) {
    const int fresh = MAP_PRIVATE | MAP_ANONYMOUS;
    uint8_t *room = mmap(NULL, (size_t)size + 2 * GUARD_BYTES, PROT_NONE, fresh, -1, 0);
    return mmap(room + GUARD_BYTES, size, PROT_READ | PROT_WRITE, MAP_FIXED | (grain ? MAP_SHARED : fresh),
                grain ? BRIDGE_FILE : -1, grain ? (off_t)(grain - 1) * BRIDGE_GRAIN : 0);
}

bool unmap_memory(void *address, uint32_t size) {
    return munmap((uint8_t *)address - GUARD_BYTES, (size_t)size + 2 * GUARD_BYTES) == 0;
}

static void *run_thread(void *thread) {
    const struct thread *t = thread;
    own_number = (int)(t - threads);
    t->run(t->argument);
    return NULL;
}

bool thread_begin(int number, const void *attributes, void (*run)(void *), void *argument) {
    (void)attributes;
    threads[number] = (struct thread){.run = run, .argument = argument};
    return pthread_create(&threads[number].id, NULL, run_thread, &threads[number]) == 0;
}

void thread_end(void) {
    pthread_exit(NULL);
}

void thread_await(int number) {
    pthread_join(threads[number].id, NULL);
}

int thread_number(void) {
    return own_number;
}

int main(void) {
    shared = map_memory(BRIDGE_GRAIN, 1);
    answer_calls(wyrm_skel_handle_invoke);
}
