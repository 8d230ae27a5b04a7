/* OP_EXPERTS. Tokens are gathered by expert, so that each expert's weights are read once in a step. */
#include "backend/cpu/product.h"

#include <math.h>

/* An expert that some token chose, and its run of slots. */
typedef struct batch {
    int expert, first, tokens;
} batch;

/* What a slot's token is owed. */
typedef struct share {
    int row;
    float weight;
} share;

typedef struct experts_job {
    cpu_program *program;
    const op_experts *op;
    const weights *gate, *up, *down;
    int *choices;         /* [row][n_used] */
    float *probabilities; /* likewise */
    slot *slots;          /* likewise */
    int *counts, *next;   /* [n_experts] */
    int *chosen;          /* [n_chosen] experts, ascending */
    share *shares;        /* [slot] */
    float *hidden;        /* [slot][an expert's width] */
    inputs in, hidden_in;
    int n_chosen, block_tokens, task_rows;
    const int *now; /* [n_now]: the experts that the tasks run */
    int n_now;
} experts_job;

static batch batch_now(const experts_job *job, int index) {
    const int e = job->now[index];
    return (batch){e, job->next[e] - job->counts[e], job->counts[e]};
}

static void carve_job(experts_job *job, const cpu_program *p, const op_experts *o, carver *shared) {
    const int choices = p->limits.rows * o->n_used;
    const int slots = choices + (TILE_TOKENS - 1) * MIN(choices, o->n_experts);
    job->choices = CARVE(shared, int, choices);
    job->probabilities = CARVE(shared, float, choices);
    job->slots = CARVE(shared, slot, choices);
    job->counts = CARVE(shared, int, o->n_experts);
    job->next = CARVE(shared, int, o->n_experts);
    job->chosen = CARVE(shared, int, o->n_experts);
    job->shares = CARVE(shared, share, slots);
    job->hidden = carve(shared, (size_t)slots * (size_t)o->gate->rows, sizeof(float));
    job->in = inputs_carve(shared, &p->kernels, (const matrix *[]){o->gate, o->up}, 2, slots);
    job->hidden_in = inputs_carve(shared, &p->kernels, &o->down, 1, slots);
}

static int widest_input(const op_experts *o) {
    return MAX(o->gate->cols, o->down->cols);
}

static void measure_experts(const cpu_program *p, const op *o, carver *shared, carver *own) {
    carve_job(&(experts_job){0}, p, &o->experts, shared);
    workspace_carve(*own, widest_input(&o->experts), &own->used);
}

static workspace workspace_of(const experts_job *job, int thread) {
    return workspace_carve(own_scratch(job->program, thread), widest_input(job->op), NULL);
}

/* The places of the `wanted` highest scores, best first. */
static void choose_best(const float *scores, int count, int wanted, int *best) {
    for (int e = 0; e < count; e++) {
        int place = MIN(e, wanted);
        for (; place > 0 && scores[e] > scores[best[place - 1]]; place--)
            if (place < wanted)
                best[place] = best[place - 1];
        if (place < wanted)
            best[place] = e;
    }
}

static void drop_groups(const routing *rule, float *scores, int size) {
    float sums[MAX_EXPERT_GROUPS];
    int order[MAX_EXPERT_GROUPS] = {0};
    for (int g = 0; g < rule->groups; g++) {
        choose_best(scores + g * size, size, 2, order);
        sums[g] = scores[g * size + order[0]] + scores[g * size + order[1]];
    }
    choose_best(sums, rule->groups, rule->groups, order);
    for (int rank = rule->groups_used; rank < rule->groups; rank++)
        for (int e = 0; e < size; e++)
            scores[order[rank] * size + e] = -INFINITY;
}

/* These choose the experts, and return what their probabilities are to be divided by. */
static float route_by_softmax(const op_experts *o, const float *logits, int *best, float *probabilities) {
    choose_best(logits, o->n_experts, o->n_used, best);
    float sum = 0;
    for (int i = 0; i < o->n_used; i++)
        sum += probabilities[i] = expf(logits[best[i]] - logits[best[0]]);
    return sum;
}

