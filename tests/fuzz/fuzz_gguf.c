/* A GGUF file; or an outline of one in two parts of JSON, its keys and {tensor: [type, columns, rows,
 * count]}. An outline's tensors are given the shapes that its keys call for, so any sizes at all reach the
 * planner. A model that opens tokenizes, and takes some steps on `ref` or `cpu` if it is small. A projector
 * lays an image out, and encodes a tile. A prediction head makes two guesses. */
#include "engine/drafters.h"
#include "engine/vision.h"
#include "fuzz/support.h"
#include "gguf/watch.h"
#include "gguf/writer.h"
#include "model/model.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>

enum {
    MOST_BYTES = 1 << 20,
    MOST_STATE_BYTES = 8 << 20,
    MOST_REPAIRS = 64,
    ALIGNMENT = 32,
    GUARD_BYTES = 64
};
enum { SMALL_NUMBER = 0x2C }; /* repeated, in every format */

/* The linker sends the library's calls here. The file is on the heap, where ASan knows its bounds. */
wyrm_status __wrap_file_map(const char *path, mapping *map, wyrm_error *err);
void __wrap_file_unmap(mapping *map);
void __wrap_file_release_pages(const void *data, size_t size);
wyrm_status __wrap_watch_start(const char *path, const mapping *map, watch **w, wyrm_error *err);

static str file;

wyrm_status __wrap_file_map(const char *path, mapping *map, wyrm_error *err) {
    (void)path, (void)err;
    *map = (mapping){.data = file.len ? (const uint8_t *)file.ptr : NULL, .size = file.len};
    return WYRM_OK;
}

void __wrap_file_unmap(mapping *map) {
    (void)map;
}

void __wrap_file_release_pages(const void *data, size_t size) {
    (void)data, (void)size;
}

wyrm_status __wrap_watch_start(const char *path, const mapping *map, watch **w, wyrm_error *err) {
    (void)path, (void)map, (void)err;
    *w = NULL;
    return WYRM_OK;
}

static wyrm_model *sighted; /* has every projector's markers */
static strbuf assisted;     /* the file of a model for Gemma 4's assistant */

void fuzz_prepare(void) {
    static strbuf bytes;
    MUST(file_read(fuzz_fixture("assisted.gguf"), SIZE_MAX, &assisted, &fuzz_error));
    MUST(file_read(fuzz_fixture("sighted.gguf"), SIZE_MAX, &bytes, &fuzz_error));
    file = strbuf_view(&bytes);
    MUST(wyrm_model_open("sighted.gguf", &sighted, &fuzz_error));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_json(data, size, capacity, seed);
}

static void put(strbuf *out, uint64_t value, size_t size) {
    strbuf_append(out, &value, size);
}

static void put_text(strbuf *out, const char *text, size_t length) {
    put(out, length, 8);
    strbuf_append(out, text, length);
}

static void put_value(strbuf *out, const json_t *value) {
    const json_t *first = json_is_array(value) ? json_array_get(value, 0) : value;
    const gguf_kind kind = json_is_string(first) ? GGUF_STRING : json_is_real(first) ? GGUF_F64 : GGUF_I64;
    const size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (json_is_array(value))
        put(out, GGUF_ARRAY, 4);
    put(out, kind, 4);
    if (json_is_array(value))
        put(out, count, 8);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (kind == GGUF_STRING)
            put_text(out, json_string_value(item), json_string_length(item));
        else if (kind == GGUF_F64)
            strbuf_append(out, &(double){json_number_value(item)}, 8);
        else
            put(out, (uint64_t)json_integer_value(item) + json_is_true(item), 8);
    }
}

static uint64_t field(const json_t *tensor, size_t index) {
    return (uint64_t)json_integer_value(json_array_get(tensor, index));
}

static size_t tensor_bytes(const json_t *tensor) {
    const tensor_type *type = type_by_id((uint32_t)field(tensor, 0));
    const double count = (double)field(tensor, 1) * (double)field(tensor, 2) * (double)field(tensor, 3);
    return type_is_supported(type) && count <= MOST_BYTES ? type_bytes(type, (size_t)count) : 0;
}

static size_t tensor_room(const json_t *tensor) {
    return ROUND_UP(tensor_bytes(tensor), ALIGNMENT) + GUARD_BYTES;
}

