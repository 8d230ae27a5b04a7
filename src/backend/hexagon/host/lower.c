/* Lowering runs twice: to measure the buffers, and then to fill them. */
#include "backend/hexagon/host/gates.h"
#include "backend/hexagon/host/pack.h"
#include "backend/hexagon/host/program.h"
#include "base/util.h"

enum { PACKING_THREADS = 4 };

_Static_assert((int)DSP_PAGE_TOKENS == (int)PAGE_TOKENS && sizeof(dsp_row) == sizeof(step_row),
               "steps are copied as they are");
_Static_assert((int)DSP_EXPERTS_MOST == (int)MAX_EXPERTS && (int)DSP_EXPERT_GROUPS == (int)MAX_EXPERT_GROUPS,
               "the DSP has room for any model's");

typedef struct lowering {
    npu_program *p;
    uint8_t *main; /* NULL while measuring */
    size_t size;
    thread_pool *pool;
    int weights; /* the segment being filled, or -1 */
    uint32_t shared_bytes, private_bytes;
    uint32_t expert_scratch; /* the place of what every layer's experts use in turn */
    wyrm_error refusal;
} lowering;

static uint32_t take(lowering *l, size_t bytes) {
    const size_t at = l->size;
    l->size += ROUND_UP(bytes, VECTOR_BYTES);
    return (uint32_t)at;
}

static uint32_t add_floats(lowering *l, const float *values, int count) {
    const uint32_t at = values ? take(l, sizeof(float) * (size_t)fours_up(count)) : 0;
    if (values && l->main)
        memcpy(l->main + at, values, sizeof(float) * (size_t)count);
    return at;
}

static dsp_operand operand_of(const lowering *l, operand x) {
    return (dsp_operand){l->p->buffers[x.buffer] + (uint32_t)x.offset * sizeof(float),
                         l->p->plan->strides[x.buffer], x.width};
}

/* Returns `current` if that has room, or else a new segment. Each holds `copies` times its bytes. */
static int segment_for(npu_program *p, int current, size_t bytes, size_t copies) {
    if (current >= 0 &&
        (p->segments[current].bytes + bytes) * copies <= npu_session_window() / SEGMENTS_IN_WINDOW)
        return current;
    p->segments[p->n_segments].bytes = 0;
    return p->n_segments++;
}

static int cache_type(const tensor_type *type) {
    return type->id == TYPE_F16 ? CACHE_F16 : type->id == TYPE_Q8_0 ? CACHE_Q8_0 : CACHE_Q4_0;
}

static void place_caches(npu_program *p) {
    int current[N_POOLS] = {-1, -1};
    for (int i = 0; i < p->plan->n_caches; i++) {
        const kv_cache *cache = &p->plan->caches[i];
        const size_t values = PAGE_TOKENS * (size_t)lanes_up(cache->head_size);
        dsp_cache d = {.pool = cache->pool,
                       .key_type = cache_type(cache->key_type),
                       .value_type = cache_type(cache->value_type),
                       .key_bytes = (int32_t)type_bytes(cache->key_type, values),
                       .value_bytes = (int32_t)type_bytes(cache->value_type, values)};
        const size_t bytes = (size_t)cache->kv_heads * (size_t)(d.key_bytes + d.value_bytes);
        /* Caches are seldom full, so their segments may grow to twice the usual size. */
        const size_t pages = DIV_UP((size_t)p->limits.pages_per_sequence * (size_t)p->limits.sequences, 2);
        const int index = current[cache->pool] = segment_for(p, current[cache->pool], bytes, pages);
        segment *s = &p->segments[index];
        d.at = (uint32_t)s->bytes;
        *s = (segment){.bytes = s->bytes + bytes, .holds_pages = true, .pool = cache->pool};
        p->caches[i] = (struct cache_place){index, d};
    }
    for (struct cache_place *c = p->caches; c < p->caches + p->plan->n_caches; c++)
        c->dsp.page_stride = (uint32_t)p->segments[c->segment].bytes;
}

