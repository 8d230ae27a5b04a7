#include "generate/images.h"

#include "cache/identity.h"
#include "media/decode.h"
#include "text/chat/chat.h"

#include <stdlib.h>
#include <xxhash.h>

/* Raise it when the same file would give other rows, or stored prompts would outlive the change. */
enum { ROWS_VERSION = 1 };

wyrm_status wyrm_image_check(wyrm_image given, wyrm_error *err) {
    return image_measure((str){given.file, given.size}, &(int){0}, &(int){0}, err);
}

/* Of everything that the rows depend on. Hashing the whole projector would delay each start, so a copy of it
 * counts as another. */
static digest image_digest(const projector *p, str file, const image_layout *tiling) {
    const mapping *weights = &p->file->files[0];
    const digest parts[] = {digest_of(file.ptr, file.len),
                            digest_of(tiling->tiles, (size_t)tiling->n_tiles * sizeof *tiling->tiles),
                            {model_outline(weights), (uint64_t)weights->stamp.modified},
                            {ROWS_VERSION, 0}};
    return digest_of(parts, sizeof parts);
}

static wyrm_status lay_out_image(const wyrm_model *model, chat_image *im, arena *memory, wyrm_error *err) {
    int width, height;
    TRY(image_measure(im->file, &width, &height, err));
    image_layout *tiling = ARENA_NEW(memory, image_layout, 1);
    if (!tiling)
        return FAIL_MEMORY(err);
    TRY(projector_lay_out(model->projector, width, height, model->image_rows, memory, tiling, err));
    const digest content = image_digest(model->projector, im->file, tiling);
    for (const image_tile *t = tiling->tiles; t < tiling->tiles + tiling->n_tiles; t++) {
        const int positions = image_positions(&model->text, t->columns, t->rows);
        for (int i = 0; i < t->columns * t->rows; i++)
            tiling->tokens[t->first + i] =
                image_row_id(XXH3_64bits_withSeed(&content, sizeof content, (uint64_t)t->first + (uint64_t)i),
                             i >= positions);
    }
    im->tiling = tiling;
    im->tokens = tiling->tokens;
    im->n_tokens = (size_t)tiling->n_tokens;
    return WYRM_OK;
}

wyrm_status wyrm_chat_for_model(const wyrm_model *model, const char *source, wyrm_chat **chat,
                                wyrm_error *err) {
    TRY(wyrm_chat_new(model->vocab, source ? source : model->info.chat_template, chat, err));
    (*chat)->info.takes_images = model->projector != NULL;
    (*chat)->model = model;
    (*chat)->lay_out_image = lay_out_image;
    return WYRM_OK;
}

wyrm_status job_images_open(job_images *j, const wyrm_model *model, const wyrm_request *request,
                            arena *memory, wyrm_error *err) {
    const chat_prompt *prompt = (const chat_prompt *)request->prompt;
    for (size_t i = 0; !prompt && i < request->n_tokens; i++)
        if (token_is_image_row(request->tokens[i]))
            return FAIL(
                err, WYRM_ERR_ARGUMENT,
                "token %d is outside the vocabulary; if it is an image's, submit the prompt that has it",
                request->tokens[i]);
    if (!prompt || !prompt->n_images)
        return WYRM_OK;
    if (prompt->model != model)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "the prompt's images were laid out for another model; use its own chat");
    const chat_image *end = prompt->images + prompt->n_images;
    size_t count = 0;
    for (const chat_image *im = prompt->images; im < end; im++)
        count += (size_t)im->tiling->n_tiles;
    if (!(j->spans = ARENA_NEW(memory, span, count)) || !(j->tiles = ARENA_NEW(memory, job_tile, count)))
        return FAIL_MEMORY(err);
    for (const chat_image *im = prompt->images; im < end; im++) {
        for (const image_tile *t = im->tiling->tiles; t < im->tiling->tiles + im->tiling->n_tiles; t++) {
            j->spans[j->count] = (span){(int)im->first + t->first, t->columns, t->rows, NULL};
            j->tiles[j->count++] = (job_tile){im, t};
        }
    }
    return WYRM_OK;
}

static void drop_values(span *s) {
    free(s->values);
    s->values = NULL;
}

void job_images_close(job_images *j) {
    for (int i = 0; i < j->count; i++)
        drop_values(&j->spans[i]);
    image_free(&j->pixels);
}

int job_images_end(const job_images *j) {
    const chat_image *last = j->count ? j->tiles[j->count - 1].image : NULL;
    return last ? (int)(last->first + last->n_tokens) : 0;
}

int job_images_wanted(job_images *j, int length) {
    for (int i = 0; i < j->count; i++) {
        if (span_end(&j->spans[i]) <= length)
            drop_values(&j->spans[i]);
        else if (!j->spans[i].values)
            return i;
    }
    image_free(&j->pixels);
    return -1;
}

static wyrm_status decode_for(job_images *j, job_tile t, wyrm_error *err) {
    const image_shape *shape = &t.tile->source;
    if (j->pixels.rgb && j->decoded.image == t.image &&
        !memcmp(&j->decoded.tile->source, shape, sizeof *shape))
        return WYRM_OK;
    image_free(&j->pixels);
    j->decoded = t;
    const wyrm_status status = image_decode(t.image->file, *shape, &j->pixels, err);
    if (status != WYRM_OK && status != WYRM_ERR_MEMORY)
        error_prefix(err, "image %zu", t.image->number);
    return status;
}

wyrm_status job_images_encode(job_images *j, int tile, const wyrm_model *model, vision *encoder,
                              interrupter stop, wyrm_error *err) {
    span *s = &j->spans[tile];
    TRY(decode_for(j, j->tiles[tile], err));
    if (!(s->values =
              malloc((size_t)(span_end(s) - s->first) * (size_t)model->text.width * sizeof *s->values)))
        return FAIL_MEMORY(err);
    const wyrm_status status = vision_encode(encoder, j->tiles[tile].tile, &j->pixels, stop, s->values, err);
    if (status != WYRM_OK)
        drop_values(s);
    return status;
}
