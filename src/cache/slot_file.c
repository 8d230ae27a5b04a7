#include "cache/slot_file.h"

#include "base/finite.h"
#include "engine/page_form.h"
#include <xxhash.h>

/* Version 2 differs only in having image rows among its tokens, and is written only if there are some. */
enum { TEXT_VERSION = 1, SLOT_VERSION = 2, MAX_POINTS = 64 };
static const char slot_magic[8] = {'W', 'Y', 'R', 'M', 'S', 'L', 'O', 'T'};

/* Then the tokens, the points' lengths, the full-attention pages, each point's window pages and state, and a
 * checksum of everything. */
typedef struct slot_header {
    char magic[8];
    uint32_t version, length, n_points, shifted_from;
    digest owner;
} slot_header;

_Static_assert(sizeof(slot_header) == 40, "this is a stored format");

typedef struct saving {
    wyrm_cache *cache;
    const sequence *sequence;
    digest owner;
    const char *path;
    int fd;
    XXH3_state_t *hash;
    uint64_t bytes;
} saving;

static wyrm_status put(saving *out, const void *data, size_t size, wyrm_error *err) {
    XXH3_64bits_update(out->hash, data, size);
    out->bytes += size;
    return file_write_all(out->fd, data, size) ? WYRM_OK : file_fail(err, "write", out->path);
}

static wyrm_status put_rows(saving *out, page_pool pool, int32_t page, int rows, wyrm_error *err) {
    wyrm_cache *c = out->cache;
    TRY(portable_export_rows(c->engine, pool, page, rows, c->buffer, err));
    return put(out, c->buffer, portable_rows_bytes(c->engine, pool, rows), err);
}

static wyrm_status put_point(saving *out, int index, const resume_point *point, wyrm_error *err) {
    wyrm_cache *c = out->cache;
    for (int page = point->first_page; page < point->end_page; page++)
        TRY(put_rows(out, POOL_WINDOW, point->window_pages[page - point->first_page],
                     rows_in_page(point->length, page), err));
    if (!engine_state_bytes(c->engine))
        return WYRM_OK;
    TRY(portable_export_state(c->engine, index, point, c->buffer, err));
    return put(out, c->buffer, engine_state_bytes(c->engine), err);
}

static wyrm_status put_sequence(saving *out, int index, wyrm_error *err) {
    const wyrm_engine *e = out->cache->engine;
    const sequence *s = out->sequence;
    resume_point points[MAX_CHECKPOINTS + 1];
    int32_t lengths[MAX_CHECKPOINTS + 1] = {0};
    uint32_t n_points = 0;
    for (int i = 0; s->length > 0 && i <= s->n_checkpoints; i++) {
        points[n_points] = resume_point_of(e, s, i);
        lengths[n_points] = points[n_points].length;
        n_points += lengths[n_points] > (n_points ? lengths[n_points - 1] : 0);
    }
    const uint32_t version = text_prefix(s->tokens, s->length) < s->length ? SLOT_VERSION : TEXT_VERSION;
    slot_header header = {{0}, version, (uint32_t)s->length, n_points, (uint32_t)s->shifted_from, out->owner};
    memcpy(header.magic, slot_magic, sizeof slot_magic);
    TRY(put(out, &header, sizeof header, err));
    TRY(put(out, s->tokens, (size_t)s->length * sizeof *s->tokens, err));
    TRY(put(out, lengths, n_points * sizeof *lengths, err));
    for (int page = 0; page * PAGE_TOKENS < s->length; page++)
        TRY(put_rows(out, POOL_FULL, s->pages[POOL_FULL][page], rows_in_page(s->length, page), err));
    for (uint32_t i = 0; i < n_points; i++)
        TRY(put_point(out, index, &points[i], err));
    const uint64_t checksum = XXH3_64bits_digest(out->hash);
    return put(out, &checksum, sizeof checksum, err);
}

