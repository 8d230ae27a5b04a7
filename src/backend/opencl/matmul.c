/* Turns the ops that hold matrices into products: packs and uploads their weights, and has kernels bound. */
#include "backend/opencl/pack.h"
#include "backend/opencl/variants.h"

#include <stdlib.h>

extern const unsigned char opencl_experts[];

enum { UPLOAD_BYTES = 4 << 20, EXPERT_LANES = 64 };

static int panel_outputs(const gpu_part *p) {
    return p->up.data ? PANEL_ROWS / 2 : PANEL_ROWS;
}

static int part_panels(const gpu_part *p) {
    return DIV_UP(p->weight.rows, panel_outputs(p));
}

static size_t part_bytes(const gpu_part *p) {
    return (size_t)part_panels(p) * panel_bytes(form_of(p->weight.type), p->weight.cols);
}

static gpu_part part_slice(const gpu_part *p, int first, int rows) {
    return (gpu_part){matrix_slice(&p->weight, first, rows),
                      p->up.data ? matrix_slice(&p->up, first, rows) : p->up,
                      p->bias ? p->bias + first : NULL, p->up_bias ? p->up_bias + first : NULL,
                      (operand){p->out.buffer, p->out.offset + first, rows}};
}

/* The row that a packed row comes from, which may lie past the matrix's end. */
static int source_row(const gpu_part *p, int packed, bool *from_up) {
    const int run = TILE_ROWS / 2;
    *from_up = p->up.data && packed % TILE_ROWS >= run;
    return p->up.data ? packed / TILE_ROWS * run + packed % run : packed;
}

static void pack_part(const gpu_part *p, uint8_t *packed) {
    const size_t bytes = panel_bytes(form_of(p->weight.type), p->weight.cols);
    for (int panel = 0; panel < part_panels(p); panel++) {
        const uint8_t *rows[PANEL_ROWS];
        for (int i = 0; i < PANEL_ROWS; i++) {
            bool from_up;
            const int row = source_row(p, panel * PANEL_ROWS + i, &from_up);
            rows[i] = row < p->weight.rows ? matrix_row(from_up ? &p->up : &p->weight, row) : NULL;
        }
        pack_panel(p->weight.type, p->weight.cols, rows, packed + (size_t)panel * bytes);
    }
}

/* A little at a time, so that the host never holds much of the model. */
static wyrm_status upload_part(gpu_program *prog, const gpu_part *p, cl_mem buffer, size_t offset,
                               wyrm_error *err) {
    const size_t bytes = panel_bytes(form_of(p->weight.type), p->weight.cols);
    const int panels = MIN((int)DIV_UP(UPLOAD_BYTES, bytes), part_panels(p)),
              rows = panels * panel_outputs(p);
    uint8_t *packed = malloc((size_t)panels * bytes);
    wyrm_status status = packed ? WYRM_OK : FAIL_MEMORY(err);
    for (int first = 0; first < p->weight.rows && status == WYRM_OK; first += rows) {
        const gpu_part slice = part_slice(p, first, MIN(rows, p->weight.rows - first));
        pack_part(&slice, packed);
        status = gpu_buffer_write(prog->dev, buffer, offset, packed, part_bytes(&slice), err);
        offset += part_bytes(&slice);
        matrix_release(&slice.weight);
        matrix_release(&slice.up);
    }
    /* Reading a page maps its neighbours again. */
    matrix_release(&p->weight);
    matrix_release(&p->up);
    free(packed);
    return status;
}

static wyrm_status upload_biases(gpu_program *prog, const gpu_part *parts, gpu_product *p, wyrm_error *err) {
    for (int i = 0; i < p->n_parts; i++)
        p->finish |= parts[i].bias || parts[i].up_bias ? FINISH_BIAS : 0;
    if (!(p->finish & FINISH_BIAS))
        return gpu_upload(prog, NULL, 0, &p->bias, err);
    const size_t count = (size_t)p->panels * PANEL_ROWS;
    float *biases = calloc(count, sizeof *biases);
    if (!biases)
        return FAIL_MEMORY(err);
    for (int i = 0; i < p->n_parts; i++)
        for (int packed = 0; packed < part_panels(&parts[i]) * PANEL_ROWS; packed++) {
            bool from_up;
            const int row = source_row(&parts[i], packed, &from_up);
            const float *bias = from_up ? parts[i].up_bias : parts[i].bias;
            if (bias && row < parts[i].weight.rows)
                biases[p->part_panel[i] * PANEL_ROWS + packed] = bias[row];
        }
    const wyrm_status status = gpu_upload(prog, biases, count, &p->bias, err);
    free(biases);
    return status;
}

