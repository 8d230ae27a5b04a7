/* Termux's wake lock, without which Android stops the CPU soon after the screen goes dark. */
#ifndef SERVER_WAKE_LOCK_H
#define SERVER_WAKE_LOCK_H

#include <stdbool.h>

/* Returns whether the lock is now held. Outside Termux it does nothing. */
bool wake_lock_take(void);
void wake_lock_release(void);

#endif
