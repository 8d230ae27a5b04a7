/* The open connections. When there are too many, those that have shown no key give way to a new one. */
#ifndef SERVER_CONNECTIONS_H
#define SERVER_CONNECTIONS_H

#include "base/error.h"

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

/* The best that a connection's requests have shown, in rising order. */
typedef enum standing { STANDING_UNKNOWN, STANDING_KEYLESS, STANDING_TRUSTED } standing;

typedef struct open_connection {
    int fd;
    uint64_t number; /* in order of arrival, from 1; 0 if this entry is free */
    bool closing;
    atomic_int standing;
    bool same_user; /* once that has been found; only its own thread looks */
} open_connection;

typedef struct connection_table {
    pthread_mutex_t lock;
    open_connection *entries;
    int limit, capacity; /* the difference is for those that are closing */
    uint64_t arrivals;
} connection_table;

wyrm_status connections_open(connection_table *table, int limit, wyrm_error *err);
void connections_close(connection_table *table);

/* For MHD_OPTION_NOTIFY_CONNECTION, with the table as `user`. */
void connections_notify(void *user, struct MHD_Connection *handle, void **entry,
                        enum MHD_ConnectionNotificationCode code);

/* NULL only if libmicrohttpd has let in more than the table's capacity. */
open_connection *connection_of(struct MHD_Connection *handle);
int connection_socket(struct MHD_Connection *handle);

/* peer.c: true only if the kernel shows that both ends of an accepted socket belong to one user of this
 * machine. Never on Android, where apps may not see the kernel's tables. */
bool peer_is_same_user(int fd);

#endif
