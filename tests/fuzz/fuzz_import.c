/* The parts are config.json, tokenizer.json, tokenizer_config.json, generation_config.json, a safetensors
 * header, and the start of its data. If the header is not JSON, the last part is the whole file. What is
 * converted must be a sound GGUF file. config.json also stands for preprocessor_config.json, and
 * generation_config.json for the files of sentence-transformers. */
#include "fuzz/support.h"
#include "hub/convert.h"

#include <unistd.h>

enum { DATA_BYTES = 8192, MOST_TOKENS = 20000 };

void fuzz_prepare(void) {
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_json(data, size, capacity, seed);
}

static bool go_on(void *user, const char *activity, uint64_t done, uint64_t total) {
    (void)user, (void)activity;
    REQUIRE(done <= total);
    return true;
}

static bool read_weights(str input, safetensors *weights) {
    const str header = fuzz_take_part(&input);
    const bool has_header = header.len && header.ptr[0] == '{';
    strbuf bytes = {0};
    if (has_header) {
        strbuf_append(&bytes, &(uint64_t){header.len}, 8);
        strbuf_append(&bytes, header.ptr, header.len);
    }
    strbuf_append(&bytes, input.ptr, input.len);
    static const char zeros[DATA_BYTES];
    strbuf_append(&bytes, zeros, has_header ? sizeof zeros : 0);
    fuzz_write(fuzz_scratch("weights"), strbuf_view(&bytes));
    strbuf_free(&bytes);
    return fuzz_ok(safetensors_add(weights, fuzz_scratch("weights"), &fuzz_error));
}

static void check_result(const char *path) {
    gguf *file;
    wyrm_model *model;
    MUST(gguf_open(path, &file, &fuzz_error));
    gguf_close(file);
    fuzz_ok(wyrm_model_open(path, &model, &fuzz_error));
    wyrm_model_close(model);
    unlink(path);
}

void fuzz_one(str input) {
    checkpoint source = {.name = "fuzz"};
    json_t **documents[] = {&source.config, &source.tokenizer, &source.tokenizer_config,
                            &source.generation_config};
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        fuzz_ok(json_parse(fuzz_take_part(&input), "a part", documents[i], &fuzz_error));
    source.modules = json_member(source.generation_config, "modules");
    source.pooling_config = source.sentence_config = source.generation_config;
    conversion c = {.recipe = recipe_find(input.len % 2 ? "Q4_0" : "Q8_0")};
    safetensors weights = {0};
    const bool has_weights = read_weights(input, &weights);
    conversion projector = {0};
    source.preprocessor_config = json_incref(source.config);
    const bool is_sound =
        !checkpoint_takes_images(&source) || fuzz_ok(convert_projector(&c, &projector, &source, &fuzz_error));
    if (is_sound && projector.family && convert_estimate_bytes(&projector) && has_weights &&
        fuzz_ok(convert_weights(&projector, &weights, fuzz_scratch("model"), &(watcher){go_on, NULL},
                                &fuzz_error)))
        check_result(fuzz_scratch("model"));
    if (is_sound && fuzz_ok(convert_config(&c, &source, &fuzz_error)) &&
        c.extents[EXTENT_VOCAB] <= MOST_TOKENS && fuzz_ok(convert_vocab(&c, &source, &fuzz_error)) &&
        convert_estimate_bytes(&c) && has_weights &&
        fuzz_ok(convert_weights(&c, &weights, fuzz_scratch("model"), &(watcher){go_on, NULL}, &fuzz_error)))
        check_result(fuzz_scratch("model"));
    gguf_writer_free(&c.writer);
    gguf_writer_free(&projector.writer);
    json_decref(source.preprocessor_config);
    safetensors_free(&weights);
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        json_decref(*documents[i]);
}