/* Fills in the weights of `p`: `count` parts, or for experts one part and `count` matrices like it. */
static wyrm_status upload_product(gpu_program *prog, const gpu_part *parts, int count, gpu_product *p,
                                  wyrm_error *err) {
    p->n_parts = p->routed ? 1 : count;
    p->cols = parts[0].weight.cols;
    p->finish |= parts[0].up.data ? FINISH_GATED : 0;
    for (int i = 0; i < MATMUL_MAX_PARTS; i++)
        p->part_panel[i] = INT32_MAX;
    size_t bytes = 0;
    for (int i = 0; i < count; bytes += part_bytes(&parts[i++])) {
        if (i >= p->n_parts)
            continue;
        p->origins[i] = parts[i];
        p->part_panel[i] = p->panels;
        p->part_unit[i] = (cl_int)(bytes / 16);
        p->part_form[i] = form_of(parts[i].weight.type);
        p->part_rows[i] = parts[i].weight.rows;
        p->part_column[i] = parts[i].out.offset;
        p->panels += part_panels(&parts[i]);
    }
    p->bytes = bytes;
    TRY(gpu_allocate(prog, CL_MEM_READ_ONLY, bytes, &prog->base.weight_bytes, &p->weights, err));
    size_t offset = 0;
    for (int i = 0; i < count; offset += part_bytes(&parts[i++]))
        TRY(upload_part(prog, &parts[i], p->weights, offset, err));
    return upload_biases(prog, parts, p, err);
}

static wyrm_status emit_product(gpu_program *prog, gpu_list *list, const gpu_product *p, wyrm_error *err) {
    gpu_product own = *p;
    gpu_deferred *before = &prog->deferred;
    if (list->batch == BATCH_ONE && before->reader > 0 && before->reader == prog->n_ops_bound) {
        own.x = before->norm.sum;
        own.post_norm = before->taken ? (gpu_norm){0} : before->norm;
        before->taken = true;
    }
    return gpu_emit_job(prog, list, &(gpu_job){.op = &prog->plan->ops[prog->n_ops_bound], .product = &own},
                        err);
}

/* `common` has what all of an op's products share. `factor` is indexed like the first part's output. */
static wyrm_status bind_product(gpu_program *prog, const gpu_part *parts, int count,
                                const gpu_product *common, wyrm_error *err) {
    gpu_product p = *common;
    p.out = gpu_place_of(prog, parts[0].out);
    p.out.offset = 0;
    TRY(upload_product(prog, parts, count, &p, err));
    FOR_EACH_LIST(list, prog) {
        TRY(emit_product(prog, list, &p, err));
    }
    return WYRM_OK;
}

/* How many of the first parts can be one product; 0 if even the first is too large for a buffer. */
static int count_alike(const gpu_program *prog, const gpu_part *parts, int count) {
    const int form = form_of(parts[0].weight.type);
    int other_form = form;
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        const int own = form_of(parts[i].weight.type);
        other_form = other_form == form ? own : other_form;
        bytes += part_bytes(&parts[i]);
        if (bytes > prog->dev->max_buffer || parts[i].out.buffer != parts[0].out.buffer ||
            FORM_IS_FLOAT(own) != FORM_IS_FLOAT(form) || (own != form && own != other_form))
            return i;
    }
    return count;
}

static wyrm_status bind_parts(gpu_program *prog, gpu_part *parts, int count, const gpu_product *common,
                              wyrm_error *err) {
    while (count > 0) {
        const int alike = count_alike(prog, parts, count);
        if (alike > 0) {
            TRY(bind_product(prog, parts, alike, common, err));
        } else {
            const size_t panels =
                prog->dev->max_buffer / panel_bytes(form_of(parts->weight.type), parts->weight.cols);
            const int rows = MIN((int)MAX(panels, 1) * panel_outputs(parts), parts->weight.rows);
            const gpu_part first = part_slice(parts, 0, rows);
            TRY(bind_product(prog, &first, 1, common, err));
            *parts = part_slice(parts, rows, parts->weight.rows - rows);
        }
        parts += alike;
        count -= alike;
    }
    return WYRM_OK;
}

