#include "text/sample/select.h"

#include "base/random.h"
#include "base/util.h"

#include <float.h>
#include <math.h>

enum { BLOCK = 32 }; /* logits to a word of the mask */

static void swap(candidate *a, candidate *b) {
    const candidate held = *a;
    *a = *b;
    *b = held;
}

static inline bool read_candidate(const select_source *source, int i, candidate *c) {
    *c = (candidate){source->scores.logits[i], source->scores.ids ? source->scores.ids[i] : i, 1};
    if (source->mask && !(source->mask[c->token / BLOCK] >> (c->token % BLOCK) & 1))
        return false;
    if (source->adjust)
        c->logit = source->adjust(source->user, c->token, c->logit);
    if (c->logit > FLT_MAX)
        c->logit = FLT_MAX;
    return c->logit > -INFINITY;
}

/* The heap has its worst candidate on top. */
static void sift_down(candidate *heap, int count, int at) {
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && candidate_is_better(heap[child], heap[child + 1]);
        if (!candidate_is_better(heap[at], heap[child]))
            break;
        swap(&heap[at], &heap[child]);
    }
}

static void sort_heap(candidate *heap, int count) {
    for (int n = count - 1; n > 0; n--) {
        swap(&heap[0], &heap[n]);
        sift_down(heap, n, 0);
    }
}

void select_sort(candidate *items, int count) {
    for (int at = count / 2; at-- > 0;)
        sift_down(items, count, at);
    sort_heap(items, count);
}

/* Written so that compilers vectorise it: nearly every block of a vocabulary ends here. */
static bool any_reaches(const float *logits, float bar) {
    int any = 0;
    for (int i = 0; i < BLOCK; i++)
        any |= -(logits[i] >= bar);
    return any;
}

int select_best(const select_source *source, int k, candidate *out) {
    const wyrm_scores scores = source->scores;
    int count = 0;
    float bar = -INFINITY; /* what a logit must reach, before any penalty, to matter */
    for (int first = 0; first < scores.count; first += BLOCK) {
        const int end = MIN(first + BLOCK, scores.count);
        if ((source->mask && !scores.ids && !source->mask[first / BLOCK]) ||
            (end - first == BLOCK && !any_reaches(scores.logits + first, bar)))
            continue;
        for (int i = first; i < end; i++) {
            candidate c;
            if (scores.logits[i] < bar || !read_candidate(source, i, &c))
                continue;
            if (count < k) {
                int at = count++;
                for (out[at] = c; at > 0 && candidate_is_better(out[(at - 1) / 2], out[at]);
                     at = (at - 1) / 2)
                    swap(&out[at], &out[(at - 1) / 2]);
            } else if (candidate_is_better(c, out[0])) {
                out[0] = c;
                sift_down(out, count, 0);
            }
            if (count == k && !source->may_raise)
                bar = out[0].logit;
        }
    }
    sort_heap(out, count);
    return count;
}

int select_all(const select_source *source, candidate *out) {
    int count = 0;
    for (int i = 0; i < source->scores.count; i++)
        count += read_candidate(source, i, &out[count]);
    return count;
}

/* Quickselect: [0, low) is kept, [high, count) is not, and `goal` is what the kept ones still lack. */
int select_by_weight(candidate *items, int count, double goal) {
    uint64_t random = 0;
    int low = 0, high = count;
    goal = MAX(goal, DBL_MIN);
    while (low < high && goal > 0) {
        swap(&items[low + random_below(&random, high - low)], &items[high - 1]);
        const candidate pivot = items[high - 1];
        int middle = low;
        double weight = 0;
        for (int i = low; i < high - 1; i++) {
            if (candidate_is_better(items[i], pivot)) {
                weight += items[i].weight;
                swap(&items[i], &items[middle++]);
            }
        }
        swap(&items[middle], &items[high - 1]);
        if (weight >= goal) {
            high = middle;
        } else {
            goal -= weight + pivot.weight;
            low = middle + 1;
        }
    }
    return low;
}

int select_count(candidate *items, int count, int k) {
    if (count <= k)
        return count;
    for (int i = 0; i < count; i++)
        items[i].weight = 1;
    return select_by_weight(items, count, k);
}
