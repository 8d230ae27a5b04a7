/* One thread makes every call. A call cannot be interrupted, so that is the only way to outlive a hang; and
 * the same thread gives back the DSP's power votes when no call has come for a while. */
#include "backend/hexagon/host/session.h"

#include "backend/hexagon/host/fastrpc.h"
#include "base/thread.h"
#include "base/util.h"
#include "platform/child.h"

#include <stdlib.h>
#include <string.h>

enum { COMPUTE_DOMAIN = 3, SYSTEM_HEAP = 25, CACHED = 1, MAP_DELAYED = 3, OLDEST_ARCHITECTURE = 0x73 };
enum {
    SESSION_THREADS = 1,
    SESSION_UNSIGNED = 2,
    SESSION_KILL = 6,
    HANDLE_LATENCY = 1,
    QUERY_CAPABILITY = 2
};
enum { ARCHITECTURE_ATTRIBUTE = 6, DSP_STACK_BYTES = 65536 };
enum { NO_JOB = -1, JOB_OPEN, JOB_CLOSE }; /* the other jobs are methods */
enum { IDLE_SECONDS = 1, PATIENCE = 4 };

static struct {
    pthread_mutex_t turn; /* held for the whole of an open, a close or a call */
    int users;
    wyrm_error broken;
    bool hung; /* even killing the DSP did not free the thread: it is lost, and with it the NPU, until the
                  process ends */

    pthread_mutex_t lock; /* for handing over a job */
    pthread_cond_t changed;
    pthread_t thread;
    int job;
    dsp_request request;
    dsp_reply reply;
    wyrm_error outcome;