size_t npu_packed_bytes(const op *o) {
    size_t bytes = 0;
    for (int i = 0; i < op_matrix_count(o); i++)
        bytes += pack_bytes(op_matrix(o, i));
    return bytes;
}

/* `shift` is added to the part's place. */
static void pack(lowering *l, const op *o, const matrix *m, const dsp_matrix *part, size_t shift) {
    if (l->main && !pack_matrix(l->pool, m, part, l->p->segments[l->weights].memory.data + shift))
        error_set(&l->refusal, WYRM_ERR_FORMAT,
                  "a weight of the op '%s' is not finite, so the model is damaged; download it again",
                  o->name);
}

static void add_part(lowering *l, const op *o, dsp_matmul *d, const matrix *m, const float *bias,
                     operand out) {
    segment *s = &l->p->segments[l->weights];
    dsp_matrix *part = &d->parts[d->n_parts];
    d->outs[d->n_parts++] = operand_of(l, out);
    *part = pack_describe(m);
    part->at = (uint32_t)s->bytes;
    if (o->kind == OP_GLU && o->glu.up.data) {
        const int32_t gate_bytes = pack_describe(&o->glu.gate).panel_stride;
        part->at = part == d->parts ? part->at : d->parts[0].at + (uint32_t)gate_bytes;
        part->panel_stride = gate_bytes + pack_describe(&o->glu.up).panel_stride;
    }
    s->bytes += pack_bytes(m);
    part->bias = add_floats(l, bias, m->rows);
    part->table = m->type->levels ? take(l, VECTOR_BYTES) : 0;
    if (l->main && part->table)
        pack_table(m->type, (uint16_t *)(l->main + part->table));
    pack(l, o, m, part, 0);
}

static dsp_op lacking(lowering *l, const char *what, const op *o) {
    error_set(&l->refusal, WYRM_ERR_UNSUPPORTED,
              "the NPU lacks %s '%s', which this model needs; use --device cpu or gpu", what, o->name);
    return (dsp_op){0};
}

static dsp_gate add_gate(lowering *l, activation kind) {
    const uint32_t at = take(l, 2 * (size_t)VECTOR_BYTES);
    return (dsp_gate){at, gate_tabulate(kind, l->main ? (uint16_t *)(l->main + at) : NULL)};
}

static dsp_gate add_activation(lowering *l, const op *o, activation kind) {
    const dsp_gate gate = add_gate(l, kind);
    if (gate.segment_bits < 0)
        lacking(l, "the activation of", o);
    return gate;
}

/* Into the segment being filled, which has room. */
static dsp_op lower_product(lowering *l, const op *o) {
    const normed_input *in = o->kind == OP_GLU ? &o->glu.in : &o->matmul.in;
    l->private_bytes = MAX(l->private_bytes, row_private_bytes(in->x.width));
    l->shared_bytes = MAX(l->shared_bytes, matmul_shared_bytes(in->x.width));
    dsp_matmul d = {.in = operand_of(l, in->x), .norm = add_floats(l, in->norm, in->x.width), .eps = in->eps};
    if (o->kind == OP_GLU) {
        add_part(l, o, &d, &o->glu.gate, o->glu.gate_bias, o->glu.out);
        if (o->glu.up.data)
            add_part(l, o, &d, &o->glu.up, o->glu.up_bias, o->glu.out);
        d.factor = operand_of(l, o->glu.factor);
        d.gate = add_activation(l, o, o->glu.activation);
    } else {
        for (const struct matmul_part *part = o->matmul.parts; d.n_parts < o->matmul.n_parts; part++)
            add_part(l, o, &d, &part->weight, part->bias, part->out);
        d.accumulate = o->matmul.accumulate;
        d.softcap = o->matmul.softcap;
    }
    return (dsp_op){.kind = o->kind == OP_GLU ? DSP_GLU : DSP_MATMUL, .buffer = l->weights, .matmul = d};
}

/* Places in the experts' scratch. All but the last have something for every choice of every row. */
typedef struct expert_scratch {
    size_t chosen, shares, owners, hidden, results, gathered, end;
} expert_scratch;

