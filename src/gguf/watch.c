/* A file's dates alone cannot tell: `touch` moves them without a write, and `cp -p` puts them back after one.
 * So inotify says which it was, and where it is silent, as on a network, any doubt counts as a change. */
#include "gguf/watch.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_WATCHES = 2048 };

struct watch {
    /* The signal handler reads these without the lock. */
    const uint8_t *_Atomic data; /* NULL if this one is free */
    _Atomic size_t size;
    atomic_bool changed;

    bool touched;       /* inotify has reported new attributes since `stamp` */
    bool read_directly; /* the descriptor has been set up for watch_read */
    int fd;
    int number; /* inotify's, or -1 */
    file_stamp stamp;
    uint64_t links;
};

static watch watches[MAX_WATCHES];
static atomic_int n_watches; /* the rest are free */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int events = -1; /* never closed, which takes the kernel some milliseconds */
static struct sigaction earlier_action;
static bool handling;

static watch *watch_at(const void *address) {
    for (watch *w = watches; w < watches + n_watches; w++) {
        const uint8_t *data = w->data;
        if (data && (uintptr_t)address - (uintptr_t)data < w->size)
            return w;
    }
    return NULL;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    watch *w = info->si_code == BUS_ADRERR ? watch_at(info->si_addr) : NULL;
    if (w) {
        w->changed = true;
        if (mmap((void *)w->data, w->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
            MAP_FAILED)
            return;
    }
    if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
        earlier_action.sa_handler(number);
    } else {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    }
}

static void start_handling(void) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    handling = handling || sigaction(SIGBUS, &action, &earlier_action) == 0;
}

/* The library may be unloaded next. A handler that came later calls this one, which must then stay. */
static void stop_handling(void) {
    struct sigaction now;
    if (sigaction(SIGBUS, NULL, &now) == 0 && now.sa_sigaction == on_bus_error)
        handling = sigaction(SIGBUS, &earlier_action, NULL) != 0;
}

static void read_events(void) {
    /* Events for a file carry no name. */
    for (struct inotify_event event; events >= 0 && read(events, &event, sizeof event) == sizeof event;) {
        for (watch *w = watches; w < watches + n_watches; w++) {
            if (!w->data || w->number < 0 || (w->number != event.wd && !(event.mask & IN_Q_OVERFLOW)))
                continue;
            w->touched |= (event.mask & IN_ATTRIB) != 0;
            if (event.mask & (IN_MODIFY | IN_Q_OVERFLOW))
                w->changed = true;
        }
    }
}

static watch *add_watch(const char *path, const mapping *map, int fd, const struct stat *info) {
    watch *w = watches;
    while (w < watches + n_watches && w->data)
        w++;
    if (w == watches + MAX_WATCHES)
        return NULL;
    if (events < 0)
        events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    read_events(); /* those from before are for the watches from before */
    start_handling();
    w->fd = fd;
    w->number = inotify_add_watch(events, path, IN_MODIFY | IN_ATTRIB);
    w->stamp = map->stamp;
    w->links = info->st_nlink;
    w->touched = w->read_directly = false;
    w->changed = info->st_ino != map->stamp.inode;
    w->size = map->size;
    w->data = map->data;
    n_watches = MAX(n_watches, (int)(w - watches) + 1);
    return w;
}

wyrm_status watch_start(const char *path, const mapping *map, watch **w, wyrm_error *err) {
    *w = NULL;
    if (!map->data)
        return WYRM_OK;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    wyrm_status status = fd >= 0 && fstat(fd, &info) == 0 ? WYRM_OK : file_fail(err, "open", path);
    pthread_mutex_lock(&lock);
    if (status == WYRM_OK && !(*w = add_watch(path, map, fd, &info)))
        status = FAIL(err, WYRM_ERR_IO, "%d model files are open already; close some", MAX_WATCHES);
    pthread_mutex_unlock(&lock);
    if (status != WYRM_OK && fd >= 0)
        close(fd);
    return status;
}

void watch_stop(watch *w) {
    if (!w)
        return;
    pthread_mutex_lock(&lock);
    w->data = NULL;
    close(w->fd);
    bool is_shared = false; /* inotify has one number for one file */
    for (const watch *other = watches; other < watches + n_watches; other++)
        is_shared |= other->data && other->number == w->number;
    if (w->number >= 0 && !is_shared)
        inotify_rm_watch(events, w->number);
    while (n_watches > 0 && !watches[n_watches - 1].data)
        n_watches--;
    if (n_watches == 0)
        stop_handling();
    pthread_mutex_unlock(&lock);
}

/* A write moves the dates before its first byte, but has its event only after its last. */
static void judge(watch *w, const struct stat *info) {
    const file_stamp now = file_stamp_of(info);
    if (now.modified == w->stamp.modified && now.changed == w->stamp.changed &&
        (size_t)info->st_size == w->size)
        return;
    const bool is_explained =
        now.modified != w->stamp.modified ? w->touched : w->number >= 0 || info->st_nlink != w->links;
    if (!is_explained || (size_t)info->st_size != w->size)
        w->changed = true;
    w->stamp = now;
    w->links = info->st_nlink;
    w->touched = false;
}

bool watch_saw_change(watch *w) {
    if (!w)
        return false;
    struct stat info;
    pthread_mutex_lock(&lock);
    const bool has_dates = fstat(w->fd, &info) == 0;
    if (!has_dates && errno == ESTALE)
        w->changed = true;
    read_events();
    if (has_dates)
        judge(w, &info);
    pthread_mutex_unlock(&lock);
    return w->changed;
}

size_t watch_buffer_bytes(size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return ROUND_UP(size, page) + page;
}

/* A file system that has no direct reads, such as Android's shared storage, is at least not read ahead. */
static int direct_descriptor(watch *w) {
    pthread_mutex_lock(&lock);
    if (!w->read_directly && fcntl(w->fd, F_SETFL, O_DIRECT) != 0)
        posix_fadvise(w->fd, 0, 0, POSIX_FADV_RANDOM);
    w->read_directly = true;
    pthread_mutex_unlock(&lock);
    return w->fd;
}

wyrm_status watch_read(const uint8_t *data, size_t size, uint8_t *buffer, const uint8_t **copy,
                       wyrm_error *err) {
    watch *w = watch_at(data);
    const int fd = direct_descriptor(w);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), offset = (size_t)(data - w->data);
    const size_t lead = offset % page, whole = ROUND_UP(lead + size, page);
    for (size_t done = 0; done < lead + size;) {
        const ssize_t got = pread(fd, buffer + done, whole - done, (off_t)(offset - lead + done));
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return FAIL(err, WYRM_ERR_IO,
                        "cannot read the model's weights from storage: %s; check the storage and the file, "
                        "and start again",
                        got ? strerror(errno) : "the file ends early");
        done += (size_t)got;
    }
    *copy = buffer + lead;
    return WYRM_OK;
}
