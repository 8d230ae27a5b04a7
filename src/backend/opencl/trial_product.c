/* The trial of a product: the model's own packed weights on the device, against its file on the host. */
#include "backend/opencl/trial.h"

#include "base/half.h"
#include "base/random.h"

#include <math.h>

/* Inputs are chosen so that int8 holds them exactly, which leaves the rounding of halves: about 6e-4 of the
 * root of the sum of the squared terms. A device may also flush weights below the least normal half. */
#define ALLOWED_SHARE 1e-2
#define LEAST_HALF 0x1p-14
#define FINISH_ROUNDING 1e-4
#define STEEPEST_ACTIVATION 1.2
#define LEAST_NORM 1e-3f

/* Rows of zeros and damaged files give outputs that look unwritten, so only so many are looked into. */
enum { MOST_SUSPECTS = 1024, GRID_RUN = 16 };

typedef struct product_trial {
    gpu_product p;
    const float *norm;
    float *x, *out; /* copies of the buffers */
    int32_t *routes;
    float *input, *weights; /* [cols] */
    int input_token;        /* whose normed input that is */
} product_trial;

typedef struct estimate {
    double value, allowed;
} estimate;

static int tokens_of(const gpu_product *p, int rows) {
    return rows * MAX(p->routed, 1);
}

static size_t x_floats(const gpu_product *p, int rows) {
    return (size_t)(tokens_of(p, rows) / MAX(p->sharing, 1)) * (size_t)p->x.stride;
}

static size_t out_floats(const gpu_product *p, int rows) {
    return (size_t)tokens_of(p, rows) * (size_t)p->out.stride;
}

/* What is added to, or multiplied by, at this index of the output. */
static float pattern(size_t index) {
    return (float)((int)(index % 61) - 30) / 32 + 0x1p-6f;
}

static float before(const gpu_product *p, size_t index) {
    return p->finish & FINISH_ACCUMULATE ? pattern(index) : NAN;
}

static wyrm_status allocate(gpu_trial *t, size_t words, cl_mem *buffer, wyrm_error *err) {
    return gpu_allocate(&t->prog, CL_MEM_READ_WRITE, 4 * words, &t->prog.base.scratch_bytes, buffer, err);
}

/* The norm before the product gets a branch of ones, and weights that bring it to the size of the input. */
static float post_weight(const product_trial *own, int k) {
    return pattern((size_t)k) / (own->norm ? fmaxf(fabsf(own->norm[k]), 1) : 1);
}

static wyrm_status send_column_values(gpu_trial *t, cl_mem buffer, wyrm_error *err) {
    const product_trial *own = t->own;
    return gpu_buffer_write(t->prog.dev, buffer, 0, own->input, (size_t)own->p.cols * sizeof(float), err);
}

static wyrm_status prepare_post_norm(gpu_trial *t, wyrm_error *err) {
    product_trial *own = t->own;
    gpu_norm *n = &own->p.post_norm;
    *n = (gpu_norm){.sum = own->p.x, .width = n->width, .size = n->size, .eps = 3, .scale = 0.5f};
    TRY(allocate(t, (size_t)n->width, &n->branch.buffer, err));
    TRY(allocate(t, (size_t)n->width, &n->base.buffer, err));
    TRY(allocate(t, (size_t)n->width, &n->weight, err));
    for (int k = 0; k < n->width; k++)
        own->input[k] = 1;
    TRY(send_column_values(t, n->branch.buffer, err));
    for (int k = 0; k < n->width; k++)
        own->input[k] = 2 * post_weight(own, k); /* the branch's gain is 1 / sqrt(1 + 3) */
    return send_column_values(t, n->weight, err);
}

