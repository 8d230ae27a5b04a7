#include "fuzz/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

wyrm_error fuzz_error;
static char scratch[PATH_BYTES];

void fuzz_fail(const char *claim, const char *file, int line) {
    fprintf(stderr, "%s:%d: not true: %s (last error: %s)\n", file, line, claim, fuzz_error.message);
    abort();
}

bool fuzz_ok(wyrm_status status) {
    if (status == WYRM_OK)
        return true;
    REQUIRE(fuzz_error.status == status && fuzz_error.message[0]);
    for (const char *c = fuzz_error.message; *c; c++)
        REQUIRE((uint8_t)*c >= ' ');
    fuzz_error.status = WYRM_OK;
    return false;
}

unsigned fuzz_take_byte(str *input) {
    if (!input->len)
        return 0;
    input->len--;
    return (uint8_t)*input->ptr++;
}

str fuzz_take_part(str *input) {
    const char *end = memchr(input->ptr, FUZZ_SEPARATOR, input->len);
    const str part = {input->ptr, end ? (size_t)(end - input->ptr) : input->len};
    const size_t taken = part.len + (end != NULL);
    *input = (str){input->ptr + taken, input->len - taken};
    return part;
}

char *fuzz_copy(str text, bool terminated) {
    char *copy = malloc(text.len + terminated);
    REQUIRE(copy);
    memcpy(copy, text.ptr, text.len);
    if (terminated)
        copy[text.len] = 0;
    return copy;
}

const char *fuzz_fixture(const char *format, ...) {
    static char path[PATH_BYTES];
    const char *fixtures = getenv("WYRM_FUZZ_FIXTURES");
    REQUIRE(fixtures);
    char name[256];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    MUST(path_format(path, &fuzz_error, "%s/%s", fixtures, name));
    return path;
}

const char *fuzz_scratch(const char *name) {
    static char path[PATH_BYTES];
    MUST(path_format(path, &fuzz_error, "%s/%s", scratch, name));
    return path;
}

void fuzz_write(const char *path, str contents) {
    unlink(path); /* truncating would make the file system flush */
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && file_write_all(fd, contents.ptr, contents.len));
    close(fd);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

void fuzz_remove_tree(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void remove_scratch(void) {
    fuzz_remove_tree(scratch);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *parent = getenv("TMPDIR");
    MUST(path_format(scratch, &fuzz_error, "%s/wyrm-fuzz-XXXXXX", parent ? parent : "/tmp"));
    REQUIRE(mkdtemp(scratch) && setenv("WYRM_HOME", scratch, 1) == 0 && atexit(remove_scratch) == 0);
    json_object_seed(1);
    fuzz_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_one((str){(const char *)data, size});
    return 0;
}
