#include "cache/identity.h"

#include "base/util.h"
#include "platform/folders.h"

#include <xxhash.h>

enum { SLICE_BYTES = 4 << 20, N_SAMPLES = 8, SAMPLE_BYTES = 1024, HASH_VERSION = 1 };

/* Some file systems date a write only to the nearest two seconds. */
#define SETTLING_NS (2 * SECOND_NS)

typedef struct stored_hash {
    char magic[8];
    uint64_t version;
    digest content;
    uint64_t checksum;
} stored_hash;

static stored_hash stored_form(digest content) {
    stored_hash stored = {{'W', 'Y', 'R', 'M', 'H', 'A', 'S', 'H'}, HASH_VERSION, content, 0};
    stored.checksum = XXH3_64bits(&stored, offsetof(stored_hash, checksum));
    return stored;
}

static wyrm_status hash_path(const gguf *file, bool create, char *path) {
    uint64_t name = 0;
    for (const mapping *m = file->files; m < file->files + file->n_files; m++)
        name = XXH3_64bits_withSeed(&m->stamp, sizeof m->stamp, name + m->size);
    return home_file(HOME_CACHE, create, path, NULL, "model-hashes/%016llx", (unsigned long long)name);
}

static void set_content(identity *id, digest content) {
    uint8_t bytes[sizeof content + sizeof id->form];
    memcpy(bytes, &content, sizeof content);
    memcpy(bytes + sizeof content, id->form, sizeof id->form);
    id->value = digest_of(bytes, sizeof bytes);
    id->ready = true;
}

static void recall(identity *id) {
    char path[PATH_BYTES];
    strbuf bytes = {0};
    stored_hash stored;
    if (hash_path(id->file, false, path) == WYRM_OK &&
        file_read(path, sizeof stored, &bytes, NULL) == WYRM_OK && bytes.len == sizeof stored) {
        memcpy(&stored, bytes.data, sizeof stored);
        stored = stored_form(stored.content);
        if (memcmp(&stored, bytes.data, sizeof stored) == 0)
            set_content(id, stored.content);
    }
    strbuf_free(&bytes);
}

static void remember(const gguf *file, digest content) {
    char path[PATH_BYTES];
    const stored_hash stored = stored_form(content);
    if (hash_path(file, true, path) == WYRM_OK)
        file_replace(path, &stored, sizeof stored, NULL);
}

void identity_init(identity *id, const gguf *file, const layout *y) {
    *id = (identity){.file = file, .form = {y->key_type->id, y->value_type->id, y->long_context}};
    pthread_mutex_init(&id->lock, NULL);
    recall(id);
}

void identity_free(identity *id) {
    XXH3_freeState(id->hash);
    pthread_mutex_destroy(&id->lock);
}

static wyrm_status hash_slice(identity *id, wyrm_error *err) {
    const gguf *file = id->file;
    if (!id->hash) {
        if (!(id->hash = XXH3_createState()))
            return FAIL_MEMORY(err);
        XXH3_128bits_reset(id->hash);
        id->settled = true;
        for (size_t i = 0; i < file->n_files; i++)
            id->settled &= file->files[i].stamp.changed < wall_nanoseconds() - SETTLING_NS;
    }
    const mapping *m = &file->files[id->part];
    const size_t size = MIN(m->size - id->offset, SLICE_BYTES);
    XXH3_128bits_update(id->hash, m->data + id->offset, size);
    file_release_pages(m->data + id->offset, size);
    TRY(gguf_check_unchanged(file, err));
    id->offset += size;
    if (id->offset < m->size)
        return WYRM_OK;
    id->offset = 0;
    if (++id->part < file->n_files)
        return WYRM_OK;
    const XXH128_hash_t hash = XXH3_128bits_digest(id->hash);
    const digest content = {hash.low64, hash.high64};
    set_content(id, content);
    if (id->settled)
        remember(file, content);
    return WYRM_OK;
}

wyrm_status identity_advance(identity *id, wyrm_error *err) {
    pthread_mutex_lock(&id->lock);
    const wyrm_status status = id->ready ? WYRM_OK : hash_slice(id, err);
    pthread_mutex_unlock(&id->lock);
    return status;
}

wyrm_status identity_finish(identity *id, wyrm_error *err) {
    while (!id->ready)
        TRY(identity_advance(id, err));
    return WYRM_OK;
}

uint64_t model_outline(const mapping *first_file) {
    const mapping *m = first_file;
    uint64_t outline = m->size;
    for (size_t i = 0; i < N_SAMPLES; i++) {
        const size_t at = m->size / N_SAMPLES * i;
        outline = XXH3_64bits_withSeed(m->data + at, MIN(m->size - at, SAMPLE_BYTES), outline);
    }
    return outline;
}
