/* The host memory that the process's engines have claimed. The system's figure of free memory leaves out what
 * a lane has yet to spend, such as a cache that grows with use, so each new one is planned against both. */
#ifndef HOST_BUDGET_H
#define HOST_BUDGET_H

#include <stdbool.h>

/* In bytes. Start from {0}. */
typedef struct memory_claim {
    double whole, unspent;
} memory_claim;

typedef struct memory_budget {
    double room;    /* for a new claim */
    double claimed; /* by the others */
    double total;   /* of the machine; 0 if unknown */
} memory_budget;

/* Whether weights in a mapped file would be evicted, if with all else they come to `bytes`. Android makes
 * room for file pages by closing idle apps, so these are weighed against all the memory. */
static inline bool budget_evicts(memory_budget budget, double bytes) {
    return budget.total > 0 && budget.claimed + bytes > budget.total * 5 / 6;
}

/* No other thread claims anything between these two calls. */
memory_budget budget_begin_claim(void);
void budget_end_claim(memory_claim *claim, double bytes);

/* This much of the claim is in use by now. */
void budget_spend(memory_claim *claim, double bytes);
void budget_release(memory_claim *claim);

#endif
