/* Takes a model of float weights through the NPU one op at a time. The reference for each op starts from the
 * NPU's own inputs, so that no error is carried, and rounds to halves where HMX must: the weights, the inputs
 * and the products of a matmul.
 *
 * Usage: npu_op_by_op MODEL BATCH TOKEN... It prints a line for each op of each step: its name, the share of
 * its values that match to a float's precision, and its worst row's error. It writes the logits to the file
 * "npu", and to "halves" those of that reference when it runs the whole model alone. */
#include "backend/hexagon/host/program.h"
#include "backend/ref/ref.h"
#include "base/util.h"
#include "engine/engine.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TOKENS = 256, HMX_LEAST_ROWS = 3 };

static ref_program *mirror;

static float *at(const ref_program *p, operand x, int row) {
    return p->buffers[x.buffer] + row * p->plan->strides[x.buffer] + x.offset;
}

/* The NPU scales by powers of two, so a half's range does not matter. */
static float to_11_bits(double x) {
    int exponent;
    const double fraction = frexp(x, &exponent);
    return (float)ldexp(nearbyint(fraction * 2048), exponent - 11);
}

/* Of a matrix and the inputs that half_inputs has left, as [step row][matrix row]. */
static void half_products(ref_program *p, const matrix *m, const float *bias, float *out) {
    for (int i = 0; i < m->rows; i++) {
        type_decode(m->type, matrix_row(m, i), p->temp[0], (size_t)m->cols);
        for (int c = 0; c < m->cols; c++)
            p->temp[0][c] = to_11_bits(p->temp[0][c]);
        for (int r = 0; r < p->n_rows; r++) {
            double sum = 0;
            for (int c = 0; c < m->cols; c++)
                sum += (double)p->temp[0][c] * p->inputs[r * m->cols + c];
            out[r * m->rows + i] = to_11_bits(sum) + (bias ? bias[i] : 0);
        }
    }
}

static void half_inputs(ref_program *p, normed_input in) {
    ref_run_op(p, &(op){.kind = OP_MATMUL, .matmul.in = in});
    for (int i = 0; i < p->n_rows * in.x.width; i++)
        p->inputs[i] = to_11_bits(p->inputs[i]);
}

static float products[2][MOST_TOKENS * 1024];

static void half_matmul(ref_program *p, const op_matmul *o) {
    half_inputs(p, o->in);
    for (const struct matmul_part *part = o->parts; part < o->parts + o->n_parts; part++) {
        const int width = part->weight.rows;
        half_products(p, &part->weight, part->bias, products[0]);
        for (int i = 0; i < p->n_rows * width; i++) {
            const float y = o->softcap > 0 ? o->softcap * tanhf(products[0][i] / o->softcap) : products[0][i];
            float *out = at(p, part->out, i / width) + i % width;
            *out = o->accumulate ? *out + y : y;
        }
    }
}

static void half_glu(ref_program *p, const op_glu *o) {
    const int width = o->gate.rows;
    half_inputs(p, o->in);
    half_products(p, &o->gate, o->gate_bias, products[0]);
    if (o->up.data)
        half_products(p, &o->up, o->up_bias, products[1]);
    for (int i = 0; i < p->n_rows * width; i++) {
        const double g = products[0][i];
        const double u = o->activation == ACTIVATION_GELU ? 1.5957691216 * (g + 0.044715 * g * g * g) : g;
        const float up = o->up.data ? products[1][i] : at(p, o->factor, i / width)[i % width];
        at(p, o->out, i / width)[i % width] = (float)(g / (1 + exp(-u)) * up);
    }
}

static void run_in_halves(ref_program *p, const op *o) {
    if (o->kind == OP_MATMUL && p->n_rows >= HMX_LEAST_ROWS)
        half_matmul(p, &o->matmul);
    else if (o->kind == OP_GLU && p->n_rows >= HMX_LEAST_ROWS)
        half_glu(p, &o->glu);
    else
        ref_run_op(p, o);
}

static wyrm_status wait_in_halves(program *prog, step_result *result, wyrm_error *err) {
    ref_program *p = (ref_program *)prog;
    for (int i = 0; i < p->plan->n_ops; i++)
        run_in_halves(p, &p->plan->ops[i]);
    p->n_rows = 0;
    return backend_ref.wait(prog, result, err);
}

static float *npu_buffer(const npu_program *p, int buffer) {
    return (float *)(p->main.data + p->buffers[buffer]);
}

static void compare(const npu_program *p, const op *o, operand out) {
    int matches = 0;
    double worst = 0;
    for (int r = 0; r < mirror->n_rows; r++) {
        const float *want = at(mirror, out, r);
        const float *got = npu_buffer(p, out.buffer) + (want - mirror->buffers[out.buffer]);
        double size = 0, error = 0;
        for (int i = 0; i < out.width; i++) {
            size += (double)want[i] * want[i];
            error += pow((double)got[i] - want[i], 2);
        }
        for (int i = 0; i < out.width; i++)
            matches += fabsf(got[i] - want[i]) <= 0x1p-17 * (fabsf(want[i]) + sqrt(size / out.width));
        worst = isfinite(error) ? fmax(worst, sqrt(error / size)) : INFINITY;
    }
    printf("%s %g %g\n", o->name, (double)matches / (mirror->n_rows * out.width), worst);
}

