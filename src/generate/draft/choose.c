/* Chooses among n-grams, a draft model and a prediction head, for each sequence and each step. */
#include "generate/draft/draft.h"

typedef struct choice {
    const forecast *costs;
    draft_offer *const *offers;
    int count, room;
} choice;

/* The speed that the step promises with this offer for one of its sequences. */
static float rate_with(const choice *c, draft *d, draft_offer offer) {
    d->offer = offer;
    return lengths_choose(c->costs, c->offers, c->count, c->room);
}

static float chance_before(const draft_offer *o, int index) {
    return index ? o->chances[index - 1] : 1;
}

/* The guesses that have been made, and then those that the guesser could make. */
static draft_offer with_more_guesses(draft_offer o, const guesser *g, float chance, int most) {
    for (o.made = o.most; o.most < most; o.most++)
        o.chances[o.most] = chance_before(&o, o.most) * chance;
    o.guess = g->cost.step;
    return o;
}

/* The same guesses, and then the rest of the n-grams' if theirs begins with them. */
static draft_offer with_ngrams(draft_offer o, const draft_offer *ngram) {
    for (; o.most < ngram->most; o.most++)
        o.chances[o.most] = chance_before(&o, o.most) * ngram->chances[o.most] / chance_before(ngram, o.most);
    return o;
}

/* Guesses for as long as that promises more than stopping does. The tokens go in place of the n-grams'. */
static void guess(const choice *c, draft *d, guesser *g, draft_offer ngram, float backlog) {
    wyrm_token *guessed = d->text.tokens + d->text.length;
    draft_offer made = {.unread = ngram.unread, .least = ngram.least, .spent = backlog};
    do {
        float chance = guesser_extend(g, &d->text);
        made.spent += g->cost.step;
        if (chance == 0 || draft_ends_at(d, g->tokens[made.most]))
            break;
        if (made.most < ngram.most && guessed[made.most] == g->tokens[made.most])
            chance = MAX(chance, ngram.chances[made.most] / chance_before(&ngram, made.most));
        else if (made.most < ngram.most &&
                 ngram.chances[made.most] / chance_before(&ngram, made.most) > chance)
            break;
        else
            ngram.most = 0;
        guessed[made.most] = g->tokens[made.most];
        made.chances[made.most] = chance_before(&made, made.most) * chance;
        made.most++;
    } while (rate_with(c, d, with_more_guesses(made, g, guesser_usual_chance(g), d->most)) >
             rate_with(c, d, with_ngrams(made, &ngram)));
    d->offer = with_ngrams(made, &ngram);
    d->guesser = g;
}

static void choose_source(const choice *c, draft *d) {
    const draft_offer ngram = d->offer;
    guesser *best = NULL;
    float best_rate = 0, best_backlog = 0, backlog;
    for (guesser *g = d->guessers; d->most > 0 && g < d->guessers + N_GUESSERS; g++) {
        if (d->options.skips & g->source || !guesser_prepare(g, &d->text, d->remaining, &backlog))
            continue;
        if (best_rate == 0)
            best_rate = rate_with(c, d, ngram);
        const draft_offer none = {.unread = ngram.unread, .least = ngram.least, .spent = backlog};
        const float rate = rate_with(c, d, with_more_guesses(none, g, guesser_hoped_chance(g), d->most));
        if (rate > best_rate && d->offer.chosen > 0) {
            best = g;
            best_rate = rate;
            best_backlog = backlog;
        }
    }
    d->offer = ngram;
    if (best)
        guess(c, d, best, ngram, best_backlog);
}

void drafts_choose(const forecast *costs, draft *const *drafts, int count, int room) {
    if (room <= 0 || count >= WYRM_DRAFT_ROWS)
        return;
    draft_offer *offers[WYRM_DRAFT_ROWS] = {0};
    for (int i = 0; i < count; i++)
        offers[i] = &drafts[i]->offer;
    const choice c = {costs, offers, count, room};
    for (int i = 0; i < count; i++)
        choose_source(&c, drafts[i]);
    lengths_choose(costs, offers, count, room);
    for (int i = 0; i < count; i++)
        if (drafts[i]->guesser)
            guesser_earn(drafts[i]->guesser,
                         forecast_rows(costs, count) - forecast_rows(costs, count + offers[i]->chosen));
}