/* With poison between the tensors. */
static str build(json_t *keys, json_t *tensors) {
    json_t *value;
    const char *name;
    strbuf header = {0};
    strbuf_puts(&header, "GGUF");
    put(&header, 3, 4);
    put(&header, json_object_size(tensors), 8);
    put(&header, json_object_size(keys), 8);
    json_object_foreach(keys, name, value) {
        put_text(&header, name, strlen(name));
        put_value(&header, value);
    }
    size_t data_bytes = 0;
    json_object_foreach(tensors, name, value) {
        put_text(&header, name, strlen(name));
        put(&header, 3, 4);
        for (size_t i = 1; i <= 3; i++)
            put(&header, field(value, i), 8);
        put(&header, field(value, 0), 4);
        put(&header, data_bytes, 8);
        data_bytes += tensor_room(value);
    }
    const size_t start = ROUND_UP(header.len, ALIGNMENT),
                 size = start + (data_bytes > MOST_BYTES ? 0 : data_bytes);
    char *bytes = malloc(size), *at = bytes + start;
    REQUIRE(bytes && !header.failed);
    memset(bytes, SMALL_NUMBER, size);
    memcpy(bytes, header.data, header.len);
    json_object_foreach(size > start ? tensors : NULL, name, value) {
        ASAN_POISON_MEMORY_REGION(at + tensor_bytes(value), tensor_room(value) - tensor_bytes(value));
        at += tensor_room(value);
    }
    strbuf_free(&header);
    return (str){bytes, size};
}

/* Mends the tensor that the last error was about. */
static bool repair(json_t *tensors) {
    const char *about = strstr(fuzz_error.message, "tensor '"),
               *wanted = strstr(fuzz_error.message, "call for");
    char name[128];
    int dims[3] = {1, 1, 1};
    if (!about || sscanf(about, "tensor '%127[^']", name) != 1 ||
        (wanted ? sscanf(wanted, "call for %d x %d x %d", dims, dims + 1, dims + 2) != 3
                : !strstr(about, "is missing")))
        return false;
    const uint32_t id = (uint32_t)field(json_object_get(tensors, name), 0);
    const bool keeps_type = type_is_supported(type_by_id(id)) && dims[0] % type_by_id(id)->block_len == 0;
    return json_object_set_new(
               tensors, name,
               json_pack("[iiii]", keeps_type ? (int)id : TYPE_F16, dims[0], dims[1], dims[2])) == 0;
}

static void use_vocabulary(const wyrm_vocab *vocab) {
    static const char TEXT[] = "ab a<s>é\xff 12\n\n<|im_end|>";
    wyrm_tokens tokens = {0};
    wyrm_decoder *decoder;
    MUST(wyrm_tokenize(vocab, TEXT, sizeof TEXT, WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, &tokens,
                       &fuzz_error));
    MUST(wyrm_decoder_new(vocab, WYRM_DECODE_SPECIAL | WYRM_DECODE_START, &decoder, &fuzz_error));
    for (size_t i = 0; i < tokens.count; i++)
        REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < wyrm_vocab_size(vocab));
    for (wyrm_token token = 0; token < wyrm_vocab_size(vocab); token++)
        wyrm_decode(decoder, token, NULL);
    wyrm_decoder_free(decoder);
    wyrm_tokens_free(&tokens);
}

static void generate(const wyrm_model *model, wyrm_engine *engine) {
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    const wyrm_sampling sampling = wyrm_model_sampling(model);
    wyrm_sampler *sampler;
    wyrm_grammar *grammar = NULL;
    MUST(wyrm_sampler_new(vocab, &sampling, &sampler, &fuzz_error));
    if (fuzz_ok(wyrm_grammar_new(vocab, "root ::= [^x]*", NULL, 0, &grammar, &fuzz_error)))
        MUST(wyrm_sampler_set_grammar(sampler, grammar, &fuzz_error));
    wyrm_token tokens[] = {0, wyrm_vocab_size(vocab) - 1};
    for (int count = 2;
         count && fuzz_ok(wyrm_eval(engine, &(wyrm_input){0, tokens, count, 1}, 1, 0, &fuzz_error));
         count--) {
        tokens[0] = wyrm_sample(sampler, wyrm_engine_scores(engine, 0));
        REQUIRE(tokens[0] >= 0 && tokens[0] < wyrm_vocab_size(vocab));
    }
    wyrm_token text[4] = {0};
    int length;
    const wyrm_token *read = wyrm_sequence_tokens(engine, 0, &length);
    memcpy(text, read, (size_t)length * sizeof *text);
    wyrm_scores scores;
    if (head_can_guess(engine, 0, length + 1) && head_guess_first(engine, 0, text, length + 1, &scores))
        head_guess_next(engine, 0, 0, &scores);
    wyrm_sampler_free(sampler);
    wyrm_grammar_free(grammar);
}

static void embed(const wyrm_model *model, wyrm_engine_options options) {
    options.context = options.batch = 24;
    const wyrm_passage passages[] = {{"ab a", 4, NULL}, {"", 0, NULL}, {"b", 1, NULL}};
    const wyrm_embed_request request = {.passages = passages, .count = COUNT_OF(passages), .dimensions = 1};
    float results[COUNT_OF(passages)];
    wyrm_embedder *e;
    if (!fuzz_ok(wyrm_embedder_open(model, &options, &e, &fuzz_error)))
        return;
    if (wyrm_embedder_describe(e).scratch_bytes < MOST_STATE_BYTES)
        fuzz_ok(wyrm_model_describe(model)->task == WYRM_TASK_RANK
                    ? wyrm_rank(e, "a", 1, &request, results, NULL, &fuzz_error)
                    : wyrm_embed(e, &request, results, NULL, &fuzz_error));
    wyrm_embedder_close(e);
}