static void compare_results(const npu_program *p, const op *o) {
    for (int i = 0; o->kind == OP_MATMUL && i < o->matmul.n_parts; i++)
        compare(p, o, o->matmul.parts[i].out);
    if (o->kind != OP_MATMUL && o->kind != OP_KEEP_OUTPUTS)
        compare(p, o,
                o->kind == OP_GLU          ? o->glu.out
                : o->kind == OP_NORM       ? o->norm.out
                : o->kind == OP_EXPERTS    ? o->experts.out
                : o->kind == OP_GATE       ? o->gate.out
                : o->kind == OP_ATTENTION  ? o->attention.out
                : o->kind == OP_SHORT_CONV ? o->short_conv.out
                                           : o->delta_net.out);
}

static wyrm_status submit_to_both(program *prog, const step *s, wyrm_error *err) {
    const npu_program *p = (npu_program *)prog;
    for (int pool = 0; pool < N_POOLS; pool++)
        TRY(backend_ref.reserve(&mirror->base, pool, p->n_pages[pool], err));
    TRY(backend_ref.submit(&mirror->base, s, err));
    return backend_npu.submit(prog, s, err);
}

static wyrm_status wait_op_by_op(program *prog, step_result *result, wyrm_error *err) {
    const npu_program *p = (npu_program *)prog;
    dsp_program *header = program_header(p);
    for (const op *o = p->plan->ops; o < p->plan->ops + p->plan->n_ops; o++) {
        header->first_op = (int)(o - p->plan->ops);
        header->end_op = header->first_op + 1;
        for (int b = 0; b < MAX_BUFFERS; b++)
            memcpy(mirror->buffers[b], npu_buffer(p, b),
                   sizeof(float) * (size_t)(mirror->n_rows * p->plan->strides[b]));
        run_in_halves(mirror, o);
        TRY(backend_npu.wait(prog, result, err));
        compare_results(p, o);
    }
    return WYRM_OK;
}

/* Every row is an output, so OP_KEEP_OUTPUTS changes nothing. */
static wyrm_status read_prompt(wyrm_engine *e, char **words, const char *path, wyrm_error *err) {
    FILE *file = fopen(path, "wb");
    wyrm_status status = file ? WYRM_OK : FAIL(err, WYRM_ERR_IO, "cannot write %s", path);
    while (*words && status == WYRM_OK) {
        wyrm_token tokens[MOST_TOKENS];
        int count = 0;
        for (; *words && count < e->options.batch; words++)
            tokens[count++] = atoi(*words);
        status = wyrm_eval(e, &(wyrm_input){0, tokens, count, count}, 1, 0, err);
        for (int r = 0; r < count && status == WYRM_OK; r++) {
            const wyrm_scores scores = wyrm_engine_scores(e, r);
            fwrite(scores.logits, sizeof(float), (size_t)scores.count, file);
        }
    }
    if (file)
        fclose(file);
    return status;
}

static wyrm_status run(char **argv, wyrm_model **model, wyrm_engine **engines, wyrm_error *err) {
    static backend stepping, rounding;
    TRY(wyrm_model_open(argv[1], model, err));
    wyrm_engine_options options = wyrm_engine_defaults();
    options.context = 2 * MOST_TOKENS;
    options.batch = options.outputs = MIN(atoi(argv[2]), MOST_TOKENS);
    options.draft.skips = WYRM_DRAFT_HEAD; /* so that the model is one program */
    for (int i = 0; i < 3; i++) {
        options.device = i == 0 ? "npu" : "ref";
        TRY(wyrm_engine_open(*model, &options, &engines[i], err));
    }
    mirror = (ref_program *)engines[2]->lanes[0].stages[0].program;
    stepping = backend_npu;
    stepping.submit = submit_to_both;
    stepping.wait = wait_op_by_op;
    lane_device(engines[0]->lanes)->backend = &stepping;
    rounding = backend_ref;
    rounding.wait = wait_in_halves;
    lane_device(engines[1]->lanes)->backend = &rounding;
    TRY(read_prompt(engines[0], argv + 3, "npu", err));
    return read_prompt(engines[1], argv + 3, "halves", err);
}

int main(int argc, char **argv) {
    wyrm_error err = {.message = "usage: npu_op_by_op MODEL BATCH TOKEN..."};
    wyrm_model *model = NULL;
    wyrm_engine *engines[3] = {0};
    const bool ok = argc > 3 && run(argv, &model, engines, &err) == WYRM_OK;
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        wyrm_engine_close(engines[i]);
    wyrm_model_close(model);
    return !ok;
}
