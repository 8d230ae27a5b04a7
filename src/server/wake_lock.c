#include "server/wake_lock.h"

#include "base/file.h"
#include "base/log.h"
#include "base/util.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The tools ask Android's activity manager, which can be slow or not answer. */
static const double patience_seconds = 10;

static bool find_tool(const char *name, char *path) {
    for (const char *folder = getenv("PATH"); folder && *folder; folder += strspn(folder, ":")) {
        const int len = (int)strcspn(folder, ":");
        if (*folder == '/' && path_format(path, NULL, "%.*s/%s", len, folder, name) == WYRM_OK &&
            access(path, X_OK) == 0)
            return true;
        folder += len;
    }
    return false;
}

static void start_tool(wake_lock *lock, const char *path) {
    const pid_t child = fork();
    if (child == 0) {
        const int nowhere = open("/dev/null", O_RDWR);
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            dup2(nowhere, fd);
        execl(path, path, (char *)NULL);
        _exit(127);
    }
    lock->tool = child;
    lock->deadline = clock_seconds() + patience_seconds;
}

/* Returns false if the tool has failed. */
static bool await_tool(wake_lock *lock, bool wait) {
    int status = -1;
    while (lock->tool > 0 && waitpid(lock->tool, &status, WNOHANG) == 0) {
        if (clock_seconds() > lock->deadline)
            kill(lock->tool, SIGKILL);
        else if (!wait)
            return true;
        poll(NULL, 0, 10);
    }
    lock->tool = 0;
    return status == 0;
}

void wake_lock_ask(wake_lock *lock) {
    char path[PATH_BYTES];
    if (lock->asked || lock->shunned)
        return;
    lock->asked = true;
    lock->held = find_tool("termux-wake-lock", path);
    if (lock->held)
        start_tool(lock, path);
}

void wake_lock_settle(wake_lock *lock, bool wait) {
    if (!lock->tool || await_tool(lock, wait))
        return;
    lock->held = false;
    LOG_WARNING("termux-wake-lock failed, so Android may pause the server; keep the screen on");
}

void wake_lock_release(wake_lock *lock) {
    char path[PATH_BYTES];
    wake_lock_settle(lock, true);
    lock->asked = false;
    if (!lock->held)
        return;
    lock->held = false;
    if (find_tool("termux-wake-unlock", path))
        start_tool(lock, path);
    if (!await_tool(lock, true))
        LOG_WARNING("the wake lock is still held; release it from Termux's notification");
}