static wyrm_status begin_product(gpu_program *prog, const normed_input *in, gpu_product *p, wyrm_error *err) {
    const gpu_place x = gpu_place_of(prog, in->x);
    *p = (gpu_product){.x = x, .factor = x, .eps = in->norm ? MAX(in->eps, 0) : -1, .norm_origin = in->norm};
    return gpu_upload(prog, in->norm, (size_t)in->x.width, &p->norm, err);
}

int gpu_activation_flags(activation a) {
    switch (a) { /* with no default, so that the compiler points out a new one */
    case ACTIVATION_SILU:
        break;
    case ACTIVATION_GELU:
        return FINISH_GELU;
    case ACTIVATION_GELU_ERF:
        return FINISH_GELU_ERF;
    case ACTIVATION_GELU_QUICK:
        return FINISH_GELU_QUICK;
    }
    return 0;
}

wyrm_status gpu_bind_matmul(gpu_program *prog, const op_matmul *o, wyrm_error *err) {
    gpu_product common;
    TRY(begin_product(prog, &o->in, &common, err));
    common.softcap = o->softcap;
    common.finish = (o->accumulate ? FINISH_ACCUMULATE : 0) | (o->softcap > 0 ? FINISH_CAPPED : 0);
    gpu_part parts[MATMUL_MAX_PARTS];
    for (int i = 0; i < o->n_parts; i++)
        parts[i] = (gpu_part){.weight = o->parts[i].weight, .bias = o->parts[i].bias, .out = o->parts[i].out};
    return bind_parts(prog, parts, o->n_parts, &common, err);
}

wyrm_status gpu_bind_glu(gpu_program *prog, const op_glu *o, wyrm_error *err) {
    gpu_product common;
    TRY(begin_product(prog, &o->in, &common, err));
    gpu_part gate = {.weight = o->gate, .bias = o->gate_bias, .out = o->out};
    if (o->up.data && o->up.type == o->gate.type) {
        gate.up = o->up;
        gate.up_bias = o->up_bias;
    } else if (!o->up.data && o->factor.width == 0) {
        common.finish = FINISH_UNGATED;
    } else {
        /* An up matrix of another type goes first, and leaves the factor in `out`. */
        if (o->up.data)
            TRY(bind_parts(prog, &(gpu_part){.weight = o->up, .bias = o->up_bias, .out = o->out}, 1, &common,
                           err));
        common.finish = FINISH_FACTOR;
        common.factor = gpu_place_of(prog, o->up.data ? o->out : o->factor);
        common.factor.offset -= o->out.offset;
    }
    common.finish |= gpu_activation_flags(o->activation);
    return bind_parts(prog, &gate, 1, &common, err);
}

/* The products of a layer of experts, in order; the first is used only if gate and up cannot be woven. */
enum { EXPERTS_UP, EXPERTS_GATE, EXPERTS_DOWN, EXPERT_PRODUCTS };

static wyrm_status upload_experts(gpu_program *prog, int count, const matrix *weights, const matrix *ups,
                                  gpu_product *p, wyrm_error *err) {
    gpu_part *parts = calloc((size_t)count, sizeof *parts);
    if (!parts)
        return FAIL_MEMORY(err);
    for (int i = 0; i < count; i++)
        parts[i] = (gpu_part){.weight = weights[i], .up = ups ? ups[i] : (matrix){0}};
    p->experts = weights;
    p->expert_ups = ups;
    const wyrm_status status = upload_product(prog, parts, count, p, err);
    free(parts);
    return status;
}

static wyrm_status scratch_rows(gpu_program *prog, gpu_scratch_slot slot, size_t rows, int width,
                                gpu_place *place, wyrm_error *err) {
    *place = (gpu_place){.stride = ROUND_UP(width, OPERAND_ALIGN)};
    return gpu_scratch(prog, slot, rows * (size_t)place->stride * sizeof(float), &place->buffer, err);
}

