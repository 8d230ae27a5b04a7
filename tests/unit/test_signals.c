#include "unit.h"

#include "cli/signals.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* As each step of `doctor --report` does. */
TEST(a_crash_ends_a_process_that_has_started_twice) {
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_CPU, &(struct rlimit){5, 5}); /* ends a handler that loops */
        signal(SIGTRAP, SIG_DFL);
        signals_start();
        signals_start();
        raise(SIGTRAP);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTRAP);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_crash_ends_a_process_that_has_started_twice)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