/* Sends the base from which the norm makes the input, and NaNs in the input's place. */
static wyrm_status send_base(gpu_trial *t, wyrm_error *err) {
    product_trial *own = t->own;
    const gpu_product *p = &own->p;
    for (int k = 0; k < p->cols; k++)
        own->input[k] = own->x[p->x.offset + k] / p->post_norm.scale - post_weight(own, k);
    TRY(send_column_values(t, p->post_norm.base.buffer, err));
    for (int k = 0; k < p->cols; k++)
        own->input[k] = NAN;
    return gpu_buffer_write(t->prog.dev, p->x.buffer, (size_t)p->x.offset * sizeof(float), own->input,
                            (size_t)p->cols * sizeof(float), err);
}

static wyrm_status compare_sum(gpu_trial *t, wyrm_error *err) {
    product_trial *own = t->own;
    const gpu_product *p = &own->p;
    TRY(gpu_buffer_read(t->prog.dev, p->x.buffer, (size_t)p->x.offset * sizeof(float), own->input,
                        (size_t)p->cols * sizeof(float), err));
    for (int k = 0; k < p->cols; k++) {
        const float want = own->x[p->x.offset + k];
        if (!(fabsf(own->input[k] - want) <= FINISH_ROUNDING * (fabsf(want) + fabsf(post_weight(own, k)))))
            return FAIL(err, WYRM_ERR_DEVICE, "value %d of the residual is %g instead of %g", k,
                        own->input[k], want);
    }
    return WYRM_OK;
}

wyrm_status product_trial_prepare(gpu_trial *t, wyrm_error *err) {
    arena *memory = &t->prog.memory;
    product_trial *own = t->own = ARENA_NEW(memory, product_trial, 1);
    if (!own)
        return FAIL_MEMORY(err);
    gpu_product *p = &own->p;
    *p = *t->job.product;
    t->job.product = p;
    const int rows = gpu_trial_most_rows(t);
    const size_t outputs = out_floats(p, rows);
    own->norm = p->eps >= 0 ? p->norm_origin : NULL;
    own->x = ARENA_NEW(memory, float, x_floats(p, rows));
    own->out = ARENA_NEW(memory, float, outputs);
    own->routes = ARENA_NEW(memory, int32_t, tokens_of(p, rows));
    own->input = ARENA_NEW(memory, float, p->cols);
    own->weights = ARENA_NEW(memory, float, p->cols);
    if (!own->x || !own->out || !own->routes || !own->input || !own->weights)
        return FAIL_MEMORY(err);
    TRY(allocate(t, 4 * (size_t)(1 + rows), &t->prog.step, err));
    TRY(gpu_buffer_clear(t->prog.dev, t->prog.step, 0, 16 * (size_t)(1 + rows), err));
    TRY(allocate(t, x_floats(p, rows), &p->x.buffer, err));
    TRY(allocate(t, outputs, &p->out.buffer, err));
    TRY(allocate(t, (size_t)tokens_of(p, rows), &p->routes, err));
    if (p->post_norm.weight)
        TRY(prepare_post_norm(t, err));
    p->factor = p->out;
    if (!(p->finish & FINISH_FACTOR))
        return WYRM_OK;
    for (size_t i = 0; i < outputs; i++)
        own->out[i] = pattern(i);
    TRY(allocate(t, outputs, &p->factor.buffer, err));
    return gpu_buffer_write(t->prog.dev, p->factor.buffer, 0, own->out, outputs * sizeof(float), err);
}

/* After the norm's weights, each run is whole numbers of 64ths of which the largest is 127. */
static void fill_input(const product_trial *own, uint64_t *random, float *x) {
    for (int first = 0; first < own->p.cols; first += GRID_RUN) {
        const int count = MIN(GRID_RUN, own->p.cols - first), start = random_below(random, count);
        bool has_peak = false;
        for (int i = 0; i < count; i++) {
            const int k = first + (start + i) % count, bits = (int)(random_next(random) & 255);
            const float weight = own->norm ? own->norm[k] : 1;
            const int level = has_peak ? MAX(bits, 1) - 128 : bits % 2 * 254 - 127;
            x[k] = fabsf(weight) >= LEAST_NORM ? (float)level / 64 / weight : 0;
            has_peak |= x[k] != 0;
        }
    }
}

