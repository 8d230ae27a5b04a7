/* Follows one text through a grammar, a token at a time. Only matcher_new allocates. */
#ifndef TEXT_GRAMMAR_MATCHER_H
#define TEXT_GRAMMAR_MATCHER_H

#include "base/str.h"
#include "wyrm/grammar.h"

typedef struct matcher matcher;

wyrm_status matcher_new(const wyrm_grammar *grammar, matcher **result, wyrm_error *err);
void matcher_free(matcher *m);

bool matcher_allows(matcher *m, wyrm_token token);
/* A bit for each token that matcher_allows, valid until the next call. */
const uint32_t *matcher_mask(matcher *m);
/* After a token that is not allowed, none is. */
void matcher_advance(matcher *m, wyrm_token token);
bool matcher_satisfied(const matcher *m);

/* Whether `root` can begin with `text`, or with the special token of that spelling. */
bool matcher_begins_with(matcher *m, str text);

#endif
