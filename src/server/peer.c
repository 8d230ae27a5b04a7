/* The kernel knows the user of each end of a local connection. The two are compared, rather than one with
 * geteuid(), which proot fakes. A socket that its program has closed has no inode, and is shown as root's
 * whoever made it. */
#include "server/connections.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { UNKNOWN_USER = -1, OVERFLOW_USER = 65534 };

/* An IPv4 address is in its mapped form, since only one end of a connection may be an IPv6 socket. */
typedef struct endpoint {
    uint32_t words[4], port;
} endpoint;

typedef struct connection_ends {
    endpoint at[2];
    long user[2];
} connection_ends;

static endpoint endpoint_of(const void *address, size_t size, unsigned port) {
    endpoint made = {.words[2] = htonl(0xFFFF), .port = port};
    memcpy((char *)made.words + sizeof made.words - size, address, size);
    return made;
}

static bool read_end(int fd, bool far, endpoint *end) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t size = sizeof address;
    if ((far ? getpeername(fd, &address.any, &size) : getsockname(fd, &address.any, &size)) != 0)
        return false;
    *end = address.any.sa_family == AF_INET
               ? endpoint_of(&address.v4.sin_addr, sizeof address.v4.sin_addr, ntohs(address.v4.sin_port))
               : endpoint_of(&address.v6.sin6_addr, sizeof address.v6.sin6_addr, ntohs(address.v6.sin6_port));
    return true;
}

static long ask_for_user(const endpoint *from, const endpoint *to) {
    const size_t skipped = !from->words[0] && !from->words[1] && from->words[2] == htonl(0xFFFF) ? 3 : 0;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {.nlmsg_len = sizeof question, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = skipped ? AF_INET : AF_INET6,
         .sdiag_protocol = IPPROTO_TCP,
         .idiag_states = ~0U,
         .id = {.idiag_sport = htons((uint16_t)from->port),
                .idiag_dport = htons((uint16_t)to->port),
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    memcpy(question.body.id.idiag_src, from->words + skipped, (4 - skipped) * sizeof *from->words);
    memcpy(question.body.id.idiag_dst, to->words + skipped, (4 - skipped) * sizeof *to->words);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    const int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return UNKNOWN_USER;
    /* Without such a connection, the kernel may describe a listener on its port. */
    const bool found = send(fd, &question, sizeof question, 0) == sizeof question &&
                       recv(fd, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                       answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && answer.body.idiag_inode &&
                       answer.body.id.idiag_dport == question.body.id.idiag_dport;
    close(fd);
    return found ? (long)answer.body.idiag_uid : UNKNOWN_USER;
}

/* One or four 32-bit words as they lie in memory, a colon and a port, all in hexadecimal. */
static endpoint parse_endpoint(const char *text) {
    uint32_t words[4] = {0};
    const size_t digits = strcspn(text, ":"), count = digits == 32 ? 4 : digits == 8;
    for (size_t i = 0; i < count; i++) {
        char word[9] = "";
        words[i] = (uint32_t)strtoul(memcpy(word, text + 8 * i, 8), NULL, 16);
    }
    return endpoint_of(words, count * sizeof *words, text[digits] ? strtoul(text + digits + 1, NULL, 16) : 0);
}

static void read_row(const char *row, connection_ends *ends) {
    char local[40], remote[40], user[16], inode[24];
    if (sscanf(row, "%*s %39s %39s %*s %*s %*s %*s %15s %*s %23s", local, remote, user, inode) != 4 ||
        strtoull(inode, NULL, 10) == 0)
        return;
    const endpoint from = parse_endpoint(local), to = parse_endpoint(remote);
    for (int i = 0; i < 2; i++)
        if (memcmp(&from, &ends->at[i], sizeof from) == 0 && memcmp(&to, &ends->at[!i], sizeof to) == 0)
            ends->user[i] = strtol(user, NULL, 10);
}

static bool has_both(const connection_ends *ends) {
    return ends->user[0] != UNKNOWN_USER && ends->user[1] != UNKNOWN_USER;
}

/* Allocates nothing, so that a server without memory still knows its owner and can say what is wrong. */
static void read_table(const char *path, connection_ends *ends) {
    char text[8192];
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    size_t held = 0;
    for (ssize_t got; !has_both(ends) && (got = read(fd, text + held, sizeof text - held)) > 0;) {
        char *row = text;
        held += (size_t)got;
        for (char *end; (end = memchr(row, '\n', held)); row = end + 1) {
            *end = '\0';
            read_row(row, ends);
            held -= (size_t)(end + 1 - row);
        }
        memmove(text, row, held);
    }
    close(fd);
}

/* In a user namespace, everyone outside it is shown as the overflow user. */
static bool every_user_is_mapped(void) {
    char map[64] = "";
    const int fd = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const bool whole = read(fd, map, sizeof map - 1) > 0 && strstr(map, " 4294967295\n");
    close(fd);
    return whole;
}

bool peer_is_same_user(int fd) {
    connection_ends ends = {.user = {UNKNOWN_USER, UNKNOWN_USER}};
    if (dlsym(RTLD_DEFAULT, "android_dlopen_ext") || !read_end(fd, false, &ends.at[0]) ||
        !read_end(fd, true, &ends.at[1]))
        return false;
    for (int i = 0; i < 2; i++)
        ends.user[i] = ask_for_user(&ends.at[i], &ends.at[!i]);
    /* QEMU, sandboxes and small kernels know nothing even of our own end. Their tables take milliseconds to
     * read, and may skip a row if they change meanwhile. */
    const bool answered = ends.user[0] != UNKNOWN_USER;
    for (int attempt = 0; !answered && attempt < 2 && !has_both(&ends); attempt++) {
        read_table("/proc/net/tcp", &ends);
        read_table("/proc/net/tcp6", &ends);
    }
    return has_both(&ends) && ends.user[0] == ends.user[1] &&
           (ends.user[0] != OVERFLOW_USER || every_user_is_mapped());
}
