/* check_damage MODEL COPY: cuts the header at every byte and spoils it at random, in COPY. Each result must
 * be refused with a message or else run; under the sanitizers this shows that no read is unchecked. */
#include "unit/unit.h"

#include "base/random.h"
#include "gguf/reader.h"

#include <fcntl.h>
#include <unistd.h>

static const char *copy_path;
static mapping original;
static size_t header_bytes;
static wyrm_error err;

static int fresh_copy(void) {
    const int fd = open(copy_path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    assert_true(file_write_all(fd, original.data, original.size));
    return fd;
}

static bool runs(void) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "ref";
    options.context = 4;
    wyrm_model *model = NULL;
    wyrm_engine *engine = NULL;
    err.message[0] = '\0';
    const bool ok = wyrm_model_open(copy_path, &model, &err) == WYRM_OK &&
                    wyrm_engine_open(model, &options, &engine, &err) == WYRM_OK &&
                    wyrm_eval(engine, &(wyrm_input){0, (wyrm_token[]){1, 2}, 2, 1}, 1, 0, &err) == WYRM_OK;
    assert_true(ok || err.message[0]);
    wyrm_engine_close(engine);
    wyrm_model_close(model);
    return ok;
}

TEST(every_cut_is_called_truncated) {
    const int fd = fresh_copy();
    assert_true(runs());
    for (size_t size = header_bytes + 100; size >= 4; size--) {
        assert_int_equal(ftruncate(fd, (off_t)size), 0);
        assert_false(runs());
        assert_non_null(strstr(err.message, "truncated"));
    }
    close(fd);
}

TEST(a_spoiled_byte_is_refused_or_harmless) {
    static const uint8_t values[] = {0, 1, 2, 3, 9, 0x20, 0x7F, 0x80, 0xFF};
    const int fd = fresh_copy();
    uint64_t seed = 1;
    int refused = 0;
    for (int trial = 0; trial < 1500; trial++) {
        const off_t at = random_below(&seed, (int)header_bytes);
        assert_int_equal(pwrite(fd, &values[random_below(&seed, sizeof values)], 1, at), 1);
        refused += !runs();
        assert_int_equal(pwrite(fd, original.data + at, 1, at), 1);
    }
    assert_in_range(refused, 300, 1499);
    close(fd);
}

int main(int argc, char **argv) {
    gguf *file;
    if (argc != 3 || gguf_open(argv[1], &file, &err) != WYRM_OK)
        return 2;
    copy_path = argv[2];
    original = file->files[0];
    header_bytes = (size_t)(gguf_find_tensor(file, "token_embd.weight")->data - original.data);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_is_called_truncated),
        cmocka_unit_test(a_spoiled_byte_is_refused_or_harmless),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gguf_close(file);
    return failures;
}
