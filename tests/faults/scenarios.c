#include "engine/vision.h"
#include "faults/scenario.h"
#include "host/speeds/records.h"
#include "model/model.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/util.h"
#include "media/decode.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

enum { PROMPT_TOKENS = 70, REPLY_TOKENS = 3 }; /* a little over a page */

static const char request_text[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \"Answer in as few words as will do.\"},"
    "{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"Rain in Z\\u00fcrich?\"}]},"
    "{\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"1\", \"type\": \"function\", \"function\":"
    "{\"name\": \"weather\", \"arguments\": \"{\\\"city\\\": \\\"the town on the lake\\\"}\"}}]},"
    "{\"role\": \"tool\", \"tool_call_id\": \"1\", \"content\": \"dry\"}],"
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"weather\", \"parameters\":"
    "{\"properties\": {\"city\": {\"$ref\": \"#/$defs/name\"}, \"days\": {\"type\": \"integer\"}},"
    "\"$defs\": {\"name\": {\"type\": \"string\"}}, \"required\": [\"city\"]}}}]}";

static const char schema_text[] =
    "{\"type\": \"object\", \"minProperties\": 1.00000000000000000000, \"properties\": {"
    "\"a_key_that_outgrows_the_lexers_first_buffer\": {\"enum\": [1.5, {\"nested key\": [null]}]},"
    "\"id\": {\"$ref\": \"#/$defs/id\"},"
    "\"n\": {\"allOf\": [{\"type\": \"integer\", \"minimum\": -12}, {\"maximum\": 345}]},"
    "\"list\": {\"type\": \"array\", \"items\": {\"anyOf\": [{\"$ref\": \"#\"}, {\"const\": 7}]}}},"
    "\"$defs\": {\"id\": {\"type\": \"string\", \"pattern\": \"^[a-f]{2}-\\\\d+$\"}}, \"required\": "
    "[\"id\"]}";

static void note(world *w, const void *bytes, size_t size) {
    w->answer = hash_bytes(w->answer, bytes, size);
}

static void note_text(world *w, const char *text) {
    w->answer = hash_text(w->answer, text ? text : "none");
}

/* The C library keeps one after not finding Android's symbols. */
static void free_linker_message(void) {
    (void)!dlsym(RTLD_DEFAULT, "free");
}

/* Steps clear away what a failed attempt left, so these two may be called at any time. */
static void free_jobs(world *w) {
    for (size_t i = 0; i < COUNT_OF(w->jobs); i++) {
        wyrm_job_free(w->jobs[i]);
        w->jobs[i] = NULL;
    }
}

static void free_scratch(world *w) {
    wyrm_reply_free(w->reply);
    wyrm_sampler_free(w->sampler);
    wyrm_grammar_free(w->grammar);
    free(w->text);
    w->reply = NULL;
    w->sampler = NULL;
    w->grammar = NULL;
    w->text = NULL;
}

void world_close(world *w) {
    free_jobs(w);
    free_scratch(w);
    wyrm_scheduler_close(w->scheduler);
    wyrm_prompt_free(w->prompt);
    wyrm_chat_free(w->chat);
    wyrm_tokens_free(&w->tokens);
    wyrm_drafter_free(w->drafter);
    wyrm_cache_close(w->cache);
    wyrm_engine_close(w->engine);
    wyrm_embedder_close(w->embedder);
    wyrm_model_close(w->model);
}

static wyrm_status open_model(world *w, wyrm_error *err) {
    return wyrm_model_open(w->model_path, &w->model, err);
}

static wyrm_status open_engine(world *w, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.context = 256;
    options.sequences = 2;
    options.batch = 48;
    options.outputs = WYRM_DRAFT_ROWS;
    options.threads = options.threads_batch = 3;
    options.poll = 0;
    return wyrm_engine_open(w->model, &options, &w->engine, err);
}

/* It repeats itself, which gives a drafter something to propose. */
static wyrm_status tokenize(world *w, wyrm_error *err) {
    static const char text[] = "<|im_start|>then the rain 12";
    for (w->tokens.count = 0; w->tokens.count < PROMPT_TOKENS;)
        TRY(wyrm_tokenize(wyrm_model_vocab(w->model), text, strlen(text), WYRM_TOKENIZE_SPECIAL, &w->tokens,
                          err));
    w->tokens.count = PROMPT_TOKENS;
    note(w, w->tokens.ids, PROMPT_TOKENS * sizeof(wyrm_token));
    return WYRM_OK;
}

static wyrm_sampling seeded(void) {
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.seed = 1;
    sampling.repeat_penalty = 1.1F;
    return sampling;
}

static wyrm_status new_sampler(world *w, wyrm_error *err) {
    free_scratch(w);
    const wyrm_sampling sampling = seeded();
    return wyrm_sampler_new(wyrm_model_vocab(w->model), &sampling, &w->sampler, err);
}

static wyrm_status continue_from(world *w, int index, int kept, wyrm_error *err) {
    const int last = PROMPT_TOKENS - 1;
    TRY(new_sampler(w, err));
    TRY(wyrm_sampler_set_history(w->sampler, w->tokens.ids, PROMPT_TOKENS, err));
    if (kept < last)
        TRY(wyrm_eval(w->engine, &(wyrm_input){index, w->tokens.ids + kept, last - kept, 0}, 1, 0, err));
    TRY(wyrm_sequence_checkpoint(w->engine, index, err));
    wyrm_token token = w->tokens.ids[last];
    for (int i = 0; i < REPLY_TOKENS; i++) {
        TRY(wyrm_eval(w->engine, &(wyrm_input){index, &token, 1, 1}, 1, 0, err));
        const wyrm_scores scores = wyrm_engine_scores(w->engine, 0);
        note(w, scores.logits, (size_t)scores.count * sizeof(float));
        token = wyrm_sample(w->sampler, scores);
    }
    return WYRM_OK;
}

static wyrm_status generate(world *w, wyrm_error *err) {
    int kept;
    TRY(wyrm_sequence_reuse(w->engine, 0, w->tokens.ids, PROMPT_TOKENS, &kept, err));
    return continue_from(w, 0, kept, err);
}

static wyrm_status generate_in_a_copy(world *w, wyrm_error *err) {
    int kept;
    TRY(wyrm_sequence_copy(w->engine, 1, 0, err));
    TRY(wyrm_sequence_reuse(w->engine, 1, w->tokens.ids, PROMPT_TOKENS, &kept, err));
    return continue_from(w, 1, kept, err);
}

/* Another kernel may stand in for one that could not be checked, and it rounds differently. */
static void note_roughly(world *w, wyrm_scores scores) {
    static float usual[1024];
    static int known;
    double error = 0, size = 0;
    for (; known < MIN(scores.count, (int)COUNT_OF(usual)); known++)
        usual[known] = scores.logits[known];
    for (int i = 0; i < known; i++) {
        error += pow(scores.logits[i] - usual[i], 2);
        size += pow(usual[i], 2);
    }
    note(w, &(bool){sqrt(error) < 0.05 * sqrt(size)}, sizeof(bool));
}

/* A GPU that has been refused memory is not asked again, so each attempt has an engine of its own. */
static wyrm_status start_and_step(world *w, wyrm_error *err) {
    enum { BATCH = 17 }; /* the least that takes a prompt's kernels */
    wyrm_engine_close(w->engine);
    w->engine = NULL;
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.context = 64;
    options.batch = BATCH;
    TRY(wyrm_engine_open(w->model, &options, &w->engine, err));
    TRY(wyrm_eval(w->engine, &(wyrm_input){0, w->tokens.ids, BATCH, 0}, 1, 0, err));
    TRY(wyrm_eval(w->engine, &(wyrm_input){0, w->tokens.ids + BATCH, 1, 1}, 1, 0, err));
    note_roughly(w, wyrm_engine_scores(w->engine, 0));
    return WYRM_OK;
}

/* An engine that has failed to read its weights is not asked again. */
static wyrm_status start_and_generate(world *w, wyrm_error *err) {
    wyrm_engine_close(w->engine);
    w->engine = NULL;
    const wyrm_status status = open_engine(w, err);
    free_linker_message();
    TRY(status);
    for (int i = 0; i < REPLY_TOKENS; i++) {
        TRY(wyrm_eval(w->engine, &(wyrm_input){0, w->tokens.ids + i, 1, 1}, 1, 0, err));
        const wyrm_scores scores = wyrm_engine_scores(w->engine, 0);
        note(w, scores.logits, (size_t)scores.count * sizeof(float));
    }
    return WYRM_OK;
}

static wyrm_status add_drafter(world *w, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s.drafter", w->model_path));
    return wyrm_model_add_drafter(w->model, path, false, err);
}

static wyrm_status open_drafter(world *w, wyrm_error *err) {
    return wyrm_drafter_new(w->engine, 0, NULL, &w->drafter, err);
}

/* The reply goes on repeating the prompt, over the end of a page, and then leaves the draft. */
static wyrm_status generate_drafted(world *w, wyrm_error *err) {
    enum { START = 58 };
    TRY(wyrm_sequence_rewind(w->engine, 0, 0, err));
    TRY(wyrm_eval(w->engine, &(wyrm_input){0, w->tokens.ids, START, 0}, 1, 0, err));
    wyrm_status status = WYRM_OK;
    for (int i = START; i < PROMPT_TOKENS && status == WYRM_OK; i++) {
        const wyrm_token token = i < PROMPT_TOKENS - 2 ? w->tokens.ids[i] : 7;
        wyrm_scores scores;
        if ((status = wyrm_drafter_eval(w->drafter, token, 0, -1, &scores, err)) == WYRM_OK)
            note(w, scores.logits, (size_t)scores.count * sizeof(float));
    }
    wyrm_draft_counts counts;
    TRY(wyrm_drafter_finish(w->drafter, &counts, status == WYRM_OK ? err : NULL));
    w->reused += (int)counts.accepted;
    return status;
}

static wyrm_status store_speed(uint64_t key, wyrm_error *err) {
    const speed_record record = {.key = key,
                                 .device = "cpu",
                                 .model = "a model with a long name",
                                 .speed = {.reply_token = 1.0 / 3, .prompt_token = 1e-3}};
    return records_store(&record, 1, err);
}

static wyrm_status store_a_speed(world *w, wyrm_error *err) {
    (void)w;
    return store_speed(1, err);
}

static wyrm_status store_another_speed(world *w, wyrm_error *err) {
    (void)w;
    return store_speed(2, err);
}

static wyrm_status read_speeds(world *w, wyrm_error *err) {
    record_list list = {0};
    const wyrm_status status = records_read(&list, err);
    for (size_t i = 0; i < list.count; i++) {
        note_text(w, list.records[i].model);
        note(w, &list.records[i].key, sizeof(uint64_t));
        note(w, &list.records[i].speed.reply_token, sizeof(double));
    }
    records_free(&list);
    return status;
}

/* The last one, in closing, writes out what it has. */
static wyrm_status open_cache(world *w, wyrm_error *err) {
    wyrm_cache_close(w->cache);
    w->cache = NULL;
    TRY(wyrm_sequence_rewind(w->engine, 0, 0, err));
    return wyrm_cache_open(w->engine, NULL, &w->cache, err);
}

static wyrm_status generate_cached(world *w, wyrm_error *err) {
    int kept;
    TRY(wyrm_cache_restore(w->cache, 0, w->tokens.ids, PROMPT_TOKENS, &kept, err));
    w->reused += kept;
    TRY(continue_from(w, 0, kept, err));
    return wyrm_cache_store(w->cache, 0, err);
}

static void ignore_prompt(void *user, const wyrm_stored_prompt *prompt) {
    (void)user, (void)prompt;
}

static wyrm_status list_cache(world *w, wyrm_error *err) {
    (void)w;
    return wyrm_cache_list(ignore_prompt, NULL, &(uint64_t){0}, err);
}

static wyrm_status open_chat(world *w, wyrm_error *err) {
    TRY(wyrm_chat_new(wyrm_model_vocab(w->model), wyrm_model_describe(w->model)->chat_template, &w->chat,
                      err));
    const wyrm_chat_info *info = wyrm_chat_describe(w->chat);
    note_text(w, info->call_format);
    note(w, (bool[]){info->system_role, info->parallel_calls, info->reasons}, 3);
    return WYRM_OK;
}

static wyrm_status render(world *w, const char *request, wyrm_error *err) {
    TRY(wyrm_chat_prompt(w->chat, request, strlen(request), &w->prompt, err));
    note_text(w, w->prompt->text);
    note_text(w, w->prompt->grammar);
    note(w, w->prompt->tokens, w->prompt->n_tokens * sizeof(wyrm_token));
    note(w, w->prompt->boundaries, w->prompt->n_boundaries * sizeof(size_t));
    note(w, &w->prompt->generation, sizeof(size_t));
    return WYRM_OK;
}

static wyrm_status render_with_tools(world *w, wyrm_error *err) {
    return render(w, request_text, err);
}

static wyrm_status render_greeting(world *w, wyrm_error *err) {
    return render(
        w, "{\"messages\": [{\"role\": \"user\", \"content\": \"HELLO THERE, HOW ARE YOU TODAY?\"}]}", err);
}

static void note_deltas(world *w, const wyrm_delta *deltas, size_t count) {
    for (size_t i = 0; i < count; i++) {
        note(w, &deltas[i].kind, sizeof deltas[i].kind);
        note(w, deltas[i].text, deltas[i].length);
    }
}

/* The call is written in each way that the tests' templates have; the others are then plain text. */
static wyrm_status split_reply(world *w, wyrm_error *err) {
    static const char text[] =
        "<think>hm</think>So.<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"days\": 2}}\n</tool_call>"
        "<tool_call>\n<function=weather>\n<parameter=days>\n12345678901234567890\n</parameter>\n"
        "</function>\n</tool_call>";
    free_scratch(w);
    TRY(wyrm_reply_new(w->prompt, &w->reply, err));
    TRY(wyrm_reply_feed(w->reply, text, strlen(text), err));
    TRY(wyrm_reply_finish(w->reply, err));
    for (wyrm_delta delta; wyrm_reply_next(w->reply, &delta);)
        note_deltas(w, &delta, 1);
    return WYRM_OK;
}

static wyrm_status convert_schema(world *w, wyrm_error *err) {
    free_scratch(w);
    TRY(wyrm_schema_to_gbnf(schema_text, NULL, &w->text, err));
    note_text(w, w->text);
    return WYRM_OK;
}

static wyrm_status sample_by_grammar(world *w, wyrm_error *err) {
    static const char gbnf[] =
        "root ::= \"(\" (item (\",\" item){1,3})? \")\" <|im_end|>\nitem ::= [^(),]+ | root";
    static const float logits[1024];
    const wyrm_vocab *vocab = wyrm_model_vocab(w->model);
    TRY(new_sampler(w, err));
    TRY(wyrm_grammar_new(vocab, gbnf, (const char *[]){"("}, 1, &w->grammar, err));
    TRY(wyrm_sampler_set_grammar(w->sampler, w->grammar, err));
    wyrm_sampler_accept(w->sampler, wyrm_vocab_find(vocab, "("));
    for (int i = 0; i < 8; i++) {
        const wyrm_token token = wyrm_sample(w->sampler, (wyrm_scores){logits, NULL, wyrm_vocab_size(vocab)});
        note(w, &token, sizeof token);
    }
    return WYRM_OK;
}

static wyrm_status open_scheduler(world *w, wyrm_error *err) {
    return wyrm_scheduler_open(w->engine, NULL, &w->scheduler, err);
}

static wyrm_request raw_request(const world *w) {
    wyrm_request request = wyrm_request_defaults();
    request.tokens = w->tokens.ids;
    request.n_tokens = PROMPT_TOKENS;
    request.sampling = seeded();
    request.sampling.ignore_eos = true;
    request.max_tokens = REPLY_TOKENS;
    request.logprobs = 2;
    request.slot = 0;
    return request;
}

static wyrm_status collect(world *w, wyrm_job *job, wyrm_error *err) {
    for (;;) {
        const wyrm_event *event = wyrm_job_next(job, -1);
        if (event->kind == WYRM_EVENT_PROGRESS)
            continue;
        note(w, event->text, event->length);
        note(w, event->best, (size_t)event->n_best * sizeof *event->best);
        note_deltas(w, event->deltas, event->n_deltas);
        if (event->kind != WYRM_EVENT_END)
            continue;
        w->reused += event->usage.cached;
        note(w, &event->finish, sizeof event->finish);
        return event->error ? FAIL(err, event->error->status, "%s", event->error->message) : WYRM_OK;
    }
}

static wyrm_status run_jobs(world *w, const wyrm_request *requests, size_t count, wyrm_error *err) {
    free_jobs(w);
    for (size_t i = 0; i < count; i++)
        TRY(wyrm_scheduler_submit(w->scheduler, &requests[i], &w->jobs[i], err));
    for (size_t i = 0; i < count; i++)
        TRY(collect(w, w->jobs[i], err));
    return WYRM_OK;
}

static wyrm_status run_raw_job(world *w, wyrm_error *err) {
    const wyrm_request request = raw_request(w);
    return run_jobs(w, &request, 1, err);
}

static wyrm_status run_two_jobs(world *w, wyrm_error *err) {
    wyrm_request requests[] = {raw_request(w), raw_request(w)};
    requests[0].stops = (const char *[]){"never"};
    requests[0].n_stops = 1;
    requests[0].biases = &(wyrm_bias){5, 100}; /* a reply that can be drafted */
    requests[0].max_tokens = 10;
    requests[0].n_biases = 1;
    requests[1].prompt = w->prompt;
    requests[1].grammar = "root ::= [a-z]+";
    requests[1].slot = 1;
    requests[1].sampling.dry_multiplier = requests[1].sampling.typical_p = 0.9f;
    requests[1].sampling.dry_last_n = 16;
    return run_jobs(w, requests, COUNT_OF(requests), err);
}

/* The model's path names an image file. */
static wyrm_status decode_a_file(world *w, wyrm_error *err) {
    mapping file;
    image pixels;
    TRY(file_map(w->model_path, &file, err));
    const wyrm_status status = image_decode((str){(const char *)file.data, file.size},
                                            (image_shape){9, 7, FILTER_BICUBIC}, &pixels, err);
    if (status == WYRM_OK)
        note(w, pixels.rgb, 3 * (size_t)pixels.width * (size_t)pixels.height);
    image_free(&pixels);
    file_unmap(&file);
    return status;
}

static wyrm_status open_model_and_chat(world *w, wyrm_error *err) {
    TRY(wyrm_model_open_named(w->model_path, &w->model, err));
    return wyrm_chat_for_model(w->model, NULL, &w->chat, err);
}

/* From the file "image". */
static wyrm_status render_an_image(world *w, wyrm_error *err) {
    static const char text[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"image\"}, \"WHAT\"]}]}";
    mapping file;
    TRY(file_map("image", &file, err));
    const wyrm_status status = wyrm_chat_prompt_with_images(
        w->chat, text, strlen(text), &(wyrm_image){file.data, file.size}, 1, &w->prompt, err);
    if (status == WYRM_OK)
        note(w, w->prompt->tokens, w->prompt->n_tokens * sizeof *w->prompt->tokens);
    file_unmap(&file);
    return status;
}

static wyrm_status run_prompt(world *w, wyrm_error *err) {
    wyrm_request request = raw_request(w);
    request.prompt = w->prompt;
    return run_jobs(w, &request, 1, err);
}

static wyrm_status save_slot(world *w, wyrm_error *err) {
    return wyrm_slot_save(w->scheduler, 0, w->slot_path, &(wyrm_slot_result){0}, err);
}

static wyrm_status restore_slot(world *w, wyrm_error *err) {
    wyrm_slot_result result;
    TRY(wyrm_slot_erase(w->scheduler, 0, &result, err));
    TRY(wyrm_slot_restore(w->scheduler, 0, w->slot_path, &result, err));
    note(w, &result.tokens, sizeof result.tokens);
    return WYRM_OK;
}

/* Its figures change, but every member must be there. */
static wyrm_status describe_machine(world *w, wyrm_error *err) {
    char *json;
    const wyrm_status status = wyrm_machine(&json, err);
    free_linker_message();
    TRY(status);
    for (const char *colon = json; (colon = strstr(colon + 1, "\": "));)
        note(w, colon - 2, 2);
    free(json);
    return WYRM_OK;
}

static wyrm_status encode_tile(world *w, const projector *p, arena *memory, vision **v, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.threads = 2;
    image_layout y;
    TRY(projector_lay_out(p, 50, 30, 4, memory, &y, err));
    note(w, y.tokens, (size_t)y.n_tokens * sizeof *y.tokens);
    const image_tile *tile = y.tiles;
    const size_t count = (size_t)(tile->columns * tile->rows) * (size_t)w->model->text.width;
    const image source = {tile->source.width, tile->source.height,
                          ARENA_NEW(memory, uint8_t, 3 * tile->source.width * tile->source.height)};
    float *rows = ARENA_NEW(memory, float, count);
    if (!source.rgb || !rows)
        return FAIL_MEMORY(err);
    TRY(vision_open(p, &options, v, err));
    TRY(vision_encode(*v, tile, &source, (interrupter){0}, rows, err));
    note(w, rows, count * sizeof *rows);
    return WYRM_OK;
}

/* With the projector that lies beside the model. */
static wyrm_status encode_an_image(world *w, wyrm_error *err) {
    char path[PATH_BYTES];
    projector *p;
    TRY(path_format(path, err, "%s.mmproj", w->model_path));
    TRY(projector_open(path, &w->model->text, w->model->vocab, &p, err));
    arena memory = {0};
    vision *v = NULL;
    const wyrm_status status = encode_tile(w, p, &memory, &v, err);
    vision_close(v);
    arena_free(&memory);
    projector_close(p);
    return status;
}

static wyrm_status open_embedder(world *w, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = w->device;
    options.context = options.batch = 64;
    options.threads = options.threads_batch = 2;
    options.poll = 0;
    return wyrm_embedder_open(w->model, &options, &w->embedder, err);
}

static wyrm_status embed_or_rank(world *w, wyrm_error *err) {
    const wyrm_passage passages[] = {{"Café, there", 12, NULL}, {"the rain 12", 11, NULL}};
    const wyrm_embed_request request = {.passages = passages, .count = COUNT_OF(passages), .dimensions = 2};
    float results[2 * COUNT_OF(passages)] = {0};
    TRY(wyrm_model_describe(w->model)->task == WYRM_TASK_RANK
            ? wyrm_rank(w->embedder, "the", 3, &request, results, NULL, err)
            : wyrm_embed(w->embedder, &request, results, NULL, err));
    note(w, results, sizeof results);
    return WYRM_OK;
}

const scenario scenarios[] = {
    {"embed", {open_model, open_embedder, embed_or_rank}, 0, 0},
    {"generate", {open_model, open_engine, tokenize, generate, generate_in_a_copy}, 0, 0},
    {"cache",
     {open_model, open_engine, tokenize, open_cache, generate_cached, open_cache, generate_cached,
      list_cache},
     3,
     PROMPT_TOKENS - 1},
    /* The first start compiles and checks its kernels, and the second finds them stored. */
    {"gpu", {open_model, tokenize, start_and_step, start_and_step}, 2, 0},
    {"streamed", {open_model, tokenize, start_and_generate}, 2, 0},
    {"draft", {open_model, open_engine, tokenize, open_drafter, generate_drafted}, 3, 1},
    {"drafter", {open_model, add_drafter, open_engine, tokenize, open_drafter, generate_drafted}, 1, 1},
    {"projector", {open_model, encode_an_image}, 1, 0},
    {"decode", {decode_a_file}, 0, 0},
    {"image", {open_model_and_chat, open_engine, render_an_image, open_scheduler, run_prompt}, 2, 0},
    {"tuning", {store_a_speed, store_another_speed, read_speeds}, 1, 0},
    {"machine", {describe_machine}, 0, 0},
    {"tools", {open_model, open_chat, render_with_tools, split_reply}, 1, 0},
    {"schema", {convert_schema}, 0, 0},
    {"grammar", {open_model, sample_by_grammar}, 1, 0},
    {"jobs",
     {open_model, open_engine, tokenize, open_chat, render_greeting, open_scheduler, run_two_jobs},
     5,
     0},
    {"slots",
     {open_model, open_engine, tokenize, open_scheduler, run_raw_job, save_slot, restore_slot, run_raw_job},
     5,
     PROMPT_TOKENS - 1},
    {0},
};
