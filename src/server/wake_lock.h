/* Termux's wake lock, without which Android stops the CPU soon after the screen goes dark. Outside Termux
 * these do nothing. */
#ifndef SERVER_WAKE_LOCK_H
#define SERVER_WAKE_LOCK_H

#include <stdbool.h>
#include <sys/types.h>

/* Start from {0}. */
typedef struct wake_lock {
    bool shunned;    /* it is never asked for */
    bool asked;      /* since it was last released, whatever came of that */
    bool held;       /* as far as is known */
    pid_t tool;      /* that is still at work, or 0 */
    double deadline; /* for it */
} wake_lock;

/* Returns at once, as Android can take a second to answer. */
void wake_lock_ask(wake_lock *lock);
/* Takes the answer if it has come, or with `wait` once it does. */
void wake_lock_settle(wake_lock *lock, bool wait);
void wake_lock_release(wake_lock *lock);

#endif
