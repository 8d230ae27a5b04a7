#include "host/budget.h"

#include "base/util.h"
#include "platform/system.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static memory_claim all;

/* Lets go of the lock. Bytes are whole numbers, so that the sums return to exactly 0. */
static void replace(memory_claim *claim, double whole, double unspent) {
    const memory_claim next = {(double)(int64_t)whole, (double)(int64_t)unspent};
    all.whole += next.whole - claim->whole;
    all.unspent += next.unspent - claim->unspent;
    *claim = next;
    pthread_mutex_unlock(&lock);
}

memory_budget budget_begin_claim(void) {
    pthread_mutex_lock(&lock);
    const system_memory memory = system_memory_now();
    const double total = (double)memory.total, reserve = MIN(1024 * MIB, total / 12);
    const double room = MIN((double)memory.available - all.unspent, total - all.whole) - reserve;
    /* If it is unknown, that is left to the allocations. */
    return (memory_budget){total > 0 ? MAX(0, room) : 1e30, all.whole, total};
}

void budget_end_claim(memory_claim *claim, double bytes) {
    replace(claim, bytes, bytes);
}

void budget_spend(memory_claim *claim, double bytes) {
    pthread_mutex_lock(&lock);
    replace(claim, claim->whole, MAX(0, claim->whole - bytes));
}

void budget_release(memory_claim *claim) {
    pthread_mutex_lock(&lock);
    replace(claim, 0, 0);
}
