/* How often one class of guesses has lately been right. */
#ifndef GENERATE_DRAFT_HITS_H
#define GENERATE_DRAFT_HITS_H

#include <stdbool.h>

typedef struct hit_record {
    float guesses, hits;
} hit_record;

static inline void hits_fade(hit_record *r) {
    enum { MEMORY = 96 }; /* guesses, beyond which the older count for little */
    const float kept = 1 - 1.0f / MEMORY;
    *r = (hit_record){r->guesses * kept, r->hits * kept};
}

static inline void hits_note(hit_record *r, bool hit) {
    hits_fade(r);
    *r = (hit_record){r->guesses + 1, r->hits + (float)hit};
}

/* Starting from an `assumed` chance that is worth `weight` guesses. */
static inline float hits_chance(hit_record r, float assumed, float weight) {
    return (r.hits + assumed * weight) / (r.guesses + weight);
}

#endif