static float route_by_sigmoid(const cpu_kernels *k, const op_experts *o, const float *logits, int *best,
                              float *probabilities) {
    const routing *rule = &o->routing;
    float all[MAX_EXPERTS], scores[MAX_EXPERTS], sum = 0;
    k->gate(all, logits, GATE_SIGMOID, NULL, o->n_experts);
    memcpy(scores, all, (size_t)o->n_experts * sizeof *all);
    if (rule->bias)
        k->blend(scores, 1, rule->bias, 1, o->n_experts);
    if (rule->groups)
        drop_groups(rule, scores, o->n_experts / rule->groups);
    choose_best(scores, o->n_experts, o->n_used, best);
    for (int i = 0; i < o->n_used; i++)
        sum += probabilities[i] = all[best[i]];
    return rule->unnormalised ? 1 : MAX(sum, LEAST_SHARES);
}

static void route_task(void *context, int row, int thread) {
    (void)thread;
    const experts_job *job = context;
    const op_experts *o = job->op;
    const float *logits = operand_row(job->program, o->router, row);
    int *best = job->choices + row * o->n_used;
    float *probabilities = job->probabilities + row * o->n_used;
    const float sum = o->routing.sigmoid
                          ? route_by_sigmoid(&job->program->kernels, o, logits, best, probabilities)
                          : route_by_softmax(o, logits, best, probabilities);
    for (int i = 0; i < o->n_used; i++)
        probabilities[i] *= (o->scales ? o->scales[best[i]] : 1) / sum;
}

/* Returns the size of the largest batch. */
static int assign_slots(experts_job *job) {
    const op_experts *o = job->op;
    const int choices = job->program->n_rows * o->n_used;
    memset(job->counts, 0, (size_t)o->n_experts * sizeof *job->counts);
    for (int i = 0; i < choices; i++)
        job->counts[job->choices[i]]++;
    int largest = 0;
    for (int e = 0, first = 0; e < o->n_experts; first += ROUND_UP(job->counts[e], TILE_TOKENS), e++) {
        job->next[e] = first;
        if (job->counts[e])
            job->chosen[job->n_chosen++] = e;
        largest = MAX(largest, job->counts[e]);
    }
    for (int i = 0; i < choices; i++) {
        const int e = job->choices[i];
        job->slots[i] = slot_among(&job->in, job->next[e]++, job->counts[e]);
        job->shares[job->slots[i].index] = (share){i / o->n_used, job->probabilities[i]};
    }
    return largest;
}

static void gather_task(void *context, int row, int thread) {
    const experts_job *job = context;
    const cpu_program *p = job->program;
    const op_experts *o = job->op;
    const workspace w = workspace_of(job, thread);
    inputs_store(&p->kernels, &job->in, operand_row(p, o->in.x, row), o->in.norm, o->in.eps,
                 job->slots + row * o->n_used, o->n_used, &w);
    if (!o->accumulate)
        memset(operand_row(p, o->out, row), 0, (size_t)o->out.width * sizeof(float));
}

static block block_for(const experts_job *job, const matrix *m, int part, batch b, int token) {
    const inputs *in = m == job->op->down ? &job->hidden_in : &job->in;
    const int row = part * job->task_rows;
    return (block){row, MIN(job->task_rows, m->rows - row), slot_among(in, b.first + token, b.tokens),
                   MIN(BLOCK_TOKENS, b.tokens - token)};
}

static float *hidden_row(const experts_job *job, int index) {
    return job->hidden + (size_t)index * (size_t)job->op->gate->rows;
}

static void expand_task(void *context, int task, int thread) {
    const experts_job *job = context;
    const cpu_kernels *k = &job->program->kernels;
    const int parts = DIV_UP(job->op->gate->rows, job->task_rows);
    const batch chosen = batch_now(job, task / parts);
    const workspace w = workspace_of(job, thread);
    for (int token = 0; token < chosen.tokens; token += BLOCK_TOKENS) {
        const block b = block_for(job, job->op->gate, task % parts, chosen, token);
        multiply_block(k, &job->gate[chosen.expert], &job->in, b, &w, w.results[0]);
        multiply_block(k, &job->up[chosen.expert], &job->in, b, &w, w.results[1]);
        for (int t = 0; t < b.tokens; t++) {
            const size_t at = (size_t)t * block_stride(b);
            k->gate(hidden_row(job, b.first.index + t) + b.first_row, w.results[0] + at,
                    (gating)job->op->activation, w.results[1] + at, b.rows);
        }
    }
}

