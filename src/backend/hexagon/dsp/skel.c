/* The library's one export, and its methods. */
#include "dsp.h"
#include "imports.h"

enum { METHOD_OPEN, METHOD_CLOSE, BAD_PARAMETER = 14 };
enum { CACHE_FLUSH = 0, CACHE_FLUSH_AND_INVALIDATE_ALL = 4, DATA_CACHE = 1 };

typedef union remote_arg {
    struct {
        void *data;
        size_t size;
    };
    uint64_t handle;
} remote_arg;

static void set_reason(dsp_reply *reply, const char *reason, int code) {
    size_t i = 0;
    for (; reason[i] && i + 1 < sizeof reply->reason; i++)
        reply->reason[i] = reason[i];
    reply->reason[i] = '\0';
    reply->code = code;
}

bool reply_fail(dsp_reply *reply, const char *reason, int code) {
    if (!reply->failed)
        set_reason(reply, reason, code);
    reply->failed = true;
    return false;
}

bool reply_refuse(dsp_reply *reply, uint32_t features, const char *reason, int code) {
    if (!features)
        return reply_fail(reply, reason, code);
    if (!reply->failed && !reply->refused)
        set_reason(reply, reason, code);
    reply->refused |= features;
    return false;
}

bool synchronise(dsp_reply *reply) {
    CALL(0, qurt_mem_cache_clean, 0, 0, CACHE_FLUSH_AND_INVALIDATE_ALL, DATA_CACHE);
    return true;
}

static void mirror(uint8_t *memory, const dsp_request *request, const resources *held) {
    const uint32_t half = request->buffer.size / 2;
    const vec *from = (const vec *)memory;
    if (held->vtcm_bytes >= half) {
        uint8_t *end = held->vtcm + held->vtcm_bytes - half;
        vtcm_copy(held, end, memory, half);
        from = (const vec *)end;
    }
    for (uint32_t i = 0; i < half / VECTOR_BYTES; i++)
        ((vec *)(memory + half))[i] = from[i] + Q6_V_vsplat_R(request->value);
}

static void keep_outputs(context *c) {
    const dsp_operand stream = c->program->stream;
    const int32_t *outputs = place(c, c->program->outputs);
    c->n_rows = c->program->n_outputs;
    for (int i = 0; i < c->n_rows; i++) {
        c->rows[i] = c->rows[outputs[i]];
        const uint64_t *from = (const uint64_t *)row_of(c, stream, outputs[i]);
        uint64_t *to = (uint64_t *)row_of(c, stream, i);
        for (int k = 0; to != from && k < stream.stride / 2; k++)
            to[k] = from[k];
    }
}

/* A mark lasts until an output has shown it, since other rows of a result may never reach the logits. */
static void show_spoilt_rows(const context *c) {
    const int32_t *outputs = place(c, c->program->outputs);
    const int n_outputs = c->program->n_outputs;
    int32_t *spoilt = place(c, c->program->spoilt);
    for (int row = 0; row < c->n_rows; row++)
        if (spoilt[c->rows[row].sequence])
            *row_of(c, c->program->result, row) = __builtin_nanf("");
    for (int i = 0; i < n_outputs; i++)
        spoilt[c->rows[n_outputs == c->n_rows ? i : outputs[i]].sequence] = false;
}

static uint32_t microseconds(void) {
    return HAP_perf_get_time_us ? (uint32_t)HAP_perf_get_time_us() : 0;
}

static void run(uint8_t *memory, const dsp_request *request, const resources *held, dsp_reply *reply) {
    dsp_program *program = (dsp_program *)memory;
    context c = {.memory = memory, .program = program, .n_rows = program->n_rows, .held = *held};
    c.rows = place(&c, program->rows);
    dsp_op *ops = place(&c, program->ops);
    const dsp_buffer *buffers = place(&c, program->buffers);
    const bool whole = program->mode != STEP_TAKING_BACK;
    for (int row = 0; whole && program->first_op == 0 && row < c.n_rows; row++)
        if (c.rows[row].position == 0)
            ((int32_t *)place(&c, program->spoilt))[c.rows[row].sequence] = false;
    if (held->features & FEATURE_HMX)
        hmx_start(held);
    for (dsp_op *o = ops + program->first_op; o < ops + program->end_op && c.n_rows > 0; o++) {
        if (!whole && o->kind != DSP_SHORT_CONV && o->kind != DSP_DELTA_NET)
            continue;
        const uint32_t start = microseconds();
        c.op = o;
        if (o->buffer >= 0 &&
            !(c.buffer = window_map(buffers[o->buffer], request->buffer.fd, request->window, reply)))
            return;
        if (o->kind == DSP_KEEP_OUTPUTS)
            keep_outputs(&c);
        else if (held->features & FEATURE_QFLOAT)
            qfloat_run_op(&c);
        else
            integer_run_op(&c);
        o->microseconds = microseconds() - start;
        reply->value++;
        program->heartbeat++;
        qurt_mem_cache_clean((uintptr_t)&program->heartbeat, sizeof program->heartbeat, CACHE_FLUSH,
                             DATA_CACHE);
    }
    program->n_rows = c.n_rows;
    if (whole && program->end_op == program->n_ops)
        show_spoilt_rows(&c);
    if (held->features & FEATURE_HMX && !hmx_is_sound(held))
        reply_fail(reply, "HMX got a known product wrong", 0);
}

static void compute(int method, const dsp_request *request, dsp_reply *reply) {
    uint8_t *memory = window_map(request->buffer, -1, request->window, reply);
    if (!memory || !synchronise(reply))
        return;
    const resources held = resources_begin(request, reply);
    if (workers_start(request->features & FEATURE_THREADS, reply)) {
        if (method == METHOD_RUN)
            run(memory, request, &held, reply);
        else
            mirror(memory, request, &held);
        workers_stop();
    }
    resources_end(held);
    synchronise(reply);
}

__attribute__((visibility("default"))) int wyrm_skel_handle_invoke(uint64_t handle, uint32_t scalars,
                                                                   remote_arg *args) {
    (void)handle;
    const int method = scalars >> 24 & 31;
    if (method == METHOD_OPEN) {
        args[2].handle = 1;
        return 0;
    }
    if (method == METHOD_CLOSE) {
        resources_release();
        window_close();
        return 0;
    }
    if (method > METHOD_REST || (scalars & 0xFFFFFF) != ONE_IN_ONE_OUT ||
        args[0].size != sizeof(dsp_request) || args[1].size != sizeof(dsp_reply))
        return BAD_PARAMETER;
    const dsp_request *request = args[0].data;
    dsp_reply *reply = args[1].data;
    *reply = (dsp_reply){0};
    if (method == METHOD_ECHO && window_possible(reply) && synchronise(reply))
        reply->value = ~request->value;
    else if (method == METHOD_MIRROR || method == METHOD_RUN)
        compute(method, request, reply);
    else if (method == METHOD_UNMAP)
        window_unmap(request->buffer.fd, reply);
    else if (method == METHOD_REST)
        resources_release();
    return 0;
}
