/* A step's file begins "1 S", where 1 is the format and S is PASSED or the number of unfinished attempts;
 * the step and the identity follow, a line each. An attempt holds an exclusive lock on the file, which tells
 * it from one whose process has died. */
#include "platform/marker.h"

#include "base/hash.h"
#include "platform/folders.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

enum { CLEAN = '0', DISABLED = '2', PASSED = 'p', HEAD_BYTES = 4 };

static int open_marker(const char *identity, const char *step) {
    char path[PATH_BYTES];
    const uint64_t hash = hash_text(hash_text(HASH_START, identity), step);
    if (home_file(HOME_STATE, true, path, NULL, "markers/%016" PRIx64, hash) != WYRM_OK)
        return -1;
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

static char read_state(int fd) {
    char head[3];
    const bool valid = pread(fd, head, sizeof head, 0) == sizeof head && memcmp(head, "1 ", 2) == 0 &&
                       (head[2] == PASSED || (head[2] >= CLEAN && head[2] <= DISABLED));
    return valid ? head[2] : CLEAN;
}

static bool write_state(int fd, int state) {
    const char head[HEAD_BYTES] = {'1', ' ', (char)state, '\n'};
    return lseek(fd, 0, SEEK_SET) == 0 && file_write_all(fd, head, sizeof head);
}

static bool may_crash(char state) {
    return state != PASSED && state != DISABLED;
}

static wyrm_status refuse(const char *step, wyrm_error *err) {
    return FAIL(
        err, WYRM_ERR_DEVICE,
        "wyrm hung or died twice in a row while %s, so it no longer tries; run 'wyrm verify' to try again",
        step);
}

wyrm_status marker_begin(marker *m, const char *identity, const char *step, wyrm_error *err) {
    m->fd = -1;
    const int fd = open_marker(identity, step);
    if (fd < 0)
        return WYRM_OK;
    /* Readers share the lock, so failing to get it means that an attempt is under way. */
    char state = flock(fd, LOCK_SH | LOCK_NB) == 0 ? read_state(fd) : PASSED;
    if (may_crash(state) && flock(fd, LOCK_EX | LOCK_NB) == 0) {
        state = read_state(fd); /* changing a lock lets go of it for a moment */
        if (may_crash(state) && write_state(fd, state + 1)) {
            dprintf(fd, "%s\n%s\n", step, identity);
            fdatasync(fd); /* a GPU fault can restart the phone */
            m->fd = fd;
            return WYRM_OK;
        }
    }
    close(fd);
    return state == DISABLED ? refuse(step, err) : WYRM_OK;
}

wyrm_status marker_watch(marker *m, const char *identity, const char *step, wyrm_error *err) {
    m->fd = open_marker(identity, step);
    if (m->fd < 0)
        return WYRM_OK;
    const char state = read_state(m->fd);
    if (state == DISABLED) {
        marker_abandon(m);
        return refuse(step, err);
    }
    if (write_state(m->fd, state))
        dprintf(m->fd, "%s\n%s\n", step, identity);
    return WYRM_OK;
}

void marker_abandon(marker *m) {
    if (m->fd >= 0)
        close(m->fd);
    m->fd = -1;
}

static atomic_int suspect = -1;

void marker_suspect(const marker *m) {
    suspect = m ? m->fd : -1;
}

bool marker_note_crash(void) {
    const int fd = atomic_exchange(&suspect, -1);
    if (fd >= 0 && may_crash(read_state(fd)))
        write_state(fd, read_state(fd) + 1);
    return fd >= 0;
}

void marker_end(marker *m, bool succeeded) {
    if (m->fd < 0)
        return;
    write_state(m->fd, succeeded ? PASSED : CLEAN);
    flock(m->fd, LOCK_UN); /* a child that the driver started may still hold the descriptor */
    marker_abandon(m);
}

static DIR *open_folder(void) {
    char path[PATH_BYTES];
    return home_folder(HOME_STATE, "markers", path, NULL) == WYRM_OK ? opendir(path) : NULL;
}

void markers_each_disabled(void (*visit)(void *user, const char *step), void *user) {
    DIR *folder = open_folder();
    for (const char *name; (name = folder_next(folder));) {
        const int fd = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC);
        char step[256] = "";
        if (fd < 0)
            continue;
        if (flock(fd, LOCK_SH | LOCK_NB) == 0 && read_state(fd) == DISABLED &&
            pread(fd, step, sizeof step - 1, HEAD_BYTES) > 0) {
            step[strcspn(step, "\n")] = '\0';
            visit(user, step);
        }
        close(fd);
    }
}

void markers_clear(void) {
    DIR *folder = open_folder();
    for (const char *name; (name = folder_next(folder));)
        unlinkat(dirfd(folder), name, 0);
}
