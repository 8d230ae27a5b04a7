/* Listening, and the life of a request from its headers to its line in the log. */
#include "base/log.h"
#include "base/util.h"
#include "server/generation.h"
#include "server/guard.h"

#include <ctype.h>
#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SPARE_CONNECTIONS = 192, /* beyond the queue: slots, idle clients, and those about to get a 503 */
    BODIES_AT_ONCE = 4,      /* of the largest size */
    STACK_BYTES = 4 << 20,   /* templates and schemas recurse, and Android's default is 1 MiB */
    LINGER_SECONDS = 30,     /* for a refused client to finish sending */
    STOP_SECONDS = 10,       /* for the last step to end, and clients to take their 503 */
};

static size_t body_limit(const server *srv) {
    return (size_t)srv->options.body_mib << 20;
}

static wyrm_status check_body_size(request *r, uint64_t bytes, wyrm_error *err) {
    if (bytes <= body_limit(r->server))
        return WYRM_OK;
    return REFUSE(r, err, 413, "the body is over the limit of %d MiB; send less, or raise --max-body",
                  r->server->options.body_mib);
}

/* What can be judged from the headers, before any of the body is taken. */
static wyrm_status admit(request *r, wyrm_error *err) {
    const wyrm_status found = route_find(r, err);
    TRY(guard_source(r, err));
    TRY(guard_caller(r, err));
    TRY(found);
    if (r->route->flags & ROUTE_OWNER && !request_is_owners(r))
        return REFUSE(r, err, 403, "only the server's owner may do this; send the owner's key");
    const char *length = request_header(r, "Content-Length");
    return check_body_size(r, length ? strtoull(length, NULL, 10) : 0, err);
}

/* A refusal has to wait for the end of the body, so what is over a limit is only counted. So is a body sent
 * to a public route, which has no use for one. */
static void receive(request *r, const char *bytes, size_t size) {
    const size_t limit = body_limit(r->server), kept = r->body.len;
    atomic_size_t *held = &r->server->body_bytes[r->keyless];
    if (!(r->route->flags & ROUTE_PUBLIC) && kept == r->received && kept + size <= limit &&
        *held + size <= BODIES_AT_ONCE * limit)
        strbuf_append(&r->body, bytes, size);
    *held += r->body.len - kept;
    r->received += size;
    r->held = r->body.len;
}

static wyrm_status serve(request *r, wyrm_error *err) {
    TRY(check_body_size(r, r->received, err));
    if (r->body.failed)
        return REFUSE(r, err, 503, "there is no memory for the body; close other programs, or send less");
    if (r->body.len < r->received && !(r->route->flags & ROUTE_PUBLIC))
        return REFUSE(r, err, 503, "too many large requests are under way; try again later");
    if (!r->server->ready && !(r->route->flags & ROUTE_STATIC))
        return REFUSE(r, err, 503, "Loading model");
    table_named(r->server->models, &r->context);
    if (r->route->flags & ROUTE_JSON)
        TRY(guard_parse_body(r, err));
    TRY(guard_fields(r, err));
    if (r->route->flags & (ROUTE_MODEL | ROUTE_ENGINE))
        TRY(request_hold_model(r, request_model_name(r), err));
    TRY(guard_message_count(r, err));
    if (r->route->flags & ROUTE_ENGINE)
        TRY(request_load_model(r, err));
    return r->route->handle(r, err);
}

static enum MHD_Result conclude(request *r, wyrm_status status, wyrm_error *err) {
    err->status = status;
    if (status != WYRM_OK && r->status != STATUS_CLIENT_LEFT &&
        respond_json(r, request_failure(r, err), NULL) == WYRM_ERR_MEMORY) {
        r->status = MHD_HTTP_SERVICE_UNAVAILABLE;
        r->responded = respond_out_of_memory(r->server, r->connection);
    }
    return r->responded ? MHD_YES : MHD_NO;
}

static enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state) {
    (void)version;
    server *srv = user;
    request *r = *state;
    wyrm_error err;
    if (!r) {
        if (!(r = *state = calloc(1, sizeof *r)))
            return respond_out_of_memory(srv, connection) ? MHD_YES : MHD_NO;
        *r = (request){.server = srv, .connection = connection, .started = clock_seconds()};
        snprintf(r->method, sizeof r->method, "%s", method);
        snprintf(r->path, sizeof r->path, "%s", url);
        const wyrm_status status = admit(r, &err);
        r->body_unread = status != WYRM_OK && strcmp(method, "GET") != 0;
        return status == WYRM_OK ? MHD_YES : conclude(r, status, &err);
    }
    if (r->responded) /* a daemon that is stopping drops our refusal, and goes on with the request */
        return MHD_NO;
    if (*upload_size) {
        receive(r, upload, *upload_size);
        *upload_size = 0;
        return r->received / BODIES_AT_ONCE <= body_limit(srv) ? MHD_YES : MHD_NO;
    }
    r->is_whole = true;
    srv->open_requests++;
    request_pause_timeout(r, true);
    const wyrm_status status = serve(r, &err);
    request_pause_timeout(r, false);
    request_apply_keep(r);
    return conclude(r, status, &err);
}

/* Closing on a client that is still sending would reset the connection before it reads our refusal. */
static void drain(const server *srv, struct MHD_Connection *connection) {
    char discarded[65536];
    struct pollfd watched = {.fd = connection_socket(connection), .events = POLLIN};
    shutdown(watched.fd, SHUT_WR);
    for (const double end = clock_seconds() + LINGER_SECONDS; clock_seconds() < end && !srv->stopping;)
        if (poll(&watched, 1, 100) > 0 && recv(watched.fd, discarded, sizeof discarded, 0) <= 0)
            break;
}

/* The method and the path are the route's, since the request's own could hold anything. */
static void log_request(const request *r, bool finished) {
    const route *to = r->route;
    const bool routine = to && to->flags & ROUTE_POLLED && r->status == 200;
    const bool versioned = to && r->versioned && to->path[0] == '/';
    log_line(routine ? WYRM_LOG_DEBUG : WYRM_LOG_INFO, "%s %s%s %d %.2fs%s%s", to ? to->method : "unknown",
             versioned ? "/v1" : "", to ? to->path : "route",
             finished || r->status >= 400 ? r->status : STATUS_CLIENT_LEFT, clock_seconds() - r->started,
             *r->note ? " " : "", r->note);
}

