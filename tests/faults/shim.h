/* Stands between a program and the C library, and makes the Nth call of some kind go wrong. Libraries' calls
 * pass through it too, and so do the C library's own allocations.
 *
 * It is linked into check_faults, and preloaded into wyrm. There $FAULT_PLAN is "KIND N" or "KIND N+", with
 * the calls of all threads counted together, and the file $FAULT_WITNESS appears if the fault fires. With
 * "serving" after it, the count begins at a server's first connection. With $FAULT_FREE_BYTES, every disk
 * claims to have 10 GiB, of which that much is free. */
#ifndef TESTS_FAULTS_SHIM_H
#define TESTS_FAULTS_SHIM_H

#include <stdbool.h>

typedef enum fault_kind {
    FAULT_MEMORY, /* the heap and anonymous mappings */
    FAULT_FILE,   /* any operation on a file or a folder is EIO */
    FAULT_THREAD,
    FAULT_FULL, /* what needs space is ENOSPC, after half of a write has gone through */
    FAULT_KILL, /* SIGKILL before a change to the disk, or halfway through a write */
    FAULT_FORK, /* a fork while another thread runs */
    N_FAULT_KINDS,
} fault_kind;

extern const char *const fault_names[N_FAULT_KINDS];

enum { ANY_THREAD = -1 };

typedef struct fault_plan {
    fault_kind kind;
    /* Whose calls are counted, so that none is missed however threads interleave: 0 is the caller, and the
     * others follow in the order of their creation. */
    int thread;
    long n;       /* from 1 */
    bool lasting; /* every later call of the kind fails too, in any thread */
} fault_plan;

/* Only while no other thread runs. */
void fault_prepare(fault_plan wanted);
void fault_arm(void);
void fault_disarm(void);
bool fault_fired(void);
/* Since the last fault_prepare, the caller included. */
int fault_threads_seen(void);

/* Brackets a call to a driver. Neither it nor the threads that it starts meet a fault or hold anything. */
void fault_set_aside(bool begins);
/* Counts objects that a driver has handed out or taken back. */
void fault_hold(int count);

typedef struct holdings {
    long blocks, mapped_bytes, threads, descriptors, objects;
} holdings;

/* `blocks` is 0 under a sanitizer, which has other ways to its heap and looks for leaks itself. */
holdings holdings_now(void);

#endif