wyrm_status slot_file_save(wyrm_cache *c, int index, digest tenant, const char *path, uint64_t *bytes,
                           wyrm_error *err) {
    char temporary[PATH_BYTES];
    const bool is_own = cache_is_for(c, index, tenant);
    if (is_own)
        TRY(sequence_catch_up(c->engine, index, err));
    const sequence none = {.tokens = &(wyrm_token){0}},
                   *s = is_own ? engine_sequence(c->engine, index) : &none;
    if (file_is_newer(path, slot_magic, SLOT_VERSION))
        return FAIL(err, WYRM_ERR_FORMAT,
                    "'%s' was saved by a later wyrm; choose another name, or update wyrm", path);
    TRY(file_check_output(path, &(file_kind){.name = "a slot file", .magic = "WYRMSLOT"}, s->length == 0,
                          err));
    saving out = {
        .cache = c, .sequence = s, .owner = digest_for_tenant(c->identity.value, tenant), .path = path};
    TRY(file_begin(path, temporary, &out.fd, err));
    out.hash = XXH3_createState();
    wyrm_status status =
        out.hash && XXH3_64bits_reset(out.hash) == XXH_OK ? put_sequence(&out, index, err) : FAIL_MEMORY(err);
    XXH3_freeState(out.hash);
    *bytes = out.bytes;
    return file_commit(out.fd, temporary, path, status, err);
}

/* The parts of a mapped file. */
typedef struct slot_view {
    slot_header header;
    const wyrm_token *tokens;
    const int32_t *lengths;
    const uint8_t *data;
} slot_view;

static slot_view view_of(const mapping *map) {
    slot_view v;
    memcpy(&v.header, map->data, sizeof v.header);
    v.tokens = (const wyrm_token *)(map->data + sizeof v.header);
    v.lengths = v.tokens + v.header.length;
    v.data = (const uint8_t *)(v.lengths + v.header.n_points);
    return v;
}

static bool is_consistent(const wyrm_engine *e, const mapping *map, const slot_header *h) {
    size_t size = sizeof *h + ((size_t)h->length + h->n_points) * sizeof(int32_t) + sizeof(uint64_t);
    if (h->n_points > MAX_POINTS || h->shifted_from > h->length || size > map->size)
        return false;
    const slot_view v = view_of(map);
    for (uint32_t i = 0; i < h->length; i++)
        if (token_is_image_row(v.tokens[i])
                ? h->version == TEXT_VERSION
                : v.tokens[i] < 0 || v.tokens[i] >= wyrm_vocab_size(engine_model(e)->vocab))
            return false;
    int length = 0;
    for (uint32_t i = 0; i < h->n_points; i++) {
        if (v.lengths[i] <= length || (uint32_t)v.lengths[i] > h->length)
            return false;
        length = v.lengths[i];
        const int window = length - resume_point_at(e, length).first_page * PAGE_TOKENS;
        size += portable_rows_bytes(e, POOL_WINDOW, window) + engine_state_bytes(e);
    }
    return (uint32_t)length == h->length && size + portable_rows_bytes(e, POOL_FULL, length) == map->size;
}

static bool pass_finite_pages(const wyrm_engine *e, slot_view *v, page_pool pool, int first, int length) {
    for (int page = first; page * PAGE_TOKENS < length; page++) {
        if (!packed_is_finite(engine_layout(e), pool, v->data, rows_in_page(length, page)))
            return false;
        v->data += portable_rows_bytes(e, pool, rows_in_page(length, page));
    }
    return true;
}

/* Of a consistent file. Other numbers would look like a fault of the device that read them. */
static bool is_finite(const wyrm_engine *e, slot_view v) {
    bool finite = pass_finite_pages(e, &v, POOL_FULL, 0, (int)v.header.length);
    for (uint32_t i = 0; finite && i < v.header.n_points; i++) {
        finite = pass_finite_pages(e, &v, POOL_WINDOW, resume_point_at(e, v.lengths[i]).first_page,
                                   v.lengths[i]) &&
                 floats_are_finite(v.data, engine_state_bytes(e) / sizeof(float));
        v.data += engine_state_bytes(e);
    }
    return finite;
}