static void on_completed(void *user, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how) {
    server *srv = user;
    request *r = *state;
    if (!r) { /* there was no memory for it */
        drain(srv, connection);
        return;
    }
    answer_free(r->answer);
    pulling_free(r->pulling);
    request_release_model(r);
    log_request(r, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    if (r->body_unread)
        drain(srv, connection);
    srv->body_bytes[r->keyless] -= r->held;
    srv->open_requests -= r->is_whole;
    strbuf_free(&r->body);
    json_decref(r->json);
    free(r);
    *state = NULL;
}

static int listen_at(const struct addrinfo *address) {
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void describe_socket(server *srv, int fd) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[64] = "", port[8] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(srv->url, sizeof srv->url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
    srv->loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

static wyrm_status open_socket(server *srv, int *fd, wyrm_error *err) {
    const server_options *o = &srv->options;
    char port[16];
    snprintf(port, sizeof port, "%d", o->port);
    struct addrinfo *found;
    const char *host = strcmp(o->host, "localhost") == 0 ? "127.0.0.1" : o->host;
    if (getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return FAIL(err, WYRM_ERR_IO, "'%s' is no address of this machine; check --host", o->host);
    *fd = -1;
    for (const struct addrinfo *address = found; address && *fd < 0; address = address->ai_next)
        *fd = listen_at(address);
    const int cause = errno;
    freeaddrinfo(found);
    if (*fd < 0)
        return FAIL(err, WYRM_ERR_IO, "cannot listen on %s port %s: %s; choose another %s", o->host, port,
                    strerror(cause), cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    describe_socket(srv, *fd);
    return WYRM_OK;
}

static wyrm_status list_tenants(server *srv, wyrm_error *err) {
    const server_options *o = &srv->options;
    if (!(srv->tenants = calloc(o->n_keys + 1, sizeof *srv->tenants)))
        return FAIL_MEMORY(err);
    for (size_t i = 0; i <= o->n_keys; i++)
        srv->tenants[i].name = i < o->n_keys ? o->keys[i].tenant : "keyless";
    return WYRM_OK;
}

wyrm_status server_listen(server *srv, wyrm_error *err) {
    int fd;
    TRY(respond_prepare(srv, err));
    TRY(connections_open(&srv->connections, srv->options.queue + SPARE_CONNECTIONS, err));
    TRY(open_socket(srv, &fd, err));
    json_object_seed(0); /* Jansson's first use must not race */
    srv->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request,
        srv, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_NOTIFY_COMPLETED, on_completed, srv,
        MHD_OPTION_NOTIFY_CONNECTION, connections_notify, &srv->connections, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)srv->connections.capacity, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)srv->options.timeout,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES, MHD_OPTION_END);
    return srv->daemon ? WYRM_OK
                       : FAIL(err, WYRM_ERR_IO, "cannot start the HTTP server; close other programs");
}

wyrm_status server_prepare(const server_options *options, server **result, wyrm_error *err) {
    server *srv = *result = calloc(1, sizeof *srv);
    if (!srv)
        return FAIL_MEMORY(err);
    *srv = (server){.options = *options, .tally_lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(table_open(&srv->options, &srv->models, err));
    const served_model *named = table_named(srv->models, &(int){0});
    if (named)
        wyrm_try_drivers(named->file, &named->settings.engine);
    return list_tenants(srv, err);
}

void server_local_url(const server *srv, char *url, size_t size) {
    const char *loopback = strstr(srv->url, "//0.0.0.0:") ? "http://127.0.0.1"
                           : strstr(srv->url, "//[::]:")  ? "http://[::1]"
                                                          : "";
    snprintf(url, size, "%s%s", loopback, *loopback ? strrchr(srv->url, ':') : srv->url);
}

/* A browser sends a fragment to no server, and the page takes it out of the address bar. */
static void announce_page(const server *srv) {
    char url[sizeof srv->url];
    server_local_url(srv, url, sizeof url);
    strbuf key = {0};
    for (const char *c = srv->options.keys[0].text; *c; c++)
        strbuf_printf(&key, isalnum((uint8_t)*c) || strchr("-_", *c) ? "%c" : "%%%02X", (uint8_t)*c);
    LOG_INFO("the chat page, with the owner's key: %s/#key=%s", url, strbuf_view(&key).ptr);
    strbuf_free(&key);
}

wyrm_status server_load(server *srv, wyrm_error *err) {
    return table_load_named(srv->models, err);
}

static void announce_named(model_table *models, const served_model *named) {
    const wyrm_engine_info *engine = &table_peek(models, named)->info;
    if (!named->settings.chat && named->facts.abilities & CAN_COMPLETE)
        LOG_WARNING("only raw completions will work: %s", named->settings.chat_fault.message);
    LOG_INFO("%s on %s, context %d", named->name, engine->options.device, engine->options.context);
    if (*engine->reason)
        LOG_INFO("%s", engine->reason);
    table_end_use(models, named, false);
}

void server_open(server *srv) {
    srv->ready = true;
    if (!srv->loopback && srv->options.admit_keyless)
        LOG_WARNING("anyone who can reach %s can use this server; leave out --no-api-key", srv->url);
    const served_model *named = table_named(srv->models, &(int){0});
    if (named)
        announce_named(srv->models, named);
    else
        LOG_INFO("serving the models in 'wyrm list', each loaded when a request names it");
    if (!srv->options.hide_key)
        announce_page(srv);
    LOG_INFO("listening on %s", srv->url);
}

void server_tend(server *srv, double seconds) {
    table_tend(srv->models, seconds);
}

void server_stop(server *srv) {
    if (!srv)
        return;
    srv->stopping = true;
    if (srv->models)
        table_stop(srv->models);
    for (const double end = clock_seconds() + STOP_SECONDS; srv->open_requests > 0 && clock_seconds() < end;)
        poll(NULL, 0, 10);
    MHD_stop_daemon(srv->daemon);
    if (srv->out_of_memory)
        MHD_destroy_response(srv->out_of_memory);
    connections_close(&srv->connections);
    table_close(srv->models);
    attachment_cache_free(srv->attached);
    free(srv->tenants);
    free(srv);
}
