/* The child's standard output and error share one pipe. SENT begins a line from child_send, and a sent line
 * that is empty ends the job: waiting for the pipe to close would wait for whatever a driver had started. */
#include "platform/child.h"

#include "base/file.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SENT = '\036', LINE_BYTES = 1 << 16, DRIVER_SECONDS = 15, REAP_MILLISECONDS = 10000 };

void child_send(const char *format, ...) {
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    line[0] = '\n'; /* ends whatever a driver has left unfinished */
    line[1] = SENT;
    vsnprintf(line + 2, sizeof line - 2, format, args);
    va_end(args);
    size_t len = 2;
    for (; line[len]; len++)
        if (line[len] == '\n')
            line[len] = ' ';
    line[len] = '\n';
    file_write_all(STDOUT_FILENO, line, len + 1);
}

_Noreturn void child_finish(void) {
    child_send("%s", "");
    _exit(0);
}

double child_driver_seconds(void) {
    const char *text = getenv("WYRM_DRIVER_TIMEOUT");
    const double seconds = text ? strtod(text, NULL) : 0;
    return seconds > 0 ? seconds : DRIVER_SECONDS;
}

static _Noreturn void become_child(const child_job *job, int pipe_end) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* The pipe has a standard descriptor's number if the parent was started with those closed. */
    const int out = fcntl(pipe_end, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (dup2(out, STDOUT_FILENO) < 0 || dup2(out, STDERR_FILENO) < 0 ||
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0)
        _exit(1);
    job->work(job->user);
    child_finish();
}

typedef struct listener {
    const child_job *job;
    double deadline;
    bool finished;
    char printed[256]; /* the last line that was not sent, which may say why the child died */
    size_t len;
    char line[LINE_BYTES];
} listener;

static void take_line(listener *l) {
    const bool sent = l->len > 0 && l->line[0] == SENT;
    l->line[l->len] = '\0';
    if (sent)
        l->deadline = clock_seconds() + l->job->seconds;
    else if (l->len > 0)
        snprintf(l->printed, sizeof l->printed, ": %.250s", l->line);
    if (l->len > (size_t)sent)
        l->job->receive(l->job->user, l->line + sent, sent);
    else if (sent)
        l->finished = true;
    l->len = 0;
}

static child_end listen_to(int fd, listener *l) {
    while (!l->finished) {
        const double left = l->deadline - clock_seconds();
        struct pollfd pipe_end = {.fd = fd, .events = POLLIN};
        /* Looks once more after the deadline, since it may be this process that was held up. */
        const int ready = poll(&pipe_end, 1, (int)(MIN(MAX(left, 0), 60) * 1000) + 1);
        char chunk[4096];
        const ssize_t got = ready > 0 ? read(fd, chunk, sizeof chunk) : -1;
        if (got == 0)
            return CHILD_DIED;
        if (ready > 0 && got < 0 && errno != EINTR)
            return CHILD_NOT_STARTED; /* for all that can be learnt of it */
        for (ssize_t i = 0; i < got; i++)
            if (chunk[i] == '\n')
                take_line(l);
            else if (l->len + 1 < sizeof l->line)
                l->line[l->len++] = chunk[i];
        if (left <= 0 && !l->finished && l->deadline <= clock_seconds())
            return CHILD_HUNG;
    }
    return CHILD_FINISHED;
}

/* Gives up in the end: a process that is stuck in a kernel driver ignores even SIGKILL. */
int child_reap(pid_t pid) {
    int status = 0;
    for (int waits = 0; waits < REAP_MILLISECONDS && waitpid(pid, &status, WNOHANG) == 0; waits++) {
        kill(pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    return status;
}

child_end child_run(const child_job *job, wyrm_error *err) {
    int ends[2] = {-1, -1};
    const pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0)
        become_child(job, ends[1]);
    int cause = errno;
    close(ends[1]);
    listener l = {.job = job, .deadline = clock_seconds() + job->seconds};
    const child_end end = pid < 0 ? CHILD_NOT_STARTED : listen_to(ends[0], &l);
    cause = pid < 0 ? cause : errno;
    const int status = pid < 0 ? 0 : child_reap(pid);
    close(ends[0]);
    if (end == CHILD_NOT_STARTED)
        error_set(err, WYRM_ERR_DEVICE, "could not be started (%s)", strerror(cause));
    else if (end == CHILD_HUNG)
        error_set(err, WYRM_ERR_DEVICE, "hung (no answer in %g s)", job->seconds);
    else if (end == CHILD_DIED && WIFSIGNALED(status))
        error_set(err, WYRM_ERR_DEVICE, "crashed (%s%s)", strsignal(WTERMSIG(status)), l.printed);
    else if (end == CHILD_DIED)
        error_set(err, WYRM_ERR_DEVICE, "gave up (exit status %d%s)", WEXITSTATUS(status), l.printed);
    return end;
}

typedef struct attempt {
    wyrm_status (*work)(const void *user, wyrm_error *err);
    const void *user;
    wyrm_error *outcome;
} attempt;

static void make_attempt(void *user) {
    const attempt *a = user;
    wyrm_set_log(NULL, NULL);
    if (a->work(a->user, a->outcome) != WYRM_OK)
        child_send("%d%s", a->outcome->status == WYRM_ERR_MEMORY, a->outcome->message);
}

static void receive_failure(void *user, char *line, bool sent) {
    if (sent)
        error_set(((attempt *)user)->outcome, *line == '1' ? WYRM_ERR_MEMORY : WYRM_ERR_DEVICE, "%s",
                  line + 1);
}

child_end child_try(wyrm_status (*work)(const void *user, wyrm_error *err), const void *user, double seconds,
                    wyrm_error *outcome) {
    *outcome = (wyrm_error){0};
    return child_run(&(child_job){make_attempt, receive_failure, &(attempt){work, user, outcome}, seconds},
                     outcome);
}