static void use_model(const wyrm_model *model, size_t choice) {
    use_vocabulary(wyrm_model_vocab(model));
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = choice & 1 ? "ref" : "cpu";
    options.no_repack = choice & 2;
    options.key_type = options.value_type = choice % 3 ? WYRM_KV_F16 : WYRM_KV_Q8_0;
    options.context = 5;
    options.batch = 4;
    options.outputs = 2;
    options.threads = options.threads_batch = 1;
    if (wyrm_model_describe(model)->task != WYRM_TASK_GENERATE)
        embed(model, options);
    wyrm_engine *engine = NULL;
    if (fuzz_ok(wyrm_engine_open(model, &options, &engine, &fuzz_error)) &&
        wyrm_engine_describe(engine).state_bytes + wyrm_engine_describe(engine).scratch_bytes <
            MOST_STATE_BYTES)
        generate(model, engine);
    wyrm_engine_close(engine);
}

static void encode(const projector *p, const image_tile *tile, bool on_ref, arena *memory) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = on_ref ? "ref" : "cpu";
    options.threads = options.threads_batch = 1;
    const image source = {tile->source.width, tile->source.height,
                          ARENA_NEW(memory, uint8_t, 3 * tile->source.width * tile->source.height)};
    float *rows = ARENA_NEW(memory, float, tile->columns * tile->rows * sighted->text.width);
    vision *v;
    MUST(vision_open(p, &options, &v, &fuzz_error));
    fuzz_ok(vision_encode(v, tile, &source, (interrupter){0}, rows, &fuzz_error));
    vision_close(v);
}

static void use_projector(const projector *p, int choice) {
    enum { MOST_PATCHES = 256, MOST_VALUES = 1 << 20 };
    arena memory = {0};
    image_layout y;
    MUST(projector_lay_out(p, 1 + choice * 7 % 9000, 1 + choice * 131 % 700, choice % 3 ? MAX_IMAGE_ROWS : 0,
                           &memory, &y, &fuzz_error));
    for (const image_tile *t = y.tiles; t < y.tiles + y.n_tiles; t++)
        REQUIRE(t->columns > 0 && t->rows > 0 && t->columns * t->rows <= MAX_IMAGE_ROWS &&
                t->first + t->columns * t->rows < y.n_tokens);
    MUST(projector_lay_out(p, 1 + choice % 50, 1 + choice % 31, 1 + choice % 4, &memory, &y, &fuzz_error));
    const image_tile *tile = &y.tiles[y.n_tiles - 1];
    const double square = p->merge * p->merge;
    if (tile->columns * tile->rows * square <= MOST_PATCHES &&
        p->usual_tile_rows * square * (p->patches.width + p->patches.input.weight.cols) <= MOST_VALUES)
        encode(p, tile, choice % 5 == 0, &memory);
    arena_free(&memory);
}

static wyrm_status open_as_assistant(const char *path, wyrm_model **model) {
    const str own = file;
    file = strbuf_view(&assisted);
    MUST(wyrm_model_open("assisted.gguf", model, &fuzz_error));
    file = own;
    const wyrm_status status = wyrm_model_add_drafter(*model, path, true, &fuzz_error);
    if (status != WYRM_OK) {
        wyrm_model_close(*model);
        *model = NULL;
    }
    return status;
}

static wyrm_status open_as(const json_t *keys, const char *path, wyrm_model **model, projector **p) {
    const bool is_projector = json_object_get(keys, "clip.vision.block_count");
    if (json_object_get(keys, "gemma4-assistant.block_count"))
        return open_as_assistant(path, model);
    return is_projector ? projector_open(path, &sighted->text, sighted->vocab, p, &fuzz_error)
                        : wyrm_model_open(path, model, &fuzz_error);
}

void fuzz_one(str input) {
    static const char PATH[] = "fuzz-00001-of-00002.gguf";
    str rest = input;
    const str first = fuzz_take_part(&rest);
    json_t *keys = json_loadb(first.ptr, first.len, JSON_ALLOW_NUL, NULL),
           *tensors = json_loadb(rest.ptr, rest.len, 0, NULL);
    wyrm_model *model = NULL;
    projector *p = NULL;
    file = keys ? build(keys, tensors) : input;
    for (int i = 0; !fuzz_ok(open_as(keys, PATH, &model, &p)); i++) {
        if (!keys || i == MOST_REPAIRS || !repair(tensors))
            break;
        free((void *)file.ptr);
        file = build(keys, tensors);
    }
    wyrm_vocab *vocab = NULL;
    if (model)
        use_model(model, input.len);
    else if (p)
        use_projector(p, (int)input.len);
    else if (!keys && fuzz_ok(wyrm_vocab_open(PATH, &vocab, &fuzz_error)))
        use_vocabulary(vocab);
    wyrm_vocab_close(vocab);
    projector_close(p);
    wyrm_model_close(model);
    if (keys)
        free((void *)file.ptr);
    json_decref(tensors);
    json_decref(keys);
}
