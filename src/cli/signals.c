#include "cli/signals.h"

#include "base/file.h"
#include "base/util.h"
#include "wyrm.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int pending;
static atomic_bool deferring;

static _Noreturn void exit_saying(const char *line) {
    if (isatty(STDERR_FILENO))
        file_write_all(STDERR_FILENO, "\033[0m\n", 5);
    file_write_all(STDERR_FILENO, line, strlen(line));
    _exit(1);
}

static void on_interrupt(int number) {
    if (!deferring || atomic_exchange(&pending, number))
        exit_saying("wyrm: interrupted\n");
}

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
static struct sigaction before_crashes[COUNT_OF(crashes)]; /* Android's and the sanitizers' reports */

static void on_crash(int number, siginfo_t *info, void *context) {
    (void)context;
    if (number == SIGBUS && info->si_code == BUS_ADRERR)
        exit_saying("wyrm: a file in use was cut short or could not be read; check it, then start again\n");
    if (wyrm_note_crash())
        exit_saying("wyrm: the driver of the GPU or NPU crashed; start again, and if it crashes once more, "
                    "wyrm will do without that device\n");
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &before_crashes[i], NULL);
    if (info->si_code <= 0 || number == SIGTRAP) /* any other comes again when this returns */
        raise(number);
}

void signals_start(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};
    for (int i = 0; i < 3; i++) {
        struct sigaction action;
        sigaction(interrupts[i], NULL, &action);
        if (interrupts[i] == SIGHUP && action.sa_handler == SIG_IGN) /* under nohup */
            continue;
        sigaction(interrupts[i], &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    }
    /* A report's steps start again in a fork, where a handler that passed a crash to itself would never end.
     */
    static bool handling;
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i],
                  &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK},
                  handling ? NULL : &before_crashes[i]);
    handling = true;
}

void interrupt_defer(void) {
    deferring = true;
}

int interrupt_pending(void) {
    return pending;
}

void interrupt_clear(void) {
    pending = 0;
}