/* In floats: a vector, and the halves in whole fours of vectors. */
static int gathered_stride(const op_experts *o) {
    return LANES + fours_up(DIV_UP(o->in.x.width, 2));
}

static expert_scratch lay_out_experts(const op_experts *o, int rows, size_t at) {
    const size_t words = sizeof(int32_t) * ROUND_UP((size_t)rows * (size_t)o->n_used, LANES);
    expert_scratch s = {
        .chosen = at, .shares = at + words, .owners = at + 2 * words, .hidden = at + 3 * words};
    s.results = s.hidden + words * (size_t)lanes_up(o->gate->rows);
    s.gathered = s.results + words * (size_t)fours_up(o->out.width);
    s.end = s.gathered + sizeof(float) * (size_t)rows * (size_t)gathered_stride(o);
    return s;
}

static size_t expert_scratch_bytes(const plan *p, const program_limits *limits) {
    size_t bytes = 0;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++)
        if (o->kind == OP_EXPERTS)
            bytes = MAX(bytes, lay_out_experts(&o->experts, limits->rows, 0).end);
    return bytes;
}

size_t npu_extra_scratch(const device *dev, const plan *p, const program_limits *limits) {
    (void)dev;
    size_t earlier_floats = 0;
    for (int i = 0; i < p->n_states; i++)
        earlier_floats += p->states[i].floats * (size_t)limits->sequences;
    return expert_scratch_bytes(p, limits) + sizeof(float) * earlier_floats;
}

/* The first expert is lowered as a dense feed-forward, and each of the others follows it in the same form. */
static void lower_expert_products(lowering *l, const op *o, expert_scratch scratch, dsp_experts *d) {
    const op_experts *e = &o->experts;
    const op gated = {OP_GLU, o->name, .glu = {e->in, *e->gate, *e->up, .activation = e->activation}};
    const op down = {OP_MATMUL, o->name,
                     .matmul = {.in.x.width = e->gate->rows, .n_parts = 1, .parts = {{.weight = *e->down}}}};
    segment *s = &l->p->segments[l->weights];
    const size_t start = s->bytes;
    dsp_op products[2];
    products[0] = lower_product(l, &gated);
    products[1] = lower_product(l, &down);
    dsp_matmul *first = &products[0].matmul, *second = &products[1].matmul;
    first->gathered = (dsp_operand){(uint32_t)scratch.gathered, gathered_stride(e), e->in.x.width};
    first->outs[0] = second->in =
        (dsp_operand){(uint32_t)scratch.hidden, lanes_up(e->gate->rows), e->gate->rows};
    second->outs[0] = (dsp_operand){(uint32_t)scratch.results, fours_up(e->out.width), e->out.width};
    d->products = take(l, sizeof products);
    if (l->main)
        memcpy(l->main + d->products, products, sizeof products);
    d->expert_bytes = (uint32_t)(s->bytes - start);
    for (int i = 1; i < e->n_experts; i++, s->bytes += d->expert_bytes) {
        pack(l, o, &e->gate[i], &first->parts[0], s->bytes - start);
        pack(l, o, &e->up[i], &first->parts[1], s->bytes - start);
        pack(l, o, &e->down[i], &second->parts[0], s->bytes - start);
    }
}

static dsp_op lower_experts(lowering *l, const op *o) {
    const op_experts *e = &o->experts;
    l->private_bytes = MAX(l->private_bytes, row_private_bytes(MAX(e->n_experts, e->out.width)));
    const expert_scratch scratch = lay_out_experts(e, l->p->limits.rows, l->expert_scratch);
    dsp_experts d = {
        .router = operand_of(l, e->router),
        .out = operand_of(l, e->out),
        .chosen = (uint32_t)scratch.chosen,
        .shares = (uint32_t)scratch.shares,
        .owners = (uint32_t)scratch.owners,
        .n_experts = e->n_experts,
        .n_used = e->n_used,
        .sigmoid = e->routing.sigmoid,
        .unnormalised = e->routing.sigmoid && e->routing.unnormalised,
        .groups = e->routing.groups,
        .groups_used = e->routing.groups_used,
        .accumulate = e->accumulate,
        .least_sum = LEAST_SHARES,
    };
    d.bias = add_floats(l, e->routing.bias, e->n_experts);
    d.scales = add_floats(l, e->scales, e->n_experts);
    lower_expert_products(l, o, scratch, &d);
    return (dsp_op){.kind = DSP_EXPERTS, .buffer = l->weights, .experts = d};
}