wyrm_status slot_file_open(wyrm_cache *c, digest tenant, const char *path, int context, mapping *map,
                           wyrm_error *err) {
    TRY(file_map(path, map, err));
    slot_header h;
    uint64_t checksum;
    if (map->size < sizeof h + sizeof checksum || memcmp(map->data, slot_magic, sizeof slot_magic) != 0)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is not one of wyrm's slot files; save the slot again", path);
    memcpy(&h, map->data, sizeof h);
    memcpy(&checksum, map->data + map->size - sizeof checksum, sizeof checksum);
    if (h.version != TEXT_VERSION && h.version != SLOT_VERSION)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is a slot file of version %u; update wyrm", path, h.version);
    const bool intact = XXH3_64bits(map->data, map->size - sizeof checksum) == checksum;
    if (intact && !digest_equal(h.owner, digest_for_tenant(c->identity.value, tenant)))
        return FAIL(
            err, WYRM_ERR_FORMAT,
            "'%s' was saved with another model, KV type, RoPE scaling or API key; use the same model, "
            "-ctk, -ctv, -c and key",
            path);
    if (intact && h.length > (uint32_t)context)
        return FAIL(err, WYRM_ERR_CONTEXT, "'%s' holds %u tokens, but the context is %d; raise -c", path,
                    h.length, context);
    if (!intact || !is_consistent(c->engine, map, &h) || !is_finite(c->engine, view_of(map)))
        return FAIL(err, WYRM_ERR_FORMAT, "the slot file '%s' is damaged; save the slot again", path);
    return WYRM_OK;
}

/* Through the buffer, since the file keeps nothing aligned. */
static const void *take(wyrm_cache *c, slot_view *v, size_t bytes) {
    v->data += bytes;
    return memcpy(c->buffer, v->data - bytes, bytes);
}

static wyrm_status take_pages(wyrm_cache *c, int index, slot_view *v, page_pool pool, int first, int length,
                              wyrm_error *err) {
    for (int page = first; page * PAGE_TOKENS < length; page++) {
        const int rows = rows_in_page(length, page);
        const void *packed = take(c, v, portable_rows_bytes(c->engine, pool, rows));
        TRY(portable_import_rows(c->engine, index, pool, page, rows, packed, err));
    }
    return WYRM_OK;
}

static wyrm_status take_sequence(wyrm_cache *c, int index, slot_view v, wyrm_error *err) {
    wyrm_engine *e = c->engine;
    TRY(take_pages(c, index, &v, POOL_FULL, 0, (int)v.header.length, err));
    for (uint32_t i = 0; i < v.header.n_points; i++) {
        const resume_point point = resume_point_at(e, v.lengths[i]);
        TRY(take_pages(c, index, &v, POOL_WINDOW, point.first_page, point.length, err));
        if (engine_state_bytes(e))
            TRY(portable_import_state(e, index, take(c, &v, engine_state_bytes(e)), err));
        portable_commit(e, index, v.tokens, point.length);
        if (i + 1 < v.header.n_points)
            TRY(wyrm_sequence_checkpoint(e, index, err));
    }
    if (v.header.shifted_from)
        portable_mark_shifted(e, index, (int)v.header.shifted_from);
    return WYRM_OK;
}

wyrm_status slot_file_restore(wyrm_cache *c, int index, const mapping *map, wyrm_error *err) {
    TRY(engine_check(c->engine, index, err));
    sequence_clear(c->engine, index);
    const wyrm_status status = take_sequence(c, index, view_of(map), err);
    if (status != WYRM_OK)
        sequence_clear(c->engine, index);
    return status;
}
