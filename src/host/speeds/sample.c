#include "host/speeds/sample.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/util.h"
#include "host/devices.h"
#include "host/speeds/speeds.h"
#include "platform/system.h"

#include <math.h>

enum { FAR_DEPTH = 4096, LEAST_FAR_DEPTH = 512, SHORT_WINDOW = 1024, HEAD_STEP = 256 };
#define LEAST_BYTES (96 * MIB)
#define MOST_BYTES (384 * MIB)
#define MOST_CACHE_BYTES (24 * MIB)

plan_work count_work(const plan *p, int near, int far) {
    plan_work w = {.row_work = plan_row_work(p)};
    bool every_row = !p->starts_at_outputs;
    for (const op *o = p->ops; o < p->ops + p->n_ops; o++) {
        const double bytes = (double)op_weight_bytes(o);
        w.bytes += bytes;
        w.reply_bytes += o->kind == OP_EXPERTS ? bytes * o->experts.n_used / o->experts.n_experts : bytes;
        every_row &= o->kind != OP_KEEP_OUTPUTS;
        if (o->kind != OP_ATTENTION)
            continue;
        const op_attention *a = &o->attention;
        const int reach = a->window ? a->window : far;
        const double added = (double)a->heads * a->head_size * (MIN(far, reach) - MIN(near, reach));
        w.reply_attention += added;
        w.prompt_attention += every_row ? added : 0;
    }
    return w;
}

static wyrm_status count_range_work(const tower *model, int end, int near, int far, plan_work *w,
                                    wyrm_error *err) {
    layout y;
    plan p;
    arena memory = {0};
    TRY(layout_init(&y, model, type_by_id(TYPE_F16), type_by_id(TYPE_F16), far, err));
    const wyrm_status status = plan_build(&y, (plan_range){.end = end}, &memory, &p, err);
    if (status == WYRM_OK)
        *w = count_work(&p, near, far);
    arena_free(&memory);
    return status;
}

