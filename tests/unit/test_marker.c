#include "unit.h"

#include "base/file.h"
#include "platform/marker.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char home[] = "marker-home-XXXXXX";

static int make_home(void **state __attribute__((unused))) {
    return mkdtemp(home) ? setenv("WYRM_HOME", home, 1) : -1;
}

static int remove_home(void **state __attribute__((unused))) {
    char path[PATH_BYTES];
    setenv("WYRM_HOME", home, 1);
    markers_clear();
    return home_folder(HOME_STATE, "markers", path, NULL) || rmdir(path) || rmdir(home);
}

static void die_during(const char *step) {
    const pid_t child = fork();
    marker m;
    if (child == 0)
        _exit(marker_begin(&m, "gpu", step, NULL));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static bool survive(const char *identity, const char *step, bool succeeded) {
    marker m;
    const bool allowed = marker_begin(&m, identity, step, NULL) == WYRM_OK;
    marker_end(&m, succeeded);
    return allowed;
}

TEST(two_deaths_in_a_row_disable_only_that_step_until_it_is_cleared) {
    die_during("building a");
    die_during("building a");
    marker m;
    wyrm_error err;
    assert_int_equal(marker_begin(&m, "gpu", "building a", &err), WYRM_ERR_DEVICE);
    assert_non_null(strstr(err.message, "while building a"));
    assert_false(survive("gpu", "building a", true));
    assert_true(survive("gpu", "building b", true));
    assert_true(survive("newer gpu", "building a", true));
    markers_clear();
    assert_true(survive("gpu", "building a", true));
}

TEST(a_clean_failure_breaks_the_row_and_stays_covered) {
    die_during("opening");
    assert_true(survive("gpu", "opening", false));
    die_during("opening");
    die_during("opening");
    assert_false(survive("gpu", "opening", true));
}

TEST(a_step_that_has_succeeded_is_no_longer_blamed) {
    assert_true(survive("gpu", "launching", true));
    for (int i = 0; i < 3; i++)
        die_during("launching");
    assert_true(survive("gpu", "launching", true));
}

TEST(an_attempt_under_way_is_not_a_failure) {
    die_during("waiting");
    marker first;
    assert_int_equal(marker_begin(&first, "gpu", "waiting", NULL), WYRM_OK);
    assert_true(survive("gpu", "waiting", false));
    marker_end(&first, true);
    assert_true(survive("gpu", "waiting", true));
}

TEST(a_home_that_cannot_be_written_stops_nothing) {
    setenv("WYRM_HOME", "/dev/null/home", 1);
    assert_true(survive("gpu", "opening", true));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_deaths_in_a_row_disable_only_that_step_until_it_is_cleared),
        cmocka_unit_test(a_clean_failure_breaks_the_row_and_stays_covered),
        cmocka_unit_test(a_step_that_has_succeeded_is_no_longer_blamed),
        cmocka_unit_test(an_attempt_under_way_is_not_a_failure),
        cmocka_unit_test(a_home_that_cannot_be_written_stops_nothing),
    };
    return cmocka_run_group_tests(tests, make_home, remove_home);
}
