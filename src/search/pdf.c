/* pdftotext gets the PDF on its standard input, so no name of a user's is ever an argument. */
#include "base/utf8.h"
#include "base/util.h"
#include "search/extract.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60, NOT_FOUND = 127, POLL_MILLISECONDS = 100 };

typedef struct conversion {
    const char *name;
    str unsent;
    strbuf *text;
    int socket; /* the other end is the child's standard input and output */
    pid_t child;
    bool drained, ended;
    int wait_status;
} conversion;

/* Other threads may hold locks, so nothing here takes one. */
static _Noreturn void become_pdftotext(int socket) {
    static char *const arguments[] = {"pdftotext", "-q", "-enc", "UTF-8", "-eol", "unix", "-", "-", NULL};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0); /* Ctrl-C is for wyrm, which must not take the child's death for a damaged file */
    const int own = fcntl(socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (dup2(own, STDIN_FILENO) < 0 || dup2(own, STDOUT_FILENO) < 0 ||
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO) < 0)
        raise(SIGKILL);
    execvp(arguments[0], arguments);
    _exit(NOT_FOUND);
}

static void exchange(conversion *c) {
    struct pollfd watched = {.fd = c->socket, .events = (short)(c->unsent.len ? POLLIN | POLLOUT : POLLIN)};
    if (poll(&watched, 1, POLL_MILLISECONDS) <= 0)
        return;
    if (watched.revents & POLLOUT) {
        const ssize_t sent = send(c->socket, c->unsent.ptr, c->unsent.len, MSG_DONTWAIT | MSG_NOSIGNAL);
        const size_t done = sent >= 0 ? (size_t)sent : errno == EPIPE ? c->unsent.len : 0;
        c->unsent = (str){c->unsent.ptr + done, c->unsent.len - done};
        if (!c->unsent.len)
            shutdown(c->socket, SHUT_WR);
    }
    char block[16384];
    const ssize_t got = recv(c->socket, block, sizeof block, MSG_DONTWAIT);
    strbuf_append(c->text, block, (size_t)MAX(got, 0));
    c->drained = got == 0 || (got < 0 && errno == ECONNRESET);
}

/* Too much text ends it early, and is for the caller to refuse. */
static wyrm_status follow(conversion *c, const watcher *watch, wyrm_error *err) {
    double waited = 0, looked = clock_seconds();
    while (!c->ended && c->text->len <= MAX_TEXT_BYTES) {
        TRY(watcher_report(watch, NULL, 0, 0, err));
        const double now = clock_seconds();
        waited +=
            MIN(now - looked, PATIENCE_SECONDS / 3.0); /* a long gap means that wyrm itself was stopped */
        looked = now;
        if (waited > PATIENCE_SECONDS)
            return FAIL(err, WYRM_ERR_FORMAT,
                        "pdftotext took over %d s on '%s'; split it, or touch it to try again",
                        PATIENCE_SECONDS, c->name);
        if (!c->drained)
            exchange(c);
        else if (!(c->ended = waitpid(c->child, &c->wait_status, WNOHANG) != 0))
            poll(NULL, 0, 1);
        if (c->text->failed)
            return FAIL_MEMORY(err);
    }
    if (WIFSIGNALED(c->wait_status))
        return FAIL(err, WYRM_ERR_IO, "pdftotext crashed on '%s'; save it again, or as text", c->name);
    if (WEXITSTATUS(c->wait_status) == NOT_FOUND)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "'%s' needs pdftotext; install poppler-utils, or in Termux poppler", c->name);
    if (c->wait_status != 0)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is damaged or has a password; save it again without one",
                    c->name);
    return WYRM_OK;
}

/* A font may map its glyphs to anything. */
static void blank_what_is_not_text(strbuf *text) {
    for (size_t at = 0; at < text->len;) {
        at += utf8_valid_prefix(text->data + at, text->len - at);
        if (at < text->len)
            text->data[at++] = ' ';
    }
    for (size_t at = 0; at < text->len; at++)
        if (text->data[at] == '\0' || text->data[at] == '\r')
            text->data[at] = ' ';
}

wyrm_status pdf_text(const char *name, str bytes, const watcher *watch, strbuf *text, wyrm_error *err) {
    int ends[2] = {-1, -1};
    const pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (child == 0)
        become_pdftotext(ends[1]);
    const int cause = errno;
    close(ends[1]);
    conversion c = {.name = name, .unsent = bytes, .text = text, .socket = ends[0], .child = child};
    const wyrm_status status =
        child > 0 ? follow(&c, watch, err)
                  : FAIL(err, WYRM_ERR_IO, "cannot start pdftotext for '%s': %s; close other programs", name,
                         strerror(cause));
    close(ends[0]);
    if (child > 0 && !c.ended) {
        kill(-child, SIGKILL);
        kill(child, SIGKILL); /* which may have no group yet */
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    blank_what_is_not_text(text);
    return status;
}
