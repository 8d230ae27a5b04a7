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

static bool run_tool(const char *path) {
    const pid_t child = fork();
    if (child == 0) {
        const int nowhere = open("/dev/null", O_RDWR);
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            dup2(nowhere, fd);
        execl(path, path, (char *)NULL);
        _exit(127);
    }
    if (child < 0)
        return false;
    int status = -1;
    for (const double end = clock_seconds() + patience_seconds; waitpid(child, &status, WNOHANG) == 0;) {
        if (clock_seconds() > end)
            kill(child, SIGKILL);
        poll(NULL, 0, 10);
    }
    return status == 0;
}

bool wake_lock_take(void) {
    char path[PATH_BYTES];
    if (!find_tool("termux-wake-lock", path))
        return false;
    const bool held = run_tool(path);
    if (!held)
        LOG_WARNING("termux-wake-lock failed, so Android may pause the server; keep the screen on");
    return held;
}

void wake_lock_release(void) {
    char path[PATH_BYTES];
    if (!find_tool("termux-wake-unlock", path) || !run_tool(path))
        LOG_WARNING("the wake lock is still held; release it from Termux's notification");
}