static wyrm_status send_inputs(gpu_trial *t, int rows, wyrm_error *err) {
    product_trial *own = t->own;
    const gpu_product *p = &own->p;
    gpu_device *dev = t->prog.dev;
    const int tokens = tokens_of(p, rows), experts = p->routed ? t->job.op->experts.n_experts : 1;
    for (size_t i = 0; i < x_floats(p, rows); i++)
        own->x[i] = NAN;
    for (size_t first = 0; first < x_floats(p, rows); first += (size_t)p->x.stride)
        fill_input(own, &t->random, own->x + first + p->x.offset);
    for (size_t i = 0; i < out_floats(p, rows); i++)
        own->out[i] = before(p, i);
    /* In the step that is not timed, the last expert is crowded. */
    const int period = rows == t->rows[1] ? tokens : 3;
    for (int i = 0; i < tokens; i++)
        own->routes[i] = i % period == 0 ? experts - 1 : random_below(&t->random, experts);
    own->input_token = -1;
    t->view = (gpu_view){.rows = rows, .runs = 1, .pages = 1};
    TRY(gpu_buffer_write(dev, t->prog.step, 0, &t->view, sizeof t->view, err));
    TRY(gpu_buffer_write(dev, p->x.buffer, 0, own->x, x_floats(p, rows) * sizeof(float), err));
    if (p->post_norm.weight)
        TRY(send_base(t, err));
    TRY(gpu_buffer_write(dev, p->routes, 0, own->routes, (size_t)tokens * sizeof(int32_t), err));
    return gpu_buffer_write(dev, p->out.buffer, 0, own->out, out_floats(p, rows) * sizeof(float), err);
}

static void norm_input(product_trial *own, int token) {
    const gpu_product *p = &own->p;
    if (own->input_token == token)
        return;
    own->input_token = token;
    const float *x = own->x + (size_t)(token / MAX(p->sharing, 1)) * (size_t)p->x.stride + p->x.offset;
    double squares = 0;
    for (int k = 0; k < p->cols; k++)
        squares += (double)x[k] * x[k];
    const float gain = own->norm ? (float)(1 / sqrt(squares / p->cols + p->eps)) : 1;
    for (int k = 0; k < p->cols; k++)
        own->input[k] = own->norm ? x[k] * gain * own->norm[k] : x[k];
}

static estimate multiply(product_trial *own, const matrix *m, const float *bias, int row) {
    type_decode(m->type, matrix_row(m, row), own->weights, (size_t)m->cols);
    double sum = 0, terms = 0, inputs = 0;
    for (int k = 0; k < m->cols; k++) {
        const double term = (double)own->weights[k] * own->input[k];
        sum += term;
        terms += term * term;
        inputs += (double)own->input[k] * own->input[k];
    }
    return (estimate){sum + (bias ? bias[row] : 0), ALLOWED_SHARE * sqrt(terms) + LEAST_HALF * sqrt(inputs)};
}

static double activate(double y, int finish) {
    if (finish & FINISH_GELU_ERF)
        return y / 2 * erfc(-y / sqrt(2));
    const double slope = finish & FINISH_GELU         ? 1.5957691216 * (1 + 0.044715 * y * y)
                         : finish & FINISH_GELU_QUICK ? 1.702
                                                      : 1;
    return y / (1 + exp(-slope * y));
}

static estimate gate(estimate y, estimate factor, int finish) {
    const double active = activate(y.value, finish);
    return (estimate){active * factor.value,
                      STEEPEST_ACTIVATION * y.allowed * (fabs(factor.value) + factor.allowed) +
                          fabs(active) * factor.allowed};
}

static size_t index_of(const gpu_product *p, int token, int part, int row) {
    return (size_t)token * (size_t)p->out.stride + (size_t)(p->out.offset + p->part_column[part] + row);
}

