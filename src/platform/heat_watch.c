/* A thread reads the sensors. Android's own figures come from one helper process, a new start of this
 * program: its system libraries work neither beside a vendor folder on the library path nor in a fork of a
 * process that has used a driver. The helper answers each byte with a heat_status, and ends with its input.
 */
#include "platform/heat_watch.h"

#include "base/file.h"
#include "base/thread.h"
#include "base/util.h"
#include "platform/android.h"
#include "platform/child.h"
#include "platform/restart.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Android refuses headroom to those who ask much more than once a second, and on some phones once in ten. */
#define READING_SECONDS 2.0
#define STRICT_SECONDS 10.5
enum { ANSWER_MILLISECONDS = 2000, HELPER_PATIENCE_SECONDS = 60 };

struct heat_watch {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool wanted, closing;
    heat_reading last;

    pid_t helper; /* -1 if there is none */
    int line;
    bool answer_due;
};

_Noreturn void heat_watch_serve(void) {
    const int line = dup(STDIN_FILENO);
    heat_service service;
    alarm(HELPER_PATIENCE_SECONDS); /* lest it outlive the program inside a call that hangs */
    const bool serves = heat_service_open(&service);
    heat_status status = {HEAT_UNKNOWN, NAN};
    double next_headroom = 0;
    bool strict = false;
    for (char request; alarm(0), serves && file_read_all(line, &request, 1);) {
        alarm(HELPER_PATIENCE_SECONDS);
        status.level = heat_service_level(&service);
        if (clock_seconds() >= next_headroom) {
            const double headroom = heat_service_headroom(&service);
            if (!isnan(headroom) || strict) /* the first refusal only slows the asking */
                status.headroom = headroom;
            strict |= isnan(headroom);
            next_headroom = strict ? clock_seconds() + STRICT_SECONDS : 0;
        }
        if (!file_write_all(line, &status, sizeof status))
            break;
    }
    _exit(0);
}

/* A late answer serves the next reading, so a helper that is slow to start is not given up. */
static heat_status ask_helper(heat_watch *w) {
    const heat_status unknown = {HEAT_UNKNOWN, NAN};
    if (w->helper < 0 || (!w->answer_due && send(w->line, "?", 1, MSG_NOSIGNAL) != 1))
        return unknown;
    w->answer_due = poll(&(struct pollfd){.fd = w->line, .events = POLLIN}, 1, ANSWER_MILLISECONDS) != 1;
    heat_status status;
    return !w->answer_due && recv(w->line, &status, sizeof status, MSG_DONTWAIT) == sizeof status ? status
                                                                                                  : unknown;
}

static heat_reading take_reading(heat_watch *w) {
    heat_reading reading = {.status = ask_helper(w)};
    heat_read_sensors(reading.celsius);
    reading.taken = clock_seconds();
    return reading;
}

static void *watch_heat(void *user) {
    heat_watch *w = user;
    pthread_mutex_lock(&w->lock);
    while (!w->closing) {
        if (!w->wanted) {
            pthread_cond_wait(&w->changed, &w->lock);
            continue;
        }
        pthread_mutex_unlock(&w->lock);
        const heat_reading reading = take_reading(w);
        pthread_mutex_lock(&w->lock);
        w->last = reading;
        w->wanted = false;
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void start_helper(heat_watch *w) {
    int ends[2];
    w->helper = w->line = -1;
    if (!android_present() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    w->helper = restart_beside(HEAT_TASK, ends[1]);
    w->line = ends[0];
    close(ends[1]);
}

static void free_watch(heat_watch *w) {
    if (w->line >= 0)
        close(w->line);
    if (w->helper >= 0)
        child_reap(w->helper);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

wyrm_status heat_watch_open(heat_watch **watch, wyrm_error *err) {
    heat_watch *w = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(err);
    pthread_mutex_init(&w->lock, NULL);
    condition_init(&w->changed);
    start_helper(w);
    w->last = take_reading(w);
    const wyrm_status status = thread_start(&w->thread, watch_heat, w, err);
    if (status == WYRM_OK)
        *watch = w;
    else
        free_watch(w);
    return status;
}

void heat_watch_close(heat_watch *watch) {
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->closing = true;
    pthread_cond_signal(&watch->changed);
    pthread_mutex_unlock(&watch->lock);
    if (watch->line >= 0)
        shutdown(watch->line, SHUT_RDWR);
    pthread_join(watch->thread, NULL);
    free_watch(watch);
}

heat_reading heat_watch_read(heat_watch *watch) {
    pthread_mutex_lock(&watch->lock);
    const heat_reading reading = watch->last;
    if (!watch->wanted && clock_seconds() - reading.taken >= READING_SECONDS) {
        watch->wanted = true;
        pthread_cond_signal(&watch->changed);
    }
    pthread_mutex_unlock(&watch->lock);
    return reading;
}