static wyrm_status prepare_experts(gpu_program *prog, const op_experts *o, gpu_product *p, wyrm_error *err) {
    const size_t tokens = (size_t)gpu_next_list(prog, NULL)->most_rows * (size_t)o->n_used;
    gpu_product *up = &p[EXPERTS_UP], *gate = &p[EXPERTS_GATE], *down = &p[EXPERTS_DOWN];
    TRY(begin_product(prog, &o->in, up, err));
    TRY(gpu_scratch(prog, SCRATCH_ROUTES, tokens * sizeof(cl_int), &up->routes, err));
    TRY(scratch_rows(prog, SCRATCH_HIDDEN, tokens, o->gate->rows, &up->out, err));
    up->routed = up->sharing = o->n_used;
    up->factor = up->out;
    *gate = *down = *up;

    const bool woven = o->gate->type == o->up->type &&
                       part_bytes(&(gpu_part){.weight = *o->gate, .up = *o->up}) * (size_t)o->n_experts <=
                           prog->dev->max_buffer;
    gate->finish = gpu_activation_flags(o->activation) | (woven ? 0 : FINISH_FACTOR);
    if (!woven)
        TRY(upload_experts(prog, o->n_experts, o->up, NULL, up, err));
    TRY(upload_experts(prog, o->n_experts, o->gate, woven ? o->up : NULL, gate, err));

    down->x = gate->out;
    down->eps = -1;
    down->sharing = 1;
    TRY(scratch_rows(prog, SCRATCH_PARTIAL, tokens, o->down->rows, &down->out, err));
    return upload_experts(prog, o->n_experts, o->down, NULL, down, err);
}

static gpu_source experts_source(const op_experts *o, const char *kernel) {
    gpu_source source = {.kernel = kernel, .text = opencl_experts};
    if (o->routing.sigmoid) {
        gpu_source_define(&source, "BY_SIGMOID", 1);
        gpu_source_define(&source, "EXPERTS", o->n_experts);
        gpu_source_define(&source, "NORMALISED", !o->routing.unnormalised);
    }
    return source;
}

static wyrm_status emit_route(gpu_program *prog, gpu_list *list, const op_experts *o, cl_mem bias,
                              cl_mem routes, wyrm_error *err) {
    _Static_assert((int)MAX_EXPERT_GROUPS <= (int)EXPERT_LANES, "a lane scores a group");
    const routing *rule = &o->routing;
    const gpu_source source = experts_source(o, rule->sigmoid ? "route_by_sigmoid" : "route");
    const gpu_grid grid = {.lanes = EXPERT_LANES};
    if (rule->sigmoid)
        return gpu_list_add(prog, list, &source, grid,
                            GPU_ARGS(ARG_OPERAND(prog, o->router), ARG_BUFFER(bias),
                                     ARG_INT(rule->bias != NULL), ARG_INT(rule->groups),
                                     ARG_INT(rule->groups_used), ARG_INT(o->n_used), ARG_BUFFER(routes)),
                            err);
    return gpu_list_add(
        prog, list, &source, grid,
        GPU_ARGS(ARG_OPERAND(prog, o->router), ARG_INT(o->n_experts), ARG_INT(o->n_used), ARG_BUFFER(routes)),
        err);
}

wyrm_status gpu_bind_experts(gpu_program *prog, const op_experts *o, wyrm_error *err) {
    gpu_product products[EXPERT_PRODUCTS];
    cl_mem scales, bias;
    TRY(prepare_experts(prog, o, products, err));
    TRY(gpu_upload(prog, o->scales, (size_t)o->n_experts, &scales, err));
    TRY(gpu_upload(prog, o->routing.bias, (size_t)o->n_experts, &bias, err));
    const gpu_product *down = &products[EXPERTS_DOWN];
    const gpu_source mix = experts_source(o, "mix_experts");
    FOR_EACH_LIST(list, prog) {
        TRY(emit_route(prog, list, o, bias, down->routes, err));
        for (int i = 0; i < EXPERT_PRODUCTS; i++)
            if (products[i].weights)
                TRY(emit_product(prog, list, &products[i], err));
        TRY(gpu_list_add(prog, list, &mix,
                         (gpu_grid){.lanes = EXPERT_LANES, .groups1 = DIV_UP(o->out.width, EXPERT_LANES)},
                         GPU_ARGS(ARG_OPERAND(prog, o->router), ARG_INT(o->n_used), ARG_BUFFER(down->routes),
                                  ARG_BUFFER(scales), ARG_INT(o->scales != NULL), ARG_PLACE(down->out),
                                  ARG_OPERAND(prog, o->out), ARG_INT(o->out.width), ARG_INT(o->accumulate)),
                         err));
    }
    return WYRM_OK;
}