static dsp_op lower_norm(lowering *l, const op_norm *o) {
    if (o->centred)
        l->private_bytes = MAX(l->private_bytes, row_private_bytes(o->group));
    dsp_norm d = {.in = operand_of(l, o->in),
                  .out = operand_of(l, o->out),
                  .group = o->group,
                  .accumulate = o->accumulate,
                  .centred = o->centred,
                  .eps = o->eps,
                  .scale = o->scale};
    d.weight = add_floats(l, o->weight, o->group);
    d.bias = add_floats(l, o->bias, o->group);
    return (dsp_op){.kind = DSP_NORM, .buffer = -1, .norm = d};
}

static dsp_op lower_clamp(lowering *l, const op *o) {
    const op_clamp *c = &o->clamp;
    dsp_clamp d = {operand_of(l, c->in), operand_of(l, c->out), operand_of(l, c->factor),
                   .low = c->bounds.low, .high = c->bounds.high};
    if (c->factor.width)
        d.gate = add_activation(l, o, c->activation);
    return (dsp_op){.kind = DSP_CLAMP, .buffer = -1, .clamp = d};
}

static dsp_op lower_grid_conv(lowering *l, const op_grid_conv *o) {
    const dsp_grid_conv d = {operand_of(l, o->in), operand_of(l, o->neighbours), operand_of(l, o->out),
                             add_floats(l, o->taps, GRID_TAPS * o->out.width)};
    take(l, sizeof(float) * FOUR_LANES);
    return (dsp_op){.kind = DSP_GRID_CONV, .buffer = -1, .grid_conv = d};
}

static dsp_op lower_gate(const lowering *l, const op_gate *o) {
    const dsp_gate_runs d = {operand_of(l, o->in), operand_of(l, o->gates), operand_of(l, o->out),
                             o->in.width / o->gates.width, o->out.width / o->gates.width};
    return (dsp_op){.kind = DSP_GATE_RUNS, .buffer = -1, .gate_runs = d};
}

static dsp_op lower_attention(lowering *l, const op_attention *o) {
    const int group = o->heads / o->kv_heads;
    l->private_bytes = MAX(l->private_bytes, attention_private_bytes(o->head_size, group));
    l->shared_bytes = MAX(l->shared_bytes, attention_shared_bytes(o->head_size, group));
    const struct cache_place *cache = &l->p->caches[o->cache];
    dsp_attention d = {
        .q = operand_of(l, o->q),
        .k = operand_of(l, o->k),
        .v = operand_of(l, o->v),
        .out = operand_of(l, o->out),
        .rope = operand_of(l, o->rope),
        .q_rope = operand_of(l, o->q_rope),
        .cache = cache->dsp,
        .heads = o->heads,
        .kv_heads = o->kv_heads,
        .head_size = o->head_size,
        .window = o->window,
        .adjacent = o->pairing == ROPE_ADJACENT,
        .v_norm = o->v_norm,
        .gated = o->gated,
        .sees_ahead = o->sees_ahead,
        .eps = o->eps,
        .scale = o->scale,
    };
    d.sigmoid = add_gate(l, ACTIVATION_SILU);
    d.q_norm = add_floats(l, o->q_norm, o->head_size);
    d.k_norm = add_floats(l, o->k_norm, o->head_size);
    return (dsp_op){.kind = DSP_ATTENTION, .buffer = cache->segment, .attention = d};
}

