/* What the APIs' lists of models share. Nothing here loads one. */
#ifndef SERVER_LISTING_H
#define SERVER_LISTING_H

#include "server/request.h"

/* JSON's null leaves the model out of a list. */
typedef json_t *row_writer(const model_file *file, const model_summary *summary);

/* An array with a row for each model that the server can run. */
wyrm_status listing_gather(const request *r, row_writer *write, json_t **rows, wyrm_error *err);
wyrm_status listing_describe(request *r, str name, row_writer *write, json_t **row, wyrm_error *err);

/* The body's `model`, or the `name` of older clients. */
wyrm_status ollama_name(const request *r, str *name, wyrm_error *err);

/* In Ollama's words. */
json_t *listing_capabilities(unsigned abilities);
time_t listing_date(const model_file *file);
/* ISO 8601, in UTC. */
json_t *json_of_time(time_t when);

#endif