static void store_hidden_task(void *context, int task, int thread) {
    const experts_job *job = context;
    const batch b = batch_now(job, task);
    const workspace w = workspace_of(job, thread);
    for (int i = b.first; i < b.first + b.tokens; i++)
        inputs_store(&job->program->kernels, &job->hidden_in, hidden_row(job, i), NULL, 0,
                     (slot[]){slot_among(&job->hidden_in, i, b.tokens)}, 1, &w);
}

/* A task owns some columns of the output and adds every expert to them, always in the same order. */
static void contract_task(void *context, int task, int thread) {
    const experts_job *job = context;
    const cpu_program *p = job->program;
    const workspace w = workspace_of(job, thread);
    for (int i = 0; i < job->n_now; i++) {
        const batch chosen = batch_now(job, i);
        for (int token = 0; token < chosen.tokens; token += BLOCK_TOKENS) {
            const block b = block_for(job, job->op->down, task, chosen, token);
            multiply_block(&p->kernels, &job->down[chosen.expert], &job->hidden_in, b, &w, w.results[0]);
            for (int t = 0; t < b.tokens; t++) {
                const share *s = &job->shares[b.first.index + t];
                p->kernels.blend(operand_row(p, job->op->out, s->row) + b.first_row, 1,
                                 w.results[0] + (size_t)t * block_stride(b), s->weight, b.rows);
            }
        }
    }
}

static void expand(experts_job *job, const int *experts, int count) {
    const matrix *gate = job->op->gate;
    job->now = experts;
    job->task_rows = block_rows(job->program, gate->rows * count, gate->cols, job->block_tokens);
    run_job(job->program, expand_task, job, count * DIV_UP(gate->rows, job->task_rows));
    run_job(job->program, store_hidden_task, job, count);
}

static void contract(experts_job *job, const int *experts, int count) {
    const matrix *down = job->op->down;
    job->now = experts;
    job->n_now = count;
    job->task_rows = block_rows(job->program, down->rows, down->cols, job->block_tokens);
    run_job(job->program, contract_task, job, DIV_UP(down->rows, job->task_rows));
}

/* Experts are expanded as they arrive, but summed in their own order, which keeps every bit. */
static wyrm_status run_group(experts_job *job, expert_layer *layer, const int *experts, int count,
                             wyrm_error *err) {
    int arrivals[MOST_GROUP_EXPERTS];
    memcpy(arrivals, experts, (size_t)count * sizeof *experts);
    for (expert_part part = 0; part < N_EXPERT_PARTS; part++)
        for (int done = 0, ready; done < count; done += ready) {
            TRY(expert_layer_await(layer, part, arrivals + done, count - done, &ready, err));
            if (part == EXPERT_GATE_UP)
                expand(job, arrivals + done, ready);
        }
    contract(job, experts, count);
    expert_layer_release(layer, experts, count);
    return WYRM_OK;
}

/* Each group is read while the one before it is multiplied. */
static wyrm_status run_streamed(experts_job *job, wyrm_error *err) {
    expert_layer *layer =
        expert_cache_begin(job->program->experts, job->op, job->counts, job->program->n_rows);
    const int size = expert_layer_group_size(layer), count = job->n_chosen;
    expert_layer_hold(layer, job->chosen, MIN(size, count));
    for (int first = 0; first < count; first += size) {
        const int next = MIN(first + size, count);
        expert_layer_hold(layer, job->chosen + next, MIN(size, count - next));
        TRY(run_group(job, layer, job->chosen + first, next - first, err));
    }
    return WYRM_OK;
}

static void run_experts(cpu_program *p, const cpu_op *bound) {
    const op_experts *o = &bound->op->experts;
    experts_job job = {.program = p, .op = o, .gate = bound->weights};
    job.up = job.gate + o->n_experts;
    job.down = job.up + o->n_experts;
    carver shared = shared_scratch(p);
    carve_job(&job, p, o, &shared);

    run_job(p, route_task, &job, p->n_rows);
    const int largest = assign_slots(&job);
    job.block_tokens = MIN(largest, BLOCK_TOKENS);
    run_job(p, gather_task, &job, p->n_rows);
    if (op_is_streamed(bound->op)) {
        run_streamed(&job, &p->failure);
        return;
    }
    expand(&job, job.chosen, job.n_chosen);
    contract(&job, job.chosen, job.n_chosen);
}

const op_runner experts_runner = {measure_experts, run_experts};
