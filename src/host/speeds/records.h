/* The tuning file, whose format is in docs/tuning.md. */
#ifndef HOST_SPEEDS_RECORDS_H
#define HOST_SPEEDS_RECORDS_H

#include "base/json_values.h"
#include "host/speeds/speeds.h"

enum { MAX_RECORDS = 256 };

/* How one device did with one shape of model. */
typedef struct speed_record {
    uint64_t key, machine;      /* the second is part of the first */
    char device[16], model[96]; /* for people to read */
    int64_t time;               /* seconds since 1970 */
    device_speed speed;         /* without its back end */
    wyrm_error failure;         /* instead of a speed */
} speed_record;

/* Start from {0}. */
typedef struct record_list {
    speed_record *records; /* oldest first */
    size_t count, capacity;
} record_list;

/* Keeps the sound records even when it fails: with WYRM_ERR_FORMAT for damage, and WYRM_ERR_UNSUPPORTED for a
 * later format. */
wyrm_status records_parse(str bytes, record_list *list, wyrm_error *err);
/* The same from the file, which need not exist. */
wyrm_status records_read(record_list *list, wyrm_error *err);
void records_free(record_list *list);

const speed_record *records_find(const record_list *list, uint64_t key);

/* An object with its device, and its times and settings or its failure. */
json_t *record_describe(const speed_record *record);

/* Merges them into the file. A probe's record does not replace a tuned one. */
wyrm_status records_store(const speed_record *records, int count, wyrm_error *err);
/* Fails as storing is bound to. */
wyrm_status records_check_writable(wyrm_error *err);
void records_forget_failures(void);

/* key.c: a stored speed depends on the machine, the driver, the model's shape and some of the user's options.
 * This is of the CPU's cores and this release of wyrm. */
uint64_t machine_key(void);
/* A record with its key, names and time, and no result yet. It loads no driver. */
speed_record record_begin(const wyrm_model *model, const wyrm_engine_options *options, const backend *b,
                          bool mapped);
speed_record record_begin_encoder(const tower *t, const wyrm_engine_options *options, const backend *b);

#endif
