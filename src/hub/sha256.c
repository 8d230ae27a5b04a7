#include "hub/sha256.h"

#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DIGEST_BYTES = 32 };

#define FAIL_CRYPTO(err) FAIL(err, WYRM_ERR_IO, "OpenSSL cannot compute a SHA-256; reinstall its package")

sha256 sha256_parse(str text) {
    sha256 digest = {0};
    if (text.len != sizeof digest.hex - 1)
        return digest;
    for (size_t i = 0; i < text.len; i++) {
        if (!isxdigit((unsigned char)text.ptr[i]))
            return (sha256){0};
        digest.hex[i] = (char)tolower((unsigned char)text.ptr[i]);
    }
    return digest;
}

static sha256 spell(const unsigned char bytes[DIGEST_BYTES]) {
    sha256 digest;
    for (int i = 0; i < DIGEST_BYTES; i++)
        snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

wyrm_status sha256_of(str bytes, sha256 *digest, wyrm_error *err) {
    unsigned char result[DIGEST_BYTES];
    if (!EVP_Digest(bytes.ptr, bytes.len, result, NULL, EVP_sha256(), NULL))
        return FAIL_CRYPTO(err);
    *digest = spell(result);
    return WYRM_OK;
}

static wyrm_status hash_descriptor(EVP_MD_CTX *context, int fd, const char *path, const watcher *watch,
                                   sha256 *digest, wyrm_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return file_fail(err, "read", path);
    if (!context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL))
        return FAIL_CRYPTO(err);
    unsigned char chunk[1 << 16];
    uint64_t done = 0;
    for (ssize_t got; (got = read(fd, chunk, sizeof chunk)) != 0;) {
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return file_fail(err, "read", path);
        if (!EVP_DigestUpdate(context, chunk, (size_t)got))
            return FAIL_CRYPTO(err);
        done += (uint64_t)got;
        TRY(watcher_report(watch, "checking", done, (uint64_t)info.st_size, err));
    }
    if (!EVP_DigestFinal_ex(context, chunk, NULL))
        return FAIL_CRYPTO(err);
    *digest = spell(chunk);
    return WYRM_OK;
}

wyrm_status sha256_of_file(const char *path, const watcher *watch, sha256 *digest, wyrm_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "open", path);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    const wyrm_status status = hash_descriptor(context, fd, path, watch, digest, err);
    EVP_MD_CTX_free(context);
    close(fd);
    return status;
}
