/* Replacing files, and the GPU's ledgers. */
#include "backend/opencl/ledger.h"
#include "base/file.h"
#include "unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* As release 0.1 wrote it. */
static const char ledger_1[] = "wyrm ledger 1\n"
                               "00000000000000ab gemv_int8/64\n"
                               "fedcba9876543210 passed\n"
                               "00000000000000ab gemv_int8/128\n";

static char home[PATH_BYTES], path[PATH_BYTES];
static wyrm_error err;

static int make_home(void **state) {
    (void)state;
    ASSERT_OK(path_format(home, &err, "stored-XXXXXX"));
    assert_non_null(mkdtemp(home));
    ASSERT_OK(path_format(path, &err, "%s/devices", home));
    ASSERT_OK(folder_create(path, &err));
    ASSERT_OK(path_format(path, &err, "%s/devices/tuned", home));
    return setenv("WYRM_HOME", home, 1);
}

/* Fails if anything else has been left there. */
static int remove_home(void **state) {
    (void)state;
    const int failed = unlink(path);
    *strrchr(path, '/') = '\0';
    return failed || rmdir(path) || rmdir(home);
}

static void put(const char *text) {
    ASSERT_OK(file_replace(path, text, strlen(text), &err));
}

static void assert_holds(const char *text) {
    strbuf contents = {0};
    ASSERT_OK(file_read(path, 1000, &contents, &err));
    assert_string_equal(contents.data, text);
    strbuf_free(&contents);
}

TEST(writers_spare_each_other_and_clear_up_after_the_dead) {
    char temporaries[3][PATH_BYTES];
    int fds[3];
    for (int i = 0; i < 3; i++)
        ASSERT_OK(file_begin(path, temporaries[i], &fds[i], &err));
    close(fds[0]);
    close(fds[2]);
    put("first");
    assert_true(file_write_all(fds[1], "second", 6));
    ASSERT_OK(file_commit(fds[1], temporaries[1], path, WYRM_OK, &err));
    assert_holds("second");
}

TEST(a_writer_never_commits_anothers_file) {
    char slow[PATH_BYTES], quick[PATH_BYTES];
    int slow_fd, quick_fd;
    put("old");
    ASSERT_OK(file_begin(path, slow, &slow_fd, &err));
    unlink(slow);
    ASSERT_OK(file_begin(path, quick, &quick_fd, &err));
    assert_string_equal(slow, quick);
    assert_int_equal(file_commit(slow_fd, slow, path, WYRM_OK, &err), WYRM_ERR_IO);
    assert_holds("old");
    ASSERT_OK(file_commit(quick_fd, quick, path, WYRM_OK, &err));
}

TEST(a_released_ledger_is_read_whole) {
    put(ledger_1);
    ledger l = {.name = "tuned"};
    assert_string_equal(ledger_get(&l, 0xAB), "gemv_int8/128");
    assert_string_equal(ledger_get(&l, 0xFEDCBA9876543210), "passed");
    ledger_free(&l);
}

TEST(a_line_cut_short_spoils_no_other) {
    put("wyrm ledger 1\n0000000000000001 pas");
    ledger writer = {.name = "tuned"}, reader = writer;
    ASSERT_OK(ledger_put(&writer, 2, "failed", &err));
    assert_string_equal(ledger_get(&reader, 1), "");
    assert_string_equal(ledger_get(&reader, 2), "failed");
    ledger_free(&writer);
    ledger_free(&reader);
}

TEST(a_later_ledger_is_left_alone) {
    put("wyrm ledger 2\n0000000000000001 passed\n");
    ledger l = {.name = "tuned"};
    assert_string_equal(ledger_get(&l, 1), "");
    assert_int_equal(ledger_put(&l, 1, "failed", &err), WYRM_ERR_UNSUPPORTED);
    assert_string_equal(ledger_get(&l, 1), "failed");
    assert_holds("wyrm ledger 2\n0000000000000001 passed\n");
    ledger_free(&l);
}

int main(void) {
#define IN_A_HOME(test) cmocka_unit_test_setup_teardown(test, make_home, remove_home)
    const struct CMUnitTest tests[] = {
        IN_A_HOME(writers_spare_each_other_and_clear_up_after_the_dead),
        IN_A_HOME(a_writer_never_commits_anothers_file),
        IN_A_HOME(a_released_ledger_is_read_whole),
        IN_A_HOME(a_line_cut_short_spoils_no_other),
        IN_A_HOME(a_later_ledger_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
