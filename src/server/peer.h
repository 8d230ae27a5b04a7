/* Who is at the other end of a TCP connection. */
#ifndef SERVER_PEER_H
#define SERVER_PEER_H

#include <stdbool.h>

/* True only if the kernel shows that both ends of an accepted socket belong to one user of this machine.
 * Never on Android, where apps may not see the kernel's tables. */
bool peer_is_same_user(int fd);

#endif
