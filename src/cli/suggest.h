/* "Did you mean": the nearest of some names to a mistyped one. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include "base/str.h"

/* Start from {.typed = ...}. `best` is empty until something is offered. */
typedef struct suggestion {
    str typed, best;
    int distance;
} suggestion;

void suggestion_offer(suggestion *s, str name);

/* Whether `best` is near enough to be what was meant. */
bool suggestion_is_likely(const suggestion *s);

#endif