    fastrpc rpc;
    uint64_t handle;
    uint32_t architecture;
} session = {.turn = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static wyrm_status connect_to_dsp(wyrm_error *err) {
    const fastrpc *rpc = &session.rpc;
    uint32_t query[] = {COMPUTE_DOMAIN, ARCHITECTURE_ATTRIBUTE, 0};
    const bool known = rpc->control && rpc->control(QUERY_CAPABILITY, query, sizeof query) == 0 && query[2];
    session.architecture = known ? query[2] & 0xFF : OLDEST_ARCHITECTURE;
    if (session.architecture < OLDEST_ARCHITECTURE)
        return FAIL(err, WYRM_ERR_DEVICE, "this NPU is a Hexagon v%x, and wyrm needs v73 or later",
                    session.architecture);
    uint32_t unsigned_code[] = {COMPUTE_DOMAIN, 1};
    int code = rpc->session_control(SESSION_UNSIGNED, unsigned_code, sizeof unsigned_code);
    if (code != 0)
        return fastrpc_fail(err, "remote_session_control, asking to run unsigned code,", code);
    int32_t threads[] = {COMPUTE_DOMAIN, -1, DSP_STACK_BYTES};
    rpc->session_control(SESSION_THREADS, threads, sizeof threads);
    code = rpc->open(DSP_LIBRARY_URI, &session.handle);
    return code == 0 ? WYRM_OK : fastrpc_fail(err, "remote_handle64_open", code);
}

/* Keeping the CPU out of deep sleep makes a call several times quicker. */
static void vote_latency(bool low) {
    uint32_t vote[] = {low, 100};
    if (session.rpc.handle_control)
        session.rpc.handle_control(session.handle, HANDLE_LATENCY, vote, sizeof vote);
}

static wyrm_status invoke(int method, dsp_request request, dsp_reply *reply, wyrm_error *err) {
    remote_arg args[] = {{&request, sizeof request}, {reply, sizeof *reply}};
    const int code = session.rpc.invoke(session.handle, (uint32_t)method << 24 | ONE_IN_ONE_OUT, args);
    return code == 0 ? WYRM_OK : fastrpc_fail(err, "remote_handle64_invoke", code);
}

/* Returns NO_JOB if none comes for a while and the DSP is `awake`. */
static int await_job(bool awake) {
    const double deadline = clock_seconds() + IDLE_SECONDS;
    pthread_mutex_lock(&session.lock);
    for (bool waiting = true; waiting && session.job == NO_JOB;) {
        if (awake)
            waiting = condition_wait_until(&session.changed, &session.lock, deadline);
        else
            pthread_cond_wait(&session.changed, &session.lock);
    }
    const int job = session.job;
    pthread_mutex_unlock(&session.lock);
    return job;
}

static void *serve(void *unused) {
    for (bool awake = false, open = true; open;) {
        const int job = await_job(awake);
        const bool computes = job == METHOD_RUN || job == METHOD_MIRROR;
        if (computes ? !awake : job == NO_JOB)
            vote_latency(awake = computes);
        wyrm_error outcome = {0};
        if (job == NO_JOB) {
            invoke(METHOD_REST, (dsp_request){0}, &(dsp_reply){0}, NULL);
            continue;
        }
        if (job == JOB_OPEN)
            open = connect_to_dsp(&outcome) == WYRM_OK;
        else if (job == JOB_CLOSE)
            open = (session.rpc.close(session.handle), false);
        else
            invoke(job, session.request, &session.reply, &outcome);
        pthread_mutex_lock(&session.lock);
        session.outcome = outcome;
        session.job = NO_JOB;
        pthread_cond_broadcast(&session.changed);
        pthread_mutex_unlock(&session.lock);
    }
    return unused;
}

/* With the lock held. The limit is waited out in parts, so that time in which this process was frozen counts
 * for little. */
static bool job_ends(int parts, const volatile uint32_t *heartbeat) {
    for (int silences = 0; session.job != NO_JOB && silences < parts;) {
        const uint32_t before = heartbeat ? *heartbeat : 0;
        if (!condition_wait_until(&session.changed, &session.lock, clock_seconds() + child_driver_seconds()))
            silences = heartbeat && *heartbeat != before ? 0 : silences + 1;
    }
    return session.job == NO_JOB;
}

static void *kill_dsp(void *unused) {
    uint32_t domain = COMPUTE_DOMAIN;
    session.rpc.session_control(SESSION_KILL, &domain, sizeof domain);
    return unused;
}

/* Killing the DSP's process makes the stuck call return, so that the session can be closed: until then the
 * kernel keeps every buffer, whose memory another device may need. That call may hang in its turn. */
static void end_hang(int parts) {
    pthread_t killer;
    const bool killing = thread_start(&killer, kill_dsp, NULL, NULL) == WYRM_OK;
    if (killing)
        pthread_detach(killer);
    session.hung = !killing || !job_ends(1, NULL);
    error_set(&session.broken, WYRM_ERR_DEVICE, "the DSP hung (no progress in %g s)",
              parts * child_driver_seconds());
}

static wyrm_status run_job(int job, const volatile uint32_t *heartbeat, wyrm_error *err) {
    const int parts = job == JOB_CLOSE ? 1 : PATIENCE;
    pthread_mutex_lock(&session.lock);
    session.job = job;
    pthread_cond_broadcast(&session.changed);
    if (job_ends(parts, heartbeat))
        session.broken = session.outcome;
    else
        end_hang(parts);
    pthread_mutex_unlock(&session.lock);
    return session.broken.status == WYRM_OK ? WYRM_OK
                                            : FAIL(err, WYRM_ERR_DEVICE, "%s", session.broken.message);
}

static void end_thread(void) {
    if (session.hung) {
        pthread_detach(session.thread);
        return;
    }
    pthread_join(session.thread, NULL);
    pthread_cond_destroy(&session.changed);
    session.broken = (wyrm_error){0};
}

static wyrm_status start(wyrm_error *err) {
    if (session.broken.status != WYRM_OK)
        return FAIL(err, WYRM_ERR_DEVICE, "%s", session.broken.message);
    if (session.users > 0)
        return WYRM_OK;
    TRY(fastrpc_load(&session.rpc, err));
    session.job = NO_JOB;
    condition_init(&session.changed);
    TRY(thread_start(&session.thread, serve, NULL, err));
    const wyrm_status status = run_job(JOB_OPEN, NULL, err);
    /* It may have succeeded after all, when it had been given up. */
    if (status != WYRM_OK && !session.hung && session.outcome.status == WYRM_OK)
        run_job(JOB_CLOSE, NULL, NULL);
    if (status != WYRM_OK)
        end_thread();
    return status;
}

wyrm_status npu_session_open(uint32_t *architecture, wyrm_error *err) {
    pthread_mutex_lock(&session.turn);
    const wyrm_status status = start(err);
    session.users += status == WYRM_OK;
    *architecture = session.architecture;
    pthread_mutex_unlock(&session.turn);
    return status;
}

void npu_session_close(void) {
    pthread_mutex_lock(&session.turn);
    if (--session.users == 0) {
        if (!session.hung)
            run_job(JOB_CLOSE, NULL, NULL);
        end_thread();
    }
    pthread_mutex_unlock(&session.turn);
}

uint32_t npu_session_window(void) {
    const char *text = getenv("WYRM_NPU_WINDOW");
    const double asked = text ? strtod(text, NULL) : 0, most = session.architecture >= 0x75 ? 3200 : 3000;
    return (uint32_t)(MIB * (asked > 0 ? MIN(asked, most) : most));
}

wyrm_status reply_fail(const dsp_reply *reply, wyrm_error *why) {
    const int most = (int)sizeof reply->reason;
    if (reply->code)
        return FAIL(why, WYRM_ERR_DEVICE, "%.*s (0x%x)", most, reply->reason, (unsigned)reply->code);
    return FAIL(why, WYRM_ERR_DEVICE, "%.*s", most, reply->reason);
}

wyrm_status npu_session_call(int method, dsp_request request, const volatile uint32_t *heartbeat,
                             dsp_reply *reply, wyrm_error *err) {
    pthread_mutex_lock(&session.turn);
    request.architecture = session.architecture;
    request.window = npu_session_window();
    wyrm_status status;
    if (session.broken.status == WYRM_OK) {
        session.request = request;
        status = run_job(method, heartbeat, err);
    } else {
        status = FAIL(err, WYRM_ERR_DEVICE, "%s", session.broken.message);
    }
    *reply = status == WYRM_OK ? session.reply : (dsp_reply){0};
    pthread_mutex_unlock(&session.turn);
    return reply->failed ? reply_fail(reply, err) : status;
}

wyrm_status shared_alloc(size_t bytes, shared_buffer *buffer, wyrm_error *err) {
    const fastrpc *rpc = &session.rpc;
    if (bytes > MAX_BUFFER_BYTES)
        return FAIL(err, WYRM_ERR_MEMORY,
                    "the NPU needs a buffer of %.0f MiB, and takes 1024 at most; lower -c or -ub, or use "
                    "another device",
                    (double)bytes / MIB);
    const size_t size = ROUND_UP(bytes, 4096);
    uint8_t *data =
        rpc->alloc2 ? rpc->alloc2(SYSTEM_HEAP, CACHED, size) : rpc->alloc(SYSTEM_HEAP, CACHED, (int)size);
    if (!data)
        return FAIL(err, WYRM_ERR_MEMORY,
                    "rpcmem_alloc found no %.1f MiB of memory for the NPU; close other programs, or use a "
                    "smaller model",
                    (double)size / MIB);
    const int fd = rpc->to_fd(data);
    const int code = fd < 0 ? fd : rpc->map(COMPUTE_DOMAIN, fd, data, 0, size, MAP_DELAYED);
    if (code != 0) {
        rpc->free(data);
        return fastrpc_fail(err, fd < 0 ? "rpcmem_to_fd" : "fastrpc_mmap", code);
    }
    memset(data, 0, size);
    *buffer = (shared_buffer){data, {fd, (uint32_t)size}};
    return WYRM_OK;
}

void shared_free(shared_buffer *buffer) {
    if (!buffer->data)
        return;
    /* Unmapping waits for the DSP, so it is left out if that has stopped answering. */
    if (npu_session_call(METHOD_UNMAP, (dsp_request){.buffer = buffer->dsp}, NULL, &(dsp_reply){0}, NULL) ==
        WYRM_OK)
        session.rpc.unmap(COMPUTE_DOMAIN, buffer->dsp.fd, buffer->data, buffer->dsp.size);
    session.rpc.free(buffer->data);
    *buffer = (shared_buffer){0};
}
