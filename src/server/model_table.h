/* The server's models: which are open, which are loaded, and who is using them. Requests hold a model from
 * their own threads. Only the thread that tends the table loads and unloads, one model at a time. */
#ifndef SERVER_MODEL_TABLE_H
#define SERVER_MODEL_TABLE_H

#include "server/served_model.h"

typedef struct model_table model_table;

/* Opens the named model, if there is one. `options` must outlive the table. Close it even if this fails. */
wyrm_status table_open(const server_options *options, model_table **table, wyrm_error *err);
/* Once nothing is held. NULL is allowed. */
void table_close(model_table *t);

/* These three are for the tending thread. The second does one thing that is due, or waits a while for one. */
wyrm_status table_load_named(model_table *t, wyrm_error *err);
void table_tend(model_table *t, double seconds);
/* Ends every job and every wait, present and future. */
void table_stop(model_table *t);

/* NULL if the server has no named model. Otherwise it stays open, and `*context` is its latest. */
const served_model *table_named(model_table *t, int *context);

/* Opens the model unless it is open. `*context` is that of its last load, or else the one that it expects. */
wyrm_status table_hold(model_table *t, const model_file *file, const served_model **model, int *context,
                       wyrm_error *err);
void table_release(model_table *t, const served_model *model);

typedef struct load_request {
    int most_waiting;              /* if as many wait already, it fails with WYRM_ERR_BUSY */
    bool (*abandoned)(void *user); /* asked while it waits; it then fails with WYRM_ERR_CANCELLED */
    void *user;
} load_request;

/* Waits until a held model is loaded, and keeps it so until table_end_use. */
wyrm_status table_use(model_table *t, const served_model *model, const load_request *how,
                      const loaded_model **loaded, wyrm_error *err);
/* The same if it is loaded now, and otherwise NULL. */
const loaded_model *table_peek(model_table *t, const served_model *model);
/* After either. Only `work` restarts the model's idle time, and makes it the most recently used. */
void table_end_use(model_table *t, const served_model *model, bool work);

/* How long a held model stays loaded when idle, until its next load: for ever if negative, and as its
 * settings say if NAN. */
void table_keep(model_table *t, const served_model *model, double seconds);

typedef enum model_state { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED, MODEL_SLEEPING } model_state;

typedef struct model_summary {
    model_facts facts;
    model_state state;
    int context;
    double last_used;                /* in clock_seconds(); 0 if never */
    double seconds_left;             /* until it is unloaded; negative for never */
    uint64_t bytes, offloaded_bytes; /* of memory, as it was loaded */
} model_summary;

/* Loads nothing, and opens a file only the first time. Fails for one that is no model that wyrm can run. */
wyrm_status table_summarize(model_table *t, const model_file *file, model_summary *summary, wyrm_error *err);

/* The memory of the loaded models, as they were loaded. */
uint64_t table_loaded_bytes(model_table *t);

/* Keeps the wake lock between a call with true and one with false, even if no model is loaded. */
void table_stay_awake(model_table *t, bool begins);

/* The sums over all models since the start. `failed` is set only for the named model. */
wyrm_scheduler_info table_counts(model_table *t);

#endif
