/* OpenCL has no wait with a time limit, and a thread cannot be taken out of a driver. So the calls that block
 * run on a thread of their own, which is abandoned if one never returns. */
#include "backend/opencl/device.h"

#include "base/thread.h"
#include "base/util.h"
#include "platform/child.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Waking a thread takes tens of microseconds, which only a wait this short would notice. */
#define SPIN_SECONDS 0.004
/* Multiply-adds a second that any GPU exceeds. */
#define SLOWEST_WORK 2e10
/* The first two are multiples of a first contact's limit. A program compiles in seconds, even on a small
 * core. */
enum { WAIT_PATIENCE = 4, COMPILE_PATIENCE = 20, BEYOND_LONGEST = 10 };

/* In seconds. */
typedef struct time_limit {
    double usual, chosen; /* the user's is 0 if there is none */
    double longest;       /* that a call has taken */
} time_limit;

typedef struct gpu_waiter {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t asked, answered;
    atomic_bool busy;
    bool closing;
    gpu_call call;
    double last; /* seconds that the last call took */
    time_limit waiting, compiling;
} gpu_waiter;

static void perform(const gpu_device *dev, gpu_call *c) {
    const cl_icd_dispatch *cl = &dev->cl;
    switch (c->kind) {
    case CALL_FINISH:
        c->code = cl->clFinish(dev->queue);
        break;
    case CALL_READ:
        c->code = cl->clEnqueueReadBuffer(dev->queue, c->buffer, CL_TRUE, c->offset, c->bytes, c->data, 0,
                                          NULL, NULL);
        break;
    case CALL_WRITE:
        c->code = cl->clEnqueueWriteBuffer(dev->queue, c->buffer, CL_TRUE, c->offset, c->bytes, c->data, 0,
                                           NULL, NULL);
        break;
    case CALL_MAP:
        c->data = cl->clEnqueueMapBuffer(dev->queue, c->buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                         c->offset, c->bytes, 0, NULL, NULL, &c->code);
        break;
    case CALL_COMPILE:
        c->compile(dev, c->data);
        break;
    }
}

static void *serve(void *user) {
    const gpu_device *dev = user;
    gpu_waiter *w = dev->waiter;
    for (;;) {
        pthread_mutex_lock(&w->lock);
        while (!w->busy && !w->closing)
            pthread_cond_wait(&w->asked, &w->lock);
        const bool closing = w->closing;
        pthread_mutex_unlock(&w->lock);
        if (closing)
            return NULL;
        perform(dev, &w->call);
        pthread_mutex_lock(&w->lock);
        w->busy = false;
        pthread_mutex_unlock(&w->lock);
        pthread_cond_signal(&w->answered);
    }
}

static void free_waiter(gpu_device *dev) {
    pthread_cond_destroy(&dev->waiter->asked);
    pthread_cond_destroy(&dev->waiter->answered);
    pthread_mutex_destroy(&dev->waiter->lock);
    free(dev->waiter);
    dev->waiter = NULL;
}

static time_limit time_limit_of(const char *variable, int patience) {
    const char *chosen = getenv(variable);
    return (time_limit){patience * child_driver_seconds(), chosen ? strtod(chosen, NULL) : 0, 0};
}

wyrm_status gpu_waiter_open(gpu_device *dev, wyrm_error *err) {
    gpu_waiter *w = dev->waiter = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(err);
    w->waiting = time_limit_of(WAIT_LIMIT_VARIABLE, WAIT_PATIENCE);
    w->compiling = time_limit_of(COMPILE_LIMIT_VARIABLE, COMPILE_PATIENCE);
    pthread_mutex_init(&w->lock, NULL);
    condition_init(&w->asked);
    condition_init(&w->answered);
    const wyrm_status status = thread_start_roomy(&w->thread, serve, dev, err);
    if (status != WYRM_OK)
        free_waiter(dev);
    return status;
}

void gpu_waiter_close(gpu_device *dev) {
    gpu_waiter *w = dev->waiter;
    if (!w)
        return;
    if (dev->hung) {
        pthread_detach(w->thread);
        return;
    }
    pthread_mutex_lock(&w->lock);
    w->closing = true;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->asked);
    pthread_join(w->thread, NULL);
    free_waiter(dev);
}

/* Counts slices, since the clock runs on while the process is stopped or frozen. */
static bool await_answer(gpu_waiter *w, double limit) {
    enum { SLICES = 16 };
    pthread_mutex_lock(&w->lock);
    for (int slice = 0; w->busy && slice < SLICES;)
        slice += !condition_wait_until(&w->answered, &w->lock, clock_seconds() + MIN(limit, 1e6) / SLICES);
    const bool answered = !w->busy;
    pthread_mutex_unlock(&w->lock);
    return answered;
}

cl_int gpu_call_run(gpu_device *dev, gpu_call *call) {
    gpu_waiter *w = dev->waiter;
    if (dev->hung)
        return CL_DEVICE_NOT_AVAILABLE;
    if (!w) {
        perform(dev, call);
        return call->code;
    }
    const double start = clock_seconds();
    pthread_mutex_lock(&w->lock);
    w->call = *call;
    w->busy = true;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->asked);
    while (w->busy && w->last < SPIN_SECONDS && clock_seconds() < start + SPIN_SECONDS)
        sched_yield();
    time_limit *t = call->kind == CALL_COMPILE ? &w->compiling : &w->waiting;
    const double limit =
        t->chosen > 0 ? t->chosen : MAX(t->usual + call->work / SLOWEST_WORK, BEYOND_LONGEST * t->longest);
    if (w->busy && !await_answer(w, limit)) {
        dev->hung = true;
        dev->hung_compiling = call->kind == CALL_COMPILE;
        dev->hung_seconds = limit;
        return CL_DEVICE_NOT_AVAILABLE;
    }
    w->last = clock_seconds() - start;
    t->longest = MAX(t->longest, MIN(w->last, limit));
    *call = w->call;
    return call->code;
}

cl_int gpu_finish(gpu_device *dev) {
    return gpu_call_run(dev, &(gpu_call){.kind = CALL_FINISH});
}