static dsp_recurrent lower_convolution(lowering *l, const convolution *conv, operand in, operand out,
                                       size_t other_floats) {
    const size_t stride = (size_t)fours_up(conv->channels), taps = (size_t)conv->n_taps;
    dsp_recurrent d = {.in = operand_of(l, in),
                       .out = operand_of(l, out),
                       .channels = conv->channels,
                       .n_taps = conv->n_taps};
    d.taps = take(l, sizeof(float) * stride * taps);
    for (size_t i = 0; l->main && i < (size_t)conv->channels * taps; i++)
        ((float *)(l->main + d.taps))[i % taps * stride + i / taps] = conv->taps[i];
    const size_t state_bytes = sizeof(float) * (stride * (taps - 1) + other_floats);
    d.state_bytes = (uint32_t)state_bytes;
    d.state = take(l, state_bytes * (size_t)l->p->limits.sequences);
    l->p->base.state_bytes += state_bytes * (size_t)l->p->limits.sequences;
    return d;
}

static void add_revocation(lowering *l, dsp_recurrent *d) {
    const int floats = fours_up(d->in.width) + fours_up(d->alpha.width) + fours_up(d->beta.width);
    d->earlier = take(l, (size_t)d->state_bytes * (size_t)l->p->limits.sequences);
    d->kept = (dsp_operand){take(l, sizeof(float) * (size_t)floats * MOST_REVOCABLE_ROWS), floats, floats};
}

static dsp_op lower_short_conv(lowering *l, const op_short_conv *o) {
    dsp_recurrent d = lower_convolution(l, &o->conv, o->in, o->out, 0);
    add_revocation(l, &d);
    return (dsp_op){.kind = DSP_SHORT_CONV, .buffer = -1, .recurrent = d};
}

static dsp_op lower_delta_net(lowering *l, const op_delta_net *o) {
    l->private_bytes = MAX(l->private_bytes, 2 * row_private_bytes(o->head_size));
    const size_t matrices = (size_t)o->value_heads * (size_t)o->head_size * (size_t)fours_up(o->head_size);
    dsp_recurrent d = lower_convolution(l, &o->conv, o->qkv, o->out, matrices);
    d.silu = add_gate(l, ACTIVATION_SILU);
    d.z = operand_of(l, o->z);
    d.alpha = operand_of(l, o->alpha);
    d.beta = operand_of(l, o->beta);
    d.decay = add_floats(l, o->decay, o->value_heads);
    d.alpha_bias = add_floats(l, o->alpha_bias, o->alpha.width);
    d.norm = add_floats(l, o->norm, o->head_size);
    d.key_heads = o->key_heads;
    d.value_heads = o->value_heads;
    d.head_size = o->head_size;
    d.by_channel = o->by_channel;
    d.eps = o->eps;
    d.least_log_decay = o->least_log_decay;
    add_revocation(l, &d);
    return (dsp_op){.kind = DSP_DELTA_NET, .buffer = -1, .recurrent = d};
}

static dsp_op lower_op(lowering *l, const op *o) {
    if (op_matrix_count(o) > 0)
        l->weights = segment_for(l->p, l->weights, npu_packed_bytes(o), 1);
    switch (o->kind) {
    case OP_MATMUL:
    case OP_GLU:
        return lower_product(l, o);
    case OP_NORM:
        return lower_norm(l, &o->norm);
    case OP_GATE:
        return lower_gate(l, &o->gate);
    case OP_ATTENTION:
        return lower_attention(l, &o->attention);
    case OP_SHORT_CONV:
        return lower_short_conv(l, &o->short_conv);
    case OP_DELTA_NET:
        return lower_delta_net(l, &o->delta_net);
    case OP_KEEP_OUTPUTS:
        return (dsp_op){.kind = DSP_KEEP_OUTPUTS, .buffer = -1};
    case OP_GRID_CONV:
        return lower_grid_conv(l, &o->grid_conv);
    case OP_CLAMP:
        return lower_clamp(l, o);
    case OP_EXPERTS:
        return lower_experts(l, o);
    case OP_ROTATE:
        break;
    }
    return lacking(l, "the op", o);
}

