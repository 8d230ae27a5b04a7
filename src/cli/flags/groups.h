/* Flags that several commands share, with llama.cpp's names and meanings. */
#ifndef CLI_FLAGS_GROUPS_H
#define CLI_FLAGS_GROUPS_H

#include "cli/options.h"
#include "wyrm.h"

/* -m. Set `model_first` in the command for the model to be its first argument too. */
typedef struct model_args {
    const char *name;
} model_args;
extern const option_group model_group;

/* Finds the file, for a buffer of PATH_BYTES. It is a usage error if no model was named. */
wyrm_status model_args_path(const model_args *args, char *path, wyrm_error *err);
/* What the file's model is for; generating, if it cannot be opened. */
wyrm_task task_of_file(const char *path);
/* The installed model that generates and was used last. WYRM_ERR_ARGUMENT if there is none. */
wyrm_status find_latest_model(char *path, wyrm_error *err);

typedef struct image_args {
    const char *projector;
    int max_tokens;
    bool off;
} image_args;
extern const option_group image_group;

/* Gives a model that has just been opened its projector. */
wyrm_status image_args_apply(const image_args *args, wyrm_model *model, wyrm_error *err);

typedef struct search_args {
    const char *folder, *embedder;
    int n_passages;
} search_args;
extern const option_group search_group;
/* The same without --docs. */
extern const option_group search_tail_group;

/* Devices, threads and memory. */
typedef struct engine_args {
    wyrm_engine_options options;
    int batch, micro_batch; /* 0 if not given */
    bool list_devices;
} engine_args;
extern const option_group engine_group;
/* The same without the flags for which `bench` takes lists. */
extern const option_group engine_tail_group;

option_parser parse_layers, parse_threads;

wyrm_engine_options engine_args_options(const engine_args *args);

/* wyrm_engine_open, with a line on the terminal meanwhile. */
wyrm_status engine_open_announced(const wyrm_model *model, const wyrm_engine_options *options,
                                  wyrm_engine **engine, wyrm_error *err);

/* Calls wyrm_prepare_device. False once it has answered --list-devices, which leaves nothing to do. */
bool engine_args_begin(const engine_args *args, const char *device);

/* If the engine is profiling, prints its figures since the last call on standard error. A NULL `title`
 * only discards them. */
void profile_print(wyrm_engine *engine, const char *title);

/* The prompt cache. Its struct is a wyrm_cache_options. */
extern const option_group cache_group;

/* Pooling and normalising. Its struct is a wyrm_embed_request. */
extern const option_group embedding_group;

typedef struct draft_args {
    wyrm_draft_options options;
    wyrm_draft_loading loading;
    const char *model;
} draft_args;
extern const option_group draft_group;

wyrm_draft_options draft_args_options(const draft_args *args);
wyrm_draft_loading draft_args_loading(const draft_args *args);
/* As engine_args_begin, for the drafter's device. */
void draft_args_begin(const draft_args *args);
/* Gives a model that has just been opened its draft model or prediction head. */
wyrm_status draft_args_apply(const draft_args *args, wyrm_model *model, wyrm_error *err);

typedef struct breaker_list {
    const char *items[WYRM_MAX_DRY_BREAKERS];
    size_t count;
    bool given;
} breaker_list;

/* Each number is NAN or INT_MIN until its flag is given, so that the model file's defaults can apply. */
typedef struct sampling_args {
    wyrm_sampling given;
    breaker_list breakers;
} sampling_args;
extern const option_group sampling_group;

/* The result may point into `args`. */
wyrm_sampling sampling_args_resolve(const sampling_args *args, const wyrm_model *model);

typedef struct template_args {
    const char *file, *variables;
    wyrm_switch reasoning;
} template_args;
extern const option_group template_group;

wyrm_status template_args_open(const template_args *args, const wyrm_model *model, wyrm_chat **chat,
                               wyrm_error *err);
/* A new object for a request's chat_template_kwargs, or NULL if memory ran out. */
struct json_t *template_args_variables(const template_args *args);

#endif
