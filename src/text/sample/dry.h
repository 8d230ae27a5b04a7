/* DRY: a penalty for each token that would lengthen a repeat of earlier text. Only dry_init allocates. */
#ifndef TEXT_SAMPLE_DRY_H
#define TEXT_SAMPLE_DRY_H

#include "base/str.h"
#include "text/sample/history.h"
#include "wyrm/sampler.h"

/* {0} is off. */
typedef struct dry {
    const wyrm_vocab *vocab;
    float multiplier, base;
    int allowed;
    token_history history;
    strbuf breakers;                       /* each is terminated */
    char tail[WYRM_MAX_DRY_BREAKER_BYTES]; /* the last bytes of the text, with zeros before them */
    size_t unbroken;                       /* tokens since the one in which a breaker last ended */
    uint32_t *matches;                     /* [window] */
    float *penalties;                      /* [vocabulary]; from dry_penalize until the next change */
    bool penalized;
} dry;

/* Free it even if this fails. */
wyrm_status dry_init(dry *d, const wyrm_vocab *vocab, const wyrm_sampling *settings, wyrm_error *err);
void dry_free(dry *d);
void dry_clear(dry *d);
void dry_add(dry *d, wyrm_token token);
void dry_penalize(dry *d);

#endif
