#include "generate/draft/guesser.h"

#include <math.h>

/* A drafter that is never right loses these shares of a reply's time: the first at once, for the length that
 * is expected, and the second as it goes, by trying again. */
#define FIRST_CREDIT 0.012f
#define CREDIT_PER_TOKEN 0.005f
#define MOST_CREDIT 16.0f

#define MOST_READING 0.03f /* of the rest of a reply, to spend on giving a draft model more of the text */

enum { LEAST_TAIL = 32, MOST_SHARING_DRAFTS = 32 };

/* What is assumed of guesses with at least this probability in the drafter's own eyes. */
static const struct {
    float least, chance;
} classes[SURENESS_CLASSES] = {{0, 0.3f},     {0.2f, 0.42f}, {0.4f, 0.58f},
                               {0.6f, 0.75f}, {0.8f, 0.88f}, {0.95f, 0.98f}};

#define USUAL_CHANCE 0.65f
#define ASSUMED_GUESSES 6.0f /* that each assumption is worth */

wyrm_status guesser_init(guesser *g, wyrm_draft_source source, wyrm_engine *engine, int index,
                         wyrm_error *err) {
    *g = (guesser){.source = source, .engine = engine, .sequence = index};
    wyrm_engine *small = source == WYRM_DRAFT_MODEL ? engine_small(engine) : NULL;
    return small ? small_init(&g->small, small, index, err) : WYRM_OK;
}

void guesser_free(guesser *g) {
    small_free(&g->small);
}

void guesser_begin(guesser *g, int reply) {
    *g = (guesser){g->source, g->engine, g->sequence, g->small, .credit = FIRST_CREDIT * (float)reply};
    if (g->small.engine)
        small_forget(&g->small);
}

void guesser_add(guesser *g, wyrm_token token) {
    guesser_earn(g, CREDIT_PER_TOKEN);
    if (g->confirmed == g->count) {
        hits_fade(&g->overall); /* so that one that is not used is tried again */
        return;
    }
    const bool hit = g->tokens[g->confirmed] == token;
    hits_note(&g->records[g->classes[g->confirmed]], hit);
    hits_note(&g->overall, hit);
    g->confirmed = hit ? g->confirmed + 1 : g->count;
}

void guesser_earn(guesser *g, float gain) {
    g->credit = MIN(g->credit + gain, MOST_CREDIT);
}

/* Without credit it goes on only for its first few guesses, or while half of them are right. */
static bool may_spend(const guesser *g, float cost) {
    return cost < g->credit || g->overall.hits + 1 >= g->overall.guesses / 2;
}

bool guesser_prepare(guesser *g, const ngrams *text, int remaining, float *backlog) {
    g->count = g->confirmed = 0;
    *backlog = 0;
    const bool is_head = g->source == WYRM_DRAFT_HEAD;
    if (!may_spend(g, 0) ||
        (is_head ? !head_can_guess(g->engine, g->sequence, text->length) : !engine_small(g->engine)))
        return false;
    g->cost = engine_guess_cost(g->engine, g->sequence, g->source);
    if (is_head)
        return true;
    const float allowed = MIN(g->credit * 0.6f, MOST_READING * (float)remaining);
    g->tail = (int)fmaxf(fminf(allowed / g->cost.row, (float)text->length), LEAST_TAIL);
    const float reading = g->cost.row * (float)(small_unread(&g->small, text->length, g->tail) - 1);
    *backlog = reading / (float)MIN(1 + remaining / 2, MOST_SHARING_DRAFTS);
    return may_spend(g, reading);
}

/* The token with the highest score, and its probability. */
static wyrm_token best_of(wyrm_scores scores, float *probability) {
    enum { NEGLIGIBLE = 12 };
    int best = 0;
    float top = scores.logits[0], total = 0;
    for (int i = 1; i < scores.count; i++)
        if (scores.logits[i] > top)
            top = scores.logits[best = i];
    for (int i = 0; i < scores.count; i++)
        if (scores.logits[i] > top - NEGLIGIBLE)
            total += expf(scores.logits[i] - top);
    *probability = 1 / total;
    return scores.ids ? scores.ids[best] : best;
}

static bool run_step(guesser *g, const ngrams *text, wyrm_scores *scores) {
    const bool is_head = g->source == WYRM_DRAFT_HEAD;
    g->credit -= g->cost.step;
    if (g->count > 0)
        return is_head ? head_guess_next(g->engine, g->sequence, g->tokens[g->count - 1], scores)
                       : small_guess_next(&g->small, g->tokens[g->count - 1], scores);
    if (is_head)
        return head_guess_first(g->engine, g->sequence, text->tokens, text->length, scores);
    g->credit -= g->cost.row * (float)(small_unread(&g->small, text->length, g->tail) - 1);
    return small_guess_first(&g->small, text->tokens, text->length, g->tail, scores);
}

float guesser_extend(guesser *g, const ngrams *text) {
    wyrm_scores scores;
    if (!run_step(g, text, &scores))
        return 0;
    float probability;
    g->tokens[g->count] = best_of(scores, &probability);
    int index = SURENESS_CLASSES - 1;
    while (index > 0 && classes[index].least > probability)
        index--;
    g->classes[g->count++] = index;
    /* It may be sure and wrong, so its word counts only as its record grows. */
    const float assumed = MIN(classes[index].chance, (1 + guesser_usual_chance(g)) / 2);
    return hits_chance(g->records[index], assumed, ASSUMED_GUESSES);
}

float guesser_usual_chance(const guesser *g) {
    return hits_chance(g->overall, USUAL_CHANCE, ASSUMED_GUESSES);
}

float guesser_hoped_chance(const guesser *g) {
    const float usual = guesser_usual_chance(g);
    const float doubt = sqrtf(usual * (1 - usual) / (g->overall.guesses + ASSUMED_GUESSES));
    return g->credit > 0 ? MIN(usual + 1.5f * doubt, 1) : usual;
}
