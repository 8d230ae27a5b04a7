/* SHA-256 of memory and of files. */
#ifndef HUB_SHA256_H
#define HUB_SHA256_H

#include "base/str.h"
#include "hub/watcher.h"

/* Lower-case hexadecimal; empty if unknown. */
typedef struct sha256 {
    char hex[65];
} sha256;

static inline bool sha256_known(const sha256 *digest) {
    return digest->hex[0] != '\0';
}

/* Whether both are known, and the same. */
static inline bool sha256_match(const sha256 *a, const sha256 *b) {
    return sha256_known(a) && strcmp(a->hex, b->hex) == 0;
}

/* Whether both are known, and not the same. */
static inline bool sha256_conflict(const sha256 *a, const sha256 *b) {
    return sha256_known(a) && sha256_known(b) && !sha256_match(a, b);
}

/* Unknown unless `text` is 64 hexadecimal digits. */
sha256 sha256_parse(str text);

wyrm_status sha256_of(str bytes, sha256 *digest, wyrm_error *err);
wyrm_status sha256_of_file(const char *path, const watcher *watch, sha256 *digest, wyrm_error *err);

#endif
