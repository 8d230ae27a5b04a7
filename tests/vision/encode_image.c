/* Usage: encode_image MODEL PROJECTOR DEVICE THREADS MAX_ROWS OUTPUT (IMAGE | WIDTHxHEIGHT)...
 *
 * Prints a line of JSON for each image or size: its text, with '#' for a row, and its tiles. An image's rows
 * are appended to OUTPUT. With INTERRUPT_AT=N, the Nth look at the interrupter says to stop, and the tile
 * begins again. */
#include "base/json_values.h"
#include "base/util.h"
#include "engine/vision.h"
#include "media/decode.h"
#include "model/model.h"
#include "wyrm.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct rig {
    wyrm_model *model;
    projector *projector;
    vision *vision;
    int max_rows;
    long looks, interrupt_at, interruptions;
    FILE *output;
    strbuf file;
    arena memory;
} rig;

static bool is_interrupted(void *user) {
    rig *r = user;
    return ++r->looks == r->interrupt_at;
}

static void print_log(void *user, wyrm_log_level level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static wyrm_status encode_tile(rig *r, const image_tile *tile, double *seconds, wyrm_error *err) {
    const size_t count = (size_t)(tile->columns * tile->rows) * (size_t)r->model->text.width;
    float *rows = ARENA_NEW(&r->memory, float, count);
    if (!rows)
        return FAIL_MEMORY(err);
    image source;
    TRY(image_decode(strbuf_view(&r->file), tile->source, &source, err));
    const double start = clock_seconds();
    wyrm_status status;
    while ((status = vision_encode(r->vision, tile, &source, (interrupter){is_interrupted, r}, rows, err)) ==
           WYRM_ERR_CANCELLED)
        r->interruptions++;
    *seconds = clock_seconds() - start;
    image_free(&source);
    fwrite(rows, sizeof *rows, count, r->output);
    return status;
}

static json_t *text_of(const rig *r, const image_layout *y) {
    strbuf text = {0};
    for (int i = 0; i < y->n_tokens; i++) {
        size_t length = 1;
        const char *piece =
            y->tokens[i] == WYRM_NO_TOKEN ? "#" : wyrm_token_text(r->model->vocab, y->tokens[i], &length);
        strbuf_append(&text, piece, length);
    }
    json_t *result = json_string(text.data);
    strbuf_free(&text);
    return result;
}

static wyrm_status take(rig *r, const char *input, wyrm_error *err) {
    char *end;
    int width = (int)strtol(input, &end, 10), height = *end == 'x' ? (int)strtol(end + 1, NULL, 10) : 0;
    const bool is_file = height == 0;
    if (is_file) {
        strbuf_truncate(&r->file, 0);
        TRY(file_read(input, SIZE_MAX, &r->file, err));
        TRY(image_measure(strbuf_view(&r->file), &width, &height, err));
    }
    image_layout y;
    TRY(projector_lay_out(r->projector, width, height, r->max_rows, &r->memory, &y, err));
    json_t *tiles = json_array();
    wyrm_status status = WYRM_OK;
    for (const image_tile *t = y.tiles; t < y.tiles + y.n_tiles && status == WYRM_OK; t++) {
        double seconds = 0;
        status = is_file ? encode_tile(r, t, &seconds, err) : WYRM_OK;
        json_push(&tiles,
                  json_pack("{s:i, s:i, s:f}", "columns", t->columns, "rows", t->rows, "seconds", seconds));
    }
    json_t *line = json_pack("{s:o, s:o, s:i, s:i}", "text", text_of(r, &y), "tiles", tiles, "looks",
                             (int)r->looks, "interruptions", (int)r->interruptions);
    if (status == WYRM_OK && json_dumpf(line, stdout, 0) == 0)
        putchar('\n');
    json_decref(line);
    return status;
}

static wyrm_status run(rig *r, char **argv, wyrm_error *err) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = argv[3];
    options.threads = (int)strtol(argv[4], NULL, 10);
    r->max_rows = (int)strtol(argv[5], NULL, 10);
    if (!(r->output = fopen(argv[6], "wb")))
        return file_fail(err, "write", argv[6]);
    TRY(wyrm_model_open(argv[1], &r->model, err));
    TRY(projector_open(argv[2], &r->model->text, r->model->vocab, &r->projector, err));
    TRY(vision_open(r->projector, &options, &r->vision, err));
    for (char **input = argv + 7; *input; input++)
        TRY(take(r, *input, err));
    return WYRM_OK;
}

int main(int argc, char **argv) {
    if (argc < 8)
        return 2;
    wyrm_start(argv);
    wyrm_prepare_device(argv[3]);
    wyrm_set_log(print_log, NULL);
    const char *interrupt_at = getenv("INTERRUPT_AT");
    rig r = {.interrupt_at = interrupt_at ? strtol(interrupt_at, NULL, 10) : 0};
    wyrm_error err;
    const wyrm_status status = run(&r, argv, &err);
    if (status != WYRM_OK)
        fprintf(stderr, "%s\n", err.message);
    vision_close(r.vision);
    projector_close(r.projector);
    wyrm_model_close(r.model);
    if (r.output)
        fclose(r.output);
    strbuf_free(&r.file);
    arena_free(&r.memory);
    return status != WYRM_OK;
}