static wyrm_status compare(product_trial *own, int token, int part, int row, wyrm_error *err) {
    const gpu_product *p = &own->p;
    const gpu_part *from = &p->origins[part];
    const size_t index = index_of(p, token, part, row);
    const int expert = own->routes[token];
    norm_input(own, token);
    estimate y = multiply(own, p->routed ? &p->experts[expert] : &from->weight, from->bias, row);
    if (p->finish & FINISH_GATED)
        y = gate(y, multiply(own, p->routed ? &p->expert_ups[expert] : &from->up, from->up_bias, row),
                 p->finish);
    if (p->finish & (FINISH_FACTOR | FINISH_UNGATED))
        y = gate(y, (estimate){p->finish & FINISH_FACTOR ? pattern(index) : 1, 0}, p->finish);
    if (p->softcap > 0)
        y.value = p->softcap * tanh(y.value / p->softcap);
    const double added = p->finish & FINISH_ACCUMULATE ? pattern(index) : 0, want = y.value + added;
    if (isfinite((float)want) &&
        !(fabs(own->out[index] - want) <= y.allowed + FINISH_ROUNDING * (fabs(y.value) + fabs(added))))
        return FAIL(err, WYRM_ERR_DEVICE, "output %d of row %d is %g instead of %g", row, token,
                    own->out[index], want);
    return WYRM_OK;
}

/* Outputs that look unwritten are compared, and every other column must be as it was. */
static wyrm_status scan_token(product_trial *own, int token, int *suspects, wyrm_error *err) {
    const gpu_product *p = &own->p;
    for (int part = 0; part < p->n_parts; part++)
        for (int row = 0; row < ROUND_UP(p->part_rows[part], OPERAND_ALIGN); row++) {
            const size_t index = index_of(p, token, part, row);
            const bool suspect = !isfinite(own->out[index]) || own->out[index] == before(p, index);
            if (suspect && row < p->part_rows[part] && (*suspects)++ < MOST_SUSPECTS)
                TRY(compare(own, token, part, row, err));
            own->out[index] = before(p, index);
        }
    const size_t first = (size_t)token * (size_t)p->out.stride;
    for (size_t i = first; i < first + (size_t)p->out.stride; i++)
        if (float_bits(own->out[i]) != float_bits(before(p, i)))
            return FAIL(err, WYRM_ERR_DEVICE, "it wrote outside its output in row %d", token);
    return WYRM_OK;
}

static wyrm_status compare_samples(gpu_trial *t, int n_tokens, wyrm_error *err) {
    product_trial *own = t->own;
    int32_t tokens[MOST_SAMPLES], rows[MOST_SAMPLES];
    const int n = gpu_trial_samples(t, n_tokens, tokens);
    for (int i = 0; i < n; i++)
        for (int part = 0; part < own->p.n_parts; part++)
            for (int j = gpu_trial_samples(t, own->p.part_rows[part], rows); j-- > 0;)
                TRY(compare(own, tokens[i], part, rows[j], err));
    return WYRM_OK;
}

wyrm_status product_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err) {
    product_trial *own = t->own;
    const gpu_product *p = &own->p;
    TRY(send_inputs(t, rows, err));
    TRY(gpu_list_run(&t->prog, list, t->view, err));
    TRY(gpu_buffer_read(t->prog.dev, p->out.buffer, 0, own->out, out_floats(p, rows) * sizeof(float), err));
    if (p->post_norm.weight)
        TRY(compare_sum(t, err));
    wyrm_status status = compare_samples(t, tokens_of(p, rows), err);
    for (int token = 0, suspects = 0; token < tokens_of(p, rows) && status == WYRM_OK; token++)
        status = scan_token(own, token, &suspects, err);
    for (int i = 0; i < (p->routed ? t->job.op->experts.n_experts : p->n_parts); i++) {
        matrix_release(p->routed ? &p->experts[i] : &p->origins[i].weight);
        if (p->finish & FINISH_GATED)
            matrix_release(p->routed ? &p->expert_ups[i] : &p->origins[i].up);
    }
    return status;
}
