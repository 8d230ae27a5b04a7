/* Whether a model fits this machine, and about how fast it generates. Nothing is loaded or timed. Include
 * <wyrm.h>, not this file. */
#ifndef WYRM_ESTIMATE_H
#define WYRM_ESTIMATE_H

#include "engine.h"

enum { WYRM_DEFAULT_CONTEXT = 16384 }; /* the most that a `context` of -1 gives */

typedef enum wyrm_fit {
    WYRM_FIT_PACKED,   /* in the memory that is free now */
    WYRM_FIT_MAPPED,   /* only with weights read from the file, which is slower */
    WYRM_FIT_TOO_LARGE /* it would be refused, or be read from storage again and again */
} wyrm_fit;

typedef struct wyrm_estimate {
    wyrm_fit fit;
    uint64_t weight_bytes;
    uint64_t other_bytes; /* scratch, and the KV cache of a full `context`; 0 if the model would be refused */
    int context;
    uint64_t free_bytes; /* less a reserve for the system; 0 if unknown */
    double generation;   /* tokens a second in a short context; 0 if no stored speed tells */
    char basis[128];     /* the stored speed that this was scaled from */
    /* None of the above counts what the model's drafters and its image encoder take, once they are loaded. */
    uint64_t draft_bytes, image_bytes;
    uint64_t spare_bytes; /* the free memory that the model leaves for those; huge if unknown */
} wyrm_estimate;

/* By the memory plan for the CPU with these options, which may be NULL. */
WYRM_API wyrm_status wyrm_estimate_model(const wyrm_model *model, const wyrm_engine_options *options,
                                         wyrm_estimate *estimate, wyrm_error *err);

/* For a model that is not at hand, from the bytes of its weights and of those that each token reads. Neither
 * includes a table that is only read a row at a time. */
WYRM_API wyrm_estimate wyrm_estimate_size(uint64_t weight_bytes, uint64_t token_bytes);

#endif
