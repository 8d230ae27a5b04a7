#include "server/guard.h"

#include "base/util.h"

#include <arpa/inet.h>
#include <strings.h>

static bool list_allows(const char *list, const char *name) {
    while (list && *(list += strspn(list, ", \t\n"))) {
        str item = {list, strcspn(list, ", \t\n")};
        list += item.len;
        item.len -= item.ptr[item.len - 1] == '/';
        if (str_is(item, "*") || (item.len == strlen(name) && strncasecmp(item.ptr, name, item.len) == 0))
            return true;
    }
    return false;
}

enum { HOST_BYTES = 256 };

/* The name or address in "host", "host:port" or "[host]:port"; empty if it is none of these. */
static void host_of(const char *authority, char *host) {
    const bool bracketed = authority[0] == '[';
    const size_t len = strcspn(authority + bracketed, bracketed ? "]" : ":");
    const char *rest = authority + bracketed + len;
    rest += *rest == ']';
    if (*rest == ':')
        rest += 1 + strspn(rest + 1, "0123456789");
    snprintf(host, HOST_BYTES, "%.*s", *rest || len >= HOST_BYTES ? 0 : (int)len, authority + bracketed);
}

typedef enum host_kind { HOST_NAME, HOST_ADDRESS, HOST_LOOPBACK } host_kind;

static host_kind kind_of(const char *host) {
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, host, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == 127 ? HOST_LOOPBACK : HOST_ADDRESS;
    if (inet_pton(AF_INET6, host, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6) ? HOST_LOOPBACK : HOST_ADDRESS;
    return strcasecmp(host, "localhost") == 0 ? HOST_LOOPBACK : HOST_NAME;
}

/* A page reaches a server as its own only by pointing its name there, so bare addresses are safe. */
static bool allows_host(const server *srv, const char *authority) {
    char host[HOST_BYTES];
    host_of(authority, host);
    const host_kind kind = kind_of(host);
    return kind == HOST_LOOPBACK || (kind == HOST_ADDRESS && !srv->loopback) ||
           strcasecmp(host, srv->options.host) == 0 || list_allows(srv->options.allowed_hosts, host) ||
           list_allows(srv->options.allowed_hosts, authority);
}

bool guard_allows_origin(const request *r, const char *origin) {
    if (list_allows(r->server->options.allowed_origins, origin))
        return true;
    if (strncmp(origin, "http://", 7) != 0 && strncmp(origin, "https://", 8) != 0)
        return false;
    const char *authority = strchr(origin, '/') + 2, *own = request_header(r, "Host");
    char host[HOST_BYTES];
    host_of(authority, host);
    return kind_of(host) == HOST_LOOPBACK || (own && strcasecmp(authority, own) == 0);
}

wyrm_status guard_source(request *r, wyrm_error *err) {
    const char *host = request_header(r, "Host"), *origin = request_header(r, "Origin");
    if (host && !allows_host(r->server, host))
        return REFUSE(r, err, 403, "the host '%.100s' is not allowed; --allow-host admits it", host);
    if (origin && !guard_allows_origin(r, origin))
        return REFUSE(r, err, 403, "the origin '%.100s' is not allowed; --allow-origin admits it", origin);
    return WYRM_OK;
}

/* Takes as long wherever the first difference is. */
static bool is_key(const char *key, const char *offered) {
    if (!offered)
        return false;
    const size_t key_len = strlen(key), len = strlen(offered);
    volatile size_t difference = key_len ^ len;
    for (size_t i = 0; i < key_len; i++)
        difference |= (uint8_t)(key[i] ^ offered[i < len ? i : len]);
    return difference == 0;
}

/* The index of the key that was offered, or else the number of keys. */
static size_t find_key(const request *r) {
    const server_options *options = &r->server->options;
    const char *bearer = request_header(r, "Authorization"), *plain = request_header(r, "X-Api-Key");
    bearer = bearer && strncasecmp(bearer, "Bearer ", 7) == 0 ? bearer + 7 + strspn(bearer + 7, " ") : NULL;
    size_t found = 0;
    while (found < options->n_keys && !is_key(options->keys[found].text, bearer) &&
           !is_key(options->keys[found].text, plain))
        found++;
    return found;
}

/* A proxy that the owner runs speaks for someone else. */
static bool comes_from_same_user(const request *r, open_connection *c) {
    static const char *const proxy_headers[] = {"Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"};
    for (size_t i = 0; i < COUNT_OF(proxy_headers); i++)
        if (request_header(r, proxy_headers[i]))
            return false;
    c->same_user = c->same_user || peer_is_same_user(c->fd);
    return c->same_user;
}

wyrm_status guard_caller(request *r, wyrm_error *err) {
    const server_options *options = &r->server->options;
    open_connection *c = connection_of(r->connection);
    size_t index = find_key(r);
    if (index == options->n_keys && options->admit_same_user && c && comes_from_same_user(r, c))
        index = 0;
    r->keyless = index == options->n_keys;
    if (!r->keyless || options->admit_keyless)
        r->tenant = &r->server->tenants[index];
    if (r->tenant && c && c->standing != STANDING_TRUSTED)
        c->standing = r->keyless ? STANDING_KEYLESS : STANDING_TRUSTED;
    if (r->tenant || (r->route && r->route->flags & ROUTE_PUBLIC))
        return WYRM_OK;
    return REFUSE(r, err, 401, "the API key is missing or wrong; send 'Authorization: Bearer KEY'%s",
                  options->admit_same_user ? " with the key that 'wyrm key' prints" : "");
}
