/* Experts. Each row's choices are sorted by expert, so that an expert is one group of rows in a gated product
 * and then in a matmul. A row's results are added up in the order of its choices. */
#ifndef HEXAGON_EXPERTS_H
#define HEXAGON_EXPERTS_H

#include "matmul.h"

/* The indices of the k highest scores, the highest first and the lower index on a tie. They are distinct
 * whatever the scores are. */
static void find_highest(const float *scores, int n, int k, int32_t *best) {
    float least = 0;
    for (int i = 0; i < n; i++) {
        const float score = scores[i];
        if (i >= k && !(score > least))
            continue;
        int at = MIN(i, k - 1);
        for (; at > 0 && score > scores[best[at - 1]]; at--)
            best[at] = best[at - 1];
        best[at] = i;
        least = scores[best[MIN(i, k - 1)]];
    }
}

/* Only the groups whose two highest scores have the highest sums take part. */
static void drop_groups(const dsp_experts *o, float *scores) {
    const int size = o->n_experts / o->groups;
    float sums[DSP_EXPERT_GROUPS];
    int32_t order[DSP_EXPERT_GROUPS];
    for (int g = 0; g < o->groups; g++) {
        int32_t best[2] = {0, 0};
        find_highest(scores + g * size, size, 2, best);
        sums[g] = scores[g * size + best[0]] + scores[g * size + best[1]];
    }
    find_highest(sums, o->groups, o->groups, order);
    for (int rank = o->groups_used; rank < o->groups; rank++)
        for (int e = 0; e < size; e++)
            scores[order[rank] * size + e] = LOWEST;
}

static void route_task(void *job, int row, int worker) {
    const context *c = job;
    const dsp_experts *o = &c->op->experts;
    const int n = o->n_experts, used = o->n_used;
    const float *logits = row_of(c, o->router, row), *scales = place(c, o->scales);
    const vec *bias = place(c, o->bias);
    vec *sigmoids = private_of(c, worker), *scores = sigmoids + lanes_up(n) / LANES;
    for (int i = 0; o->sigmoid && i * LANES < n; i++) {
        sigmoids[i] = f_sigmoid(load(logits + i * LANES, n - i * LANES));
        scores[i] = bias ? f_add(sigmoids[i], bias[i]) : sigmoids[i];
    }
    if (o->groups)
        drop_groups(o, (float *)scores);
    int32_t *chosen = (int32_t *)place(c, o->chosen) + row * used;
    float *shares = (float *)place(c, o->shares) + row * used, sum = 0;
    find_highest(o->sigmoid ? (const float *)scores : logits, n, used, chosen);
    for (int j = 0; j < used; j++)
        sum += shares[j] = o->sigmoid ? ((const float *)sigmoids)[chosen[j]]
                                      : exponential(logits[chosen[j]] - logits[chosen[0]]);
    const float whole = o->unnormalised ? 1 : 1 / MAX(sum, o->least_sum);
    for (int j = 0; j < used; j++)
        shares[j] *= scales ? whole * scales[chosen[j]] : whole;
}

/* Gives each choice a row of the products, which takes the expert's place in `chosen`. The groups that are
 * large enough for HMX come first. Returns the end of the groups. */
static row_group *sort_choices(const context *c, row_group *group) {
    const dsp_experts *o = &c->op->experts;
    const int n = o->n_experts, used = o->n_used, n_choices = c->n_rows * used;
    int32_t *chosen = place(c, o->chosen), *owners = place(c, o->owners);
    int32_t *counts = (int32_t *)private_of(c, 0), *next = counts + n;
    for (int i = 0; i * LANES < n; i++)
        ((vec *)counts)[i] = Q6_V_vzero();
    for (int i = 0; i < n_choices; i++)
        counts[chosen[i]]++;
    for (int large = c->n_rows >= HMX_LEAST_ROWS, first = 0; large >= 0; large--) {
        for (int e = 0; e < n; e++) {
            if (counts[e] == 0 || (counts[e] >= HMX_LEAST_ROWS) != large)
                continue;
            *group++ = (row_group){e * o->expert_bytes, next[e] = first, counts[e]};
            first += counts[e];
        }
    }
    for (int row = 0; row < c->n_rows; row++) {
        for (int j = 0; j < used; j++, chosen++) {
            *chosen = next[*chosen]++;
            owners[*chosen] = row;
        }
    }
    return group;
}

static void mix_task(void *job, int row, int worker) {
    const context *c = job;
    const dsp_experts *o = &c->op->experts;
    const dsp_matmul *down = &((const dsp_op *)place(c, o->products))[1].matmul;
    const int width = o->out.width, used = o->n_used;
    const int32_t *chosen = (const int32_t *)place(c, o->chosen) + row * used;
    const float *shares = (const float *)place(c, o->shares) + row * used;
    float *out = row_of(c, o->out, row);
    vec *const sums = private_of(c, worker), *const end = sums + fours_up(width) / LANES;
    prefetch(row_of(c, down->outs[0], chosen[0]), width * sizeof(float));
    for (int j = 0; j < used; j++) {
        prefetch(j + 1 < used ? row_of(c, down->outs[0], chosen[j + 1]) : out, width * sizeof(float));
        const vec *y = (const vec *)row_of(c, down->outs[0], chosen[j]);
        const four share = four_of(splat(shares[j]));
        for (vec *sum = sums; j == 0 && sum < end; sum += 4, y += 4)
            scatter4(sum, 1, f4_multiply(gather4(y, 1), share));
        for (vec *sum = sums; j > 0 && sum < end; sum += 4, y += 4)
            scatter4(sum, 1, f4_add_product(gather4(sum, 1), gather4(y, 1), share));
    }
    for (int i = 0; i < width; i += FOUR_LANES) {
        const four sum = gather4(sums + i / LANES, 1);
        store4(out + i, o->accumulate ? f4_add(sum, load4(out + i, width - i)) : sum, width - i);
    }
}

static void experts(context *c, grouped_product *multiply) {
    static row_group groups[DSP_EXPERTS_MOST];
    const dsp_experts *o = &c->op->experts;
    workers_run(route_task, c, c->n_rows);
    const row_group *end = sort_choices(c, groups);
    context choices = *c;
    choices.op = place(c, o->products);
    choices.owners = place(c, o->owners);
    multiply(&choices, groups, end);
    choices.op++;
    multiply(&choices, groups, end);
    workers_run(mix_task, c, c->n_rows);
}

#endif
