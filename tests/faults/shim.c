#include "faults/shim.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses) */

#define PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

/* The kinds of fault that a call can meet. */
enum {
    ALLOCATES = 1 << FAULT_MEMORY,
    READS = 1 << FAULT_FILE,
    CHANGES = READS | 1 << FAULT_KILL,
    FILLS = CHANGES | 1 << FAULT_FULL,
    MOST_DESCRIPTORS = 64,
};

const char *const fault_names[N_FAULT_KINDS] = {"memory", "file", "thread", "full", "kill", "fork"};

static fault_plan plan;
static const char *witness;
static atomic_bool armed, fired, awaits_a_client;
static atomic_int threads_seen;
static atomic_long calls, blocks, mapped_bytes, threads, objects;
static PER_THREAD int thread_number = -1; /* until a new thread reaches the program's code */
static PER_THREAD int aside; /* in a driver, or in the thread library, which keeps stacks and their records */

void fault_prepare(fault_plan wanted) {
    plan = wanted;
    calls = thread_number = 0;
    threads_seen = 1;
    fired = false;
}

void fault_arm(void) {
    armed = true;
}

void fault_disarm(void) {
    armed = false;
}

bool fault_fired(void) {
    return fired;
}

int fault_threads_seen(void) {
    return threads_seen;
}

void fault_set_aside(bool begins) {
    (void)!dlsym(RTLD_DEFAULT, "free"); /* frees the last failed look-up's message on the side that made it */
    aside += begins ? 1 : -1;
}

void fault_hold(int count) {
    objects += count;
}

__attribute__((constructor)) static void arm_from_environment(void) {
    const char *text = getenv("FAULT_PLAN");
    witness = getenv("FAULT_WITNESS");
    unsetenv("FAULT_PLAN");
    pthread_atfork(NULL, NULL, fault_disarm);
    for (int kind = 0; text && kind < N_FAULT_KINDS; kind++) {
        const size_t length = strlen(fault_names[kind]);
        if (strncmp(text, fault_names[kind], length) != 0)
            continue;
        fault_prepare((fault_plan){kind, ANY_THREAD, strtol(text + length, NULL, 10), strchr(text, '+')});
        awaits_a_client = strstr(text, "serving") != NULL;
        armed = !awaits_a_client;
    }
}

static bool is_due(unsigned kinds) {
    if (!armed || aside || thread_number < 0 || !(kinds >> plan.kind & 1))
        return false;
    if (fired)
        return plan.lasting;
    if ((plan.thread != ANY_THREAD && plan.thread != thread_number) || ++calls != plan.n)
        return false;
    fired = true;
    if (witness)
        mknod(witness, S_IFREG | 0600, 0);
    return true;
}

static bool strike(void) {
    if (plan.kind == FAULT_KILL)
        raise(SIGKILL);
    errno = plan.kind == FAULT_MEMORY ? ENOMEM : plan.kind == FAULT_FULL ? ENOSPC : EIO;
    return true;
}

static bool fails(unsigned kinds) {
    return is_due(kinds) && strike();
}

/* The heap. dlsym allocates, so these are reached by name: the sanitizer's if there is one, else glibc's. */

#define HEAP(name)                         \
    extern __typeof__(name) __libc_##name; \
    extern __attribute__((weak)) __typeof__(name) __interceptor_##name
#define HEAP_CALL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

void *memalign(size_t alignment, size_t size);
HEAP(malloc);
HEAP(calloc);
HEAP(realloc);
HEAP(memalign);
HEAP(free);

static void *counted(void *block) {
    blocks += block && !aside;
    return block;
}

void *malloc(size_t size) {
    return fails(ALLOCATES) ? NULL : counted(HEAP_CALL(malloc)(size));
}

void *calloc(size_t count, size_t size) {
    return fails(ALLOCATES) ? NULL : counted(HEAP_CALL(calloc)(count, size));
}

void *realloc(void *block, size_t size) {
    return !block ? malloc(size) : fails(ALLOCATES) ? NULL : HEAP_CALL(realloc)(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    return fails(ALLOCATES) || !(*block = counted(HEAP_CALL(memalign)(alignment, size))) ? ENOMEM : 0;
}

void free(void *block) {
    blocks -= block && !aside;
    HEAP_CALL(free)(block);
}

/* Declares `next`, the function that would have been called. */
#define FIND_NEXT(name)                                                 \
    extern __attribute__((weak)) __typeof__(name) __interceptor_##name; \
    static __typeof__(name) *_Atomic next;                              \
    if (!next)                                                          \
    next = __interceptor_##name ? __interceptor_##name : (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    FIND_NEXT(mmap);
    if (fails(fd < 0 ? ALLOCATES : ALLOCATES | READS))
        return MAP_FAILED;
    void *region = next(at, size, protection, flags, fd, offset);
    mapped_bytes += region == MAP_FAILED || aside ? 0 : (long)size;
    return region;
}

int munmap(void *region, size_t size) {
    FIND_NEXT(munmap);
    mapped_bytes -= aside ? 0 : (long)size;
    return next(region, size);
}

/* Files */

#define FALLIBLE(kinds, type, failure, name, parameters, arguments) \
    type name parameters {                                          \
        FIND_NEXT(name);                                            \
        return fails(kinds) ? failure : next arguments;             \
    }

