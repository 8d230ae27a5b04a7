#include "cache/piece.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

static const char *const extensions[N_PIECE_KINDS] = {"full", "shifted", "window", "state"};

digest digest_of(const void *bytes, size_t size) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (digest){hash.low64, hash.high64};
}

int digest_compare(digest a, digest b) {
    if (a.high != b.high)
        return a.high < b.high ? -1 : 1;
    return (a.low > b.low) - (a.low < b.low);
}

digest tenant_digest(const char *name) {
    return name ? digest_of(name, strlen(name)) : (digest){0};
}

digest digest_for_tenant(digest mark, digest tenant) {
    const digest both[] = {mark, tenant};
    return digest_equal(tenant, (digest){0}) ? mark : digest_of(both, sizeof both);
}

digest piece_key(digest parent, const wyrm_token *tokens, int rows) {
    uint8_t bytes[sizeof parent + PAGE_TOKENS * sizeof *tokens];
    memcpy(bytes, &parent, sizeof parent);
    memcpy(bytes + sizeof parent, tokens, (size_t)rows * sizeof *tokens);
    return digest_of(bytes, sizeof parent + (size_t)rows * sizeof *tokens);
}

const char *piece_file_name(const piece *p, char *text) {
    const piece_name *name = &p->name;
    if (name->kind == PIECE_FOREIGN)
        snprintf(text, NAME_BYTES, "%s", p->foreign_name);
    else
        snprintf(text, NAME_BYTES, "%05x-%02x-" DIGEST_FORMAT "-" DIGEST_FORMAT ".%s", (unsigned)name->page,
                 (unsigned)name->rows, DIGEST_ARG(name->parent), DIGEST_ARG(name->key),
                 extensions[name->kind]);
    return text;
}

/* Takes exactly `digits` of them and then `separator`, if that is not 0. NULL stays NULL. */
static const char *take_hex(const char *text, int digits, char separator, uint64_t *value) {
    *value = 0;
    for (; text && digits > 0; digits--, text++) {
        const bool decimal = *text >= '0' && *text <= '9';
        if (!decimal && (*text < 'a' || *text > 'f'))
            return NULL;
        *value = *value << 4 | (uint64_t)(decimal ? *text - '0' : *text - 'a' + 10);
    }
    if (!text || !separator)
        return text;
    return *text == separator ? text + 1 : NULL;
}

bool piece_name_parse(const char *text, piece_name *name) {
    uint64_t page, rows;
    text = take_hex(take_hex(text, 5, '-', &page), 2, '-', &rows);
    text = take_hex(take_hex(text, 16, 0, &name->parent.high), 16, '-', &name->parent.low);
    text = take_hex(take_hex(text, 16, 0, &name->key.high), 16, '.', &name->key.low);
    name->page = (int)page;
    name->rows = (int)rows;
    for (int kind = 0; text && kind < N_PIECE_KINDS; kind++) {
        name->kind = (piece_kind)kind;
        if (strcmp(text, extensions[kind]) == 0)
            return rows >= 1 && rows <= PAGE_TOKENS;
    }
    return false;
}