static void lower_plan(lowering *l) {
    npu_program *p = l->p;
    const plan *pl = p->plan;
    const program_limits *limits = &p->limits;
    p->n_segments = 0;
    p->base.state_bytes = 0;
    place_caches(p);
    dsp_program header = {.n_ops = pl->n_ops, .pages_per_sequence = limits->pages_per_sequence};
    take(l, sizeof header);
    header.ops = take(l, sizeof(dsp_op) * (size_t)pl->n_ops);
    header.buffers = take(l, sizeof(dsp_buffer) * (size_t)(pl->n_ops + pl->n_caches));
    header.rows = take(l, sizeof(dsp_row) * (size_t)limits->rows);
    header.outputs = take(l, sizeof(int32_t) * (size_t)limits->outputs);
    for (int pool = 0; pool < N_POOLS; pool++)
        header.pages[pool] =
            take(l, sizeof(int32_t) * (size_t)limits->sequences * (size_t)limits->pages_per_sequence);
    for (int i = 0; i < MAX_BUFFERS; i++) {
        const int rows = plan_buffer_holds_outputs(pl, i) ? limits->outputs : limits->rows;
        p->buffers[i] = take(l, sizeof(float) * (size_t)rows * (size_t)pl->strides[i]);
    }
    header.spoilt = take(l, sizeof(int32_t) * (size_t)limits->sequences);
    l->expert_scratch = take(l, expert_scratch_bytes(pl, limits));
    header.result = operand_of(l, pl->encoded.width ? pl->encoded : pl->result);
    header.stream = operand_of(l, (operand){BUFFER_STREAM, 0, pl->strides[BUFFER_STREAM]});
    for (int i = 0; i < pl->n_ops; i++) {
        const dsp_op lowered = lower_op(l, &pl->ops[i]);
        if (l->main)
            ((dsp_op *)(l->main + header.ops))[i] = lowered;
    }
    header.shared = take(l, l->shared_bytes);
    header.private_bytes = l->private_bytes;
    header.private = take(l, (size_t)header.private_bytes * MAX_WORKERS);
    take(l, READ_AHEAD);
    if (l->main)
        *program_header(p) = header;
}

void program_publish(const npu_program *p, int index) {
    ((dsp_buffer *)(p->main.data + program_header(p)->buffers))[index] = p->segments[index].memory.dsp;
}

static wyrm_status refusal_of(const lowering *l, wyrm_error *err) {
    return l->refusal.status == WYRM_OK ? WYRM_OK : FAIL(err, l->refusal.status, "%s", l->refusal.message);
}

wyrm_status program_lower(npu_program *p, wyrm_error *err) {
    p->segments = ARENA_NEW(&p->memory, segment, p->plan->n_ops + p->plan->n_caches);
    p->caches = ARENA_NEW(&p->memory, struct cache_place, p->plan->n_caches);
    if (!p->segments || !p->caches)
        return FAIL_MEMORY(err);
    lowering l = {.p = p, .weights = -1};
    lower_plan(&l);
    TRY(refusal_of(&l, err));
    TRY(shared_alloc(l.size, &p->main, err));
    p->base.scratch_bytes = l.size - p->base.state_bytes;
    for (segment *s = p->segments; s < p->segments + p->n_segments; s++) {
        if (!s->holds_pages)
            TRY(shared_alloc(s->bytes, &s->memory, err));
        p->base.weight_bytes += s->holds_pages ? 0 : s->bytes;
    }
    l = (lowering){.p = p, .main = p->main.data, .weights = -1};
    TRY(pool_open(PACKING_THREADS, &l.pool, err));
    pool_enter(l.pool, (pool_use){.threads = PACKING_THREADS});
    lower_plan(&l);
    pool_leave(l.pool);
    pool_close(l.pool);
    for (int i = 0; i < p->n_segments; i++)
        program_publish(p, i);
    return refusal_of(&l, err);
}