FALLIBLE(READS, ssize_t, -1, read, (int fd, void *to, size_t size), (fd, to, size))
FALLIBLE(READS, ssize_t, -1, pread, (int fd, void *to, size_t size, off_t at), (fd, to, size, at))
FALLIBLE(READS, int, -1, stat, (const char *path, struct stat *info), (path, info))
FALLIBLE(READS, int, -1, lstat, (const char *path, struct stat *info), (path, info))
FALLIBLE(READS, int, -1, fstat, (int fd, struct stat *info), (fd, info))
FALLIBLE(READS, int, -1, fstatat, (int in, const char *path, struct stat *info, int flags),
         (in, path, info, flags))
FALLIBLE(READS, int, -1, access, (const char *path, int mode), (path, mode))
FALLIBLE(READS, int, -1, flock, (int fd, int operation), (fd, operation))
FALLIBLE(READS, DIR *, NULL, opendir, (const char *path), (path))
FALLIBLE(READS, DIR *, NULL, fdopendir, (int fd), (fd))
FALLIBLE(READS, struct dirent *, NULL, readdir, (DIR * folder), (folder))
FALLIBLE(CHANGES, int, -1, unlink, (const char *path), (path))
FALLIBLE(CHANGES, int, -1, unlinkat, (int in, const char *path, int flags), (in, path, flags))
FALLIBLE(CHANGES, int, -1, rmdir, (const char *path), (path))
FALLIBLE(CHANGES, int, -1, ftruncate, (int fd, off_t size), (fd, size))
FALLIBLE(CHANGES, int, -1, utimensat, (int in, const char *path, const struct timespec times[2], int flags),
         (in, path, times, flags))
FALLIBLE(FILLS, int, -1, rename, (const char *from, const char *to), (from, to))
FALLIBLE(FILLS, int, -1, mkostemp, (char *pattern, int flags), (pattern, flags))

int statvfs(const char *path, struct statvfs *info) {
    FIND_NEXT(statvfs);
    const char *free_bytes = getenv("FAULT_FREE_BYTES");
    const int result = fails(READS) ? -1 : next(path, info);
    if (result == 0 && free_bytes) {
        info->f_blocks = (10ULL << 30) / info->f_frsize;
        info->f_bavail = strtoull(free_bytes, NULL, 10) / info->f_frsize;
    }
    return result;
}

/* Only a power cut could tell, and waiting for the disk would take most of the tests' time. */
int fsync(int fd) {
    (void)fd;
    return fails(FILLS) ? -1 : 0;
}

int fdatasync(int fd) {
    return fsync(fd);
}

int mkdir(const char *path, mode_t mode) {
    FIND_NEXT(mkdir);
    const bool exists = faccessat(AT_FDCWD, path, F_OK, 0) == 0;
    return !exists && fails(FILLS) ? -1 : next(path, mode);
}

int openat(int in, const char *path, int flags, ...) {
    FIND_NEXT(openat);
    va_list args;
    va_start(args, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return fails(flags & O_CREAT ? FILLS : READS) ? -1 : next(in, path, flags, mode);
}

int open(const char *path, int flags, ...) {
    va_list args;
    va_start(args, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return openat(AT_FDCWD, path, flags, mode);
}

/* A network file system may report a failed write only here. The descriptor is gone either way. */
int close(int fd) {
    FIND_NEXT(close);
    const int result = next(fd);
    return fails(READS) ? -1 : result;
}

static bool is_regular(int fd) {
    struct stat info;
    aside++;
    const bool regular = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    aside--;
    return regular;
}

ssize_t write(int fd, const void *bytes, size_t size) {
    FIND_NEXT(write);
    static PER_THREAD bool cut_short;
    const bool is_first = !fired, is_file = is_regular(fd);
    if (!is_file || !((cut_short && armed) || is_due(FILLS)))
        return next(fd, bytes, size);
    const ssize_t wrote = is_first && size > 1 ? next(fd, bytes, size / 2) : -1;
    strike();
    cut_short = wrote > 0;
    return wrote;
}

/* SQLite writes so. */
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t at) {
    FIND_NEXT(pwrite64);
    const bool is_first = !fired;
    if (!is_due(FILLS))
        return next(fd, bytes, size, at);
    if (is_first)
        (void)!next(fd, bytes, size / 2, at);
    strike();
    return -1;
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags) {
    FIND_NEXT(accept4);
    if (atomic_exchange(&awaits_a_client, false))
        fault_arm();
    return next(fd, address, size, flags);
}

/* Threads */

typedef struct launch {
    void *(*run)(void *);
    void *argument;
    int number; /* -1 for a driver's */
} launch;

static void *run_numbered(void *argument) {
    const launch own = *(launch *)argument;
    HEAP_CALL(free)(argument);
    thread_number = own.number;
    aside = own.number < 0;
    void *result = own.run(own.argument);
    thread_number = -1;
    return result;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    FIND_NEXT(pthread_create);
    launch *own = is_due(1 << FAULT_THREAD) ? NULL : HEAP_CALL(malloc)(sizeof *own);
    if (!own)
        return EAGAIN;
    *own = (launch){run, argument, aside ? -1 : threads_seen++};
    aside++;
    const int code = next(thread, attributes, run_numbered, own);
    aside--;
    threads += code == 0 && !aside;
    return code;
}

int pthread_join(pthread_t thread, void **result) {
    FIND_NEXT(pthread_join);
    aside++;
    const int code = next(thread, result);
    aside--;
    threads -= code == 0 && !aside;
    return code;
}

pid_t fork(void) {
    FIND_NEXT(fork);
    return threads > 0 && fails(1 << FAULT_FORK) ? -1 : next();
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses) */

holdings holdings_now(void) {
    holdings now = {__interceptor_malloc ? 0 : blocks, mapped_bytes, threads, 0, objects};
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        now.descriptors += fcntl(fd, F_GETFD) >= 0;
    return now;
}
