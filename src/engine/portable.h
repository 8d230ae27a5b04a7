/* Sequences to and from the portable form. The prompt cache and slot files reach the devices only this way.
 * Rows are packed as page_form.h describes. After WYRM_ERR_DEVICE another device may have taken over, and
 * sequences may have lost tokens. */
#ifndef ENGINE_PORTABLE_H
#define ENGINE_PORTABLE_H

#include "engine/sequence.h"

static inline size_t portable_rows_bytes(const wyrm_engine *e, page_pool pool, int rows) {
    return engine_layout(e)->page_bytes[pool] / PAGE_TOKENS * (size_t)rows;
}

/* A length that a sequence can go on from: one of its checkpoints, or its end. */
typedef struct resume_point {
    int length;
    int first_page, end_page;    /* the entries of the window's page table that it needs */
    const int32_t *window_pages; /* from first_page */
    const float *state;          /* NULL at the end, where the device has it */
} resume_point;

/* Only the length and the range of pages. */
resume_point resume_point_at(const wyrm_engine *e, int length);
/* A sequence's points are numbered from 0 to n_checkpoints, the last being its end. */
resume_point resume_point_of(const wyrm_engine *e, const sequence *s, int number);

/* Both refuse values that are not finite, which would otherwise outlive the fault that made them. */
wyrm_status portable_export_rows(wyrm_engine *e, page_pool pool, int32_t page, int rows, void *packed,
                                 wyrm_error *err);
wyrm_status portable_export_state(wyrm_engine *e, int index, const resume_point *point, float *state,
                                  wyrm_error *err);

/* A whole page of the full pool, of which only the first `needed` rows have to exist. */
wyrm_status portable_export_page(wyrm_engine *e, int32_t page, int needed, void *whole, wyrm_error *err);

/* To import: cut to what can stay, bring in the pages and the state that are missing, and commit.
 * After a failure, clear the sequence. `page` is an entry of the sequence's page table. */
void portable_cut(wyrm_engine *e, int index, int length);
wyrm_status portable_import_rows(wyrm_engine *e, int index, page_pool pool, int page, int rows,
                                 const void *packed, wyrm_error *err);
wyrm_status portable_import_state(wyrm_engine *e, int index, const float *state, wyrm_error *err);
/* Lengthens the sequence to the first `length` of `tokens`. */
void portable_commit(wyrm_engine *e, int index, const wyrm_token *tokens, int length);

/* Notes that the sequence's keys and values are only approximate from this position on, which is above 0. */
void portable_mark_shifted(wyrm_engine *e, int index, int from);
/* Returns the sequence's `rejected`, and clears it. */
int portable_take_rejected(wyrm_engine *e, int index);

/* Holds on to a sequence's full-attention pages, so that they can be exported after it has changed. */
void portable_hold_pages(wyrm_engine *e, int index, int32_t *pages, int count);
void portable_release_pages(wyrm_engine *e, int32_t *pages, int count);

/* Of all the pages and checkpoints that anyone holds. */
size_t portable_bytes_in_use(const wyrm_engine *e);
/* The most that one sequence of `length` tokens can hold. */
size_t portable_bytes_at_most(const wyrm_engine *e, int length);

#endif