static double share_of(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

plan_work work_share(const tower *model, int end) {
    plan_work part, whole;
    if (count_range_work(model, end, 0, FAR_DEPTH, &part, NULL) != WYRM_OK ||
        count_range_work(model, model->n_layers + 1, 0, FAR_DEPTH, &whole, NULL) != WYRM_OK)
        return (plan_work){1, 1, 1, 1, 1};
    return (plan_work){share_of(part.bytes, whole.bytes), share_of(part.reply_bytes, whole.reply_bytes),
                       share_of(part.row_work, whole.row_work),
                       share_of(part.reply_attention, whole.reply_attention),
                       share_of(part.prompt_attention, whole.prompt_attention)};
}

double sample_usual_bytes(void) {
    int64_t cache_kib = 0;
    system_read_int(&cache_kib, "/sys/devices/system/cpu/cpu0/cache/index3/size");
    return MAX(LEAST_BYTES, 4.0 * 1024 * (double)cache_kib);
}

/* Equal for blocks that cost about the same. */
static uint64_t hash_form(uint64_t hash, const block *b, bool owns_cache) {
    const attention_part *a = b->kind == BLOCK_ATTENTION ? &b->attention : &(attention_part){0};
    const int n_experts = b->kind == BLOCK_EXPERTS ? b->experts.count : 0;
    const int form[] = {(int)b->kind, n_experts, owns_cache, a->window, a->kv_heads, a->head_size};
    return hash_bytes(hash, form, sizeof form);
}

/* The first layer of each form, and others of it at even steps. */
static bool is_taken(const uint64_t *forms, int n_layers, int layer, double share) {
    int before = 0, count = 0;
    for (int i = 0; i < n_layers; i++) {
        before += forms[i] == forms[layer] && i < layer;
        count += forms[i] == forms[layer];
    }
    const int quota = MAX(1, (int)lround(share * count));
    return (int64_t)before * quota % MAX(count, 1) < quota;
}

/* `t` is the sample's tower, and `forms` has a zero for each of the model's layers. */
static void take_layers(tower *t, const tower *model, uint64_t *forms, double share) {
    const block *const end = model->blocks + model->n_blocks;
    for (const block *b = model->blocks; b < end; b++)
        forms[b->layer] = hash_form(forms[b->layer], b, block_owns_cache(b));
    for (const block *b = model->blocks; b < end; b++) {
        if (!is_taken(forms, model->n_layers, b->layer, share))
            continue;
        t->n_layers += b == model->blocks || b->layer != b[-1].layer;
        block *copy = &t->blocks[t->n_blocks++];
        *copy = *b;
        copy->layer = t->n_layers - 1;
        if (b->kind != BLOCK_ATTENTION)
            continue;
        copy->attention.cache_layer = copy->layer;
        for (const block *other = t->blocks; !block_owns_cache(b) && other < copy; other++)
            if (hash_form(0, other, block_owns_cache(other)) == hash_form(0, b, true))
                copy->attention.cache_layer = other->layer;
    }
    matrix *head = &t->output.weight;
    const int rows = (int)((int64_t)head->rows * t->n_layers / model->n_layers);
    head->rows = MIN(head->rows, ROUND_UP(rows + 1, HEAD_STEP));
}

/* In a sample, the last layer's short cut for prompts and the ops that serve every layer's embedding would
 * count for far more than they do in the model. */
static bool even_out(sample *s) {
    const op *planned = s->plan.ops, *head = &planned[s->plan.n_ops - 1];
    op *ops = ARENA_NEW(&s->memory, op, s->plan.n_ops);
    if (!ops)
        return false;
    int count = 0;
    for (const op *o = planned + (s->model.per_layer.width ? 2 : 0); o < head; o++)
        if (o->kind != OP_KEEP_OUTPUTS)
            ops[count++] = *o;
    ops[count++] = (op){.kind = OP_KEEP_OUTPUTS, .name = "keep_outputs"};
    ops[count++] = *head;
    s->plan.ops = ops;
    s->plan.n_ops = count;
    return true;
}

static bool plan_idle(sample *s) {
    const operand in = s->layout.residual, out = {BUFFER_STREAM + 1, 0, in.width};
    op *ops = ARENA_NEW(&s->memory, op, 2);
    const float *zeros = ARENA_NEW(&s->memory, float, in.width);
    if (!ops || !zeros)
        return false;
    ops[0] = (op){.kind = OP_KEEP_OUTPUTS, .name = "keep_outputs"};
    ops[1] = (op){.kind = OP_NORM, .name = "norm", .norm = {in, out, zeros, in.width, .eps = 1, .scale = 1}};
    s->idle = (plan){.ops = ops,
                     .n_ops = 2,
                     .strides = {s->layout.stream_stride, ROUND_UP(in.width, OPERAND_ALIGN)},
                     .result = out};
    return true;
}

/* The far depth need be no further than where attention adds half to a row's work. A short window is full at
 * both depths, so that the slope is that of the layers whose cost keeps growing. */
static void choose_depths(sample *s) {
    const size_t *page_bytes = s->layout.page_bytes;
    const double pages = MOST_CACHE_BYTES / (double)(page_bytes[POOL_FULL] + page_bytes[POOL_WINDOW] + 1);
    const plan_work at_one = count_work(&s->plan, 0, 1);
    const double telling = at_one.row_work / (4 * at_one.reply_attention + 1);
    const int window = s->layout.window;
    const int least = MAX(LEAST_FAR_DEPTH, window <= SHORT_WINDOW ? 2 * window : 0);
    const int affordable = (int)MIN(FAR_DEPTH, MAX(least, MIN(telling, pages * PAGE_TOKENS)));
    s->far = MAX(2, MIN(affordable, s->model.context) / PAGE_TOKENS) * PAGE_TOKENS;
    s->near = window > 0 && window <= s->far / 2 ? ROUND_UP(window, PAGE_TOKENS) : PAGE_TOKENS;
}

static bool prepare_inputs(sample *s) {
    const int n_rows = s->limits.rows + SAMPLE_SPARE_ROWS, n_tokens = s->model.embedding.rows;
    const size_t stride = (size_t)s->layout.stream_stride;
    const size_t page_bytes = MAX(s->layout.page_bytes[POOL_FULL], s->layout.page_bytes[POOL_WINDOW]);
    s->stream = ARENA_NEW(&s->memory, float, (size_t)n_rows *stride);
    s->rows = ARENA_NEW(&s->memory, step_row, s->limits.rows);
    s->page_table = ARENA_NEW(&s->memory, int32_t, s->limits.pages_per_sequence);
    s->page = arena_alloc(&s->memory, page_bytes, 2);
    s->page_bytes = page_bytes;
    if (!s->stream || !s->rows || !s->page_table || !s->page)
        return false;
    /* Neighbouring tokens cost few reads from the file, and still go to different experts. */
    s->row_input_seconds = INFINITY;
    for (int i = 0; i < n_rows; i++) {
        const double start = clock_seconds();
        layout_fill_row(&s->layout, (n_tokens / 16 + i) % n_tokens, s->far + i,
                        s->stream + (size_t)i * stride);
        s->row_input_seconds = fmin(s->row_input_seconds, clock_seconds() - start);
    }
    for (int i = 0; i < s->limits.pages_per_sequence; i++)
        s->page_table[i] = i;
    /* As the high byte of a half, each of these gives a size from 1/128 to 1/16. */
    uint64_t random = 1;
    for (size_t i = 0; i < page_bytes; i++)
        s->page[i] = (uint8_t)(0x20 + random_below(&random, 12) + 0x80 * random_below(&random, 2));
    return true;
}

wyrm_status sample_build(sample *s, const tower *model, const wyrm_engine_options *options, double bytes,
                         wyrm_error *err) {
    wyrm_engine_options at_full_context = *options;
    at_full_context.context = model->context;
    *s = (sample){.model = *model};
    s->model.memory = (arena){0};
    s->model.n_layers = s->model.n_blocks = 0;
    uint64_t *forms = ARENA_NEW(&s->memory, uint64_t, model->n_layers);
    if (!forms || !(s->model.blocks = ARENA_NEW(&s->memory, block, model->n_blocks)))
        return FAIL_MEMORY(err);
    TRY(count_range_work(model, model->n_layers + 1, 0, 0, &s->whole, err));
    /* Unused experts take room without being read. */
    take_layers(&s->model, model, forms,
                MIN(1, MIN(bytes / s->whole.reply_bytes, MOST_BYTES / s->whole.bytes)));
    TRY(layout_for_options(&s->layout, &s->model, &at_full_context, err));
    TRY(plan_build(&s->layout, (plan_range){.end = s->model.n_layers + 1}, &s->memory, &s->plan, err));
    if (!even_out(s) || !plan_idle(s))
        return FAIL_MEMORY(err);
    choose_depths(s);
    const int rows = MIN(MIN(options->batch, SAMPLE_ROWS), MAX(model->context, 2 * PAGE_TOKENS));
    s->limits =
        (program_limits){rows, MIN(rows, 1 << TIMED_ROW_COUNTS), 1, DIV_UP(s->far + rows, PAGE_TOKENS)};
    if (!prepare_inputs(s))
        return FAIL_MEMORY(err);
    s->own = count_work(&s->plan, s->near, s->far);
    return count_range_work(model, model->n_layers + 1, s->near, s->far, &s->whole, err);
}

void sample_free(sample *s) {
    arena_free(&s->memory);
}

bool sample_fits(const sample *s, int count) {
    const system_memory memory = system_memory_now();
    return memory.total == 0 || 2 * s->own.bytes * count < (double)memory.available;
}
