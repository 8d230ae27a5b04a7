#include "server/connections.h"

#include <stdlib.h>
#include <sys/socket.h>

enum { MOST_CLOSING = 256 };

wyrm_status connections_open(connection_table *table, int limit, wyrm_error *err) {
    *table = (connection_table){
        .lock = PTHREAD_MUTEX_INITIALIZER, .limit = limit, .capacity = limit + MOST_CLOSING};
    table->entries = calloc((size_t)table->capacity, sizeof *table->entries);
    return table->entries ? WYRM_OK : FAIL_MEMORY(err);
}

void connections_close(connection_table *table) {
    free(table->entries);
}

open_connection *connection_of(struct MHD_Connection *handle) {
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

int connection_socket(struct MHD_Connection *handle) {
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static bool gives_way_before(const open_connection *a, const open_connection *b) {
    return a->standing != b->standing ? a->standing < b->standing : a->number < b->number;
}

/* A newcomer may be the owner, so it is turned away only if all the others are trusted. libmicrohttpd closes
 * a socket only after its entry is freed, so the descriptors are still ours. */
static open_connection *add(connection_table *table, int fd) {
    open_connection *added = NULL, *weakest = NULL;
    int open = 0;
    for (open_connection *c = table->entries; c < table->entries + table->capacity; c++) {
        if (!c->number)
            added = c;
        if (!c->number || c->closing)
            continue;
        open++;
        if (c->standing != STANDING_TRUSTED && (!weakest || gives_way_before(c, weakest)))
            weakest = c;
    }
    if (!added) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *added = (open_connection){.fd = fd, .number = ++table->arrivals};
    if (open >= table->limit) {
        open_connection *leaving = weakest ? weakest : added;
        leaving->closing = true;
        shutdown(leaving->fd, SHUT_RDWR);
    }
    return added;
}

void connections_notify(void *user, struct MHD_Connection *handle, void **entry,
                        enum MHD_ConnectionNotificationCode code) {
    connection_table *table = user;
    pthread_mutex_lock(&table->lock);
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *entry = add(table, connection_socket(handle));
    else if (*entry)
        ((open_connection *)*entry)->number = 0;
    pthread_mutex_unlock(&table->lock);
}
