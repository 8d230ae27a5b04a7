/* Runs a scenario with its Nth allocation, file operation or thread creation failing, for every N and every
 * thread: once alone, and once with all later ones failing too. A step gives its usual answer, or a clear
 * error and then its usual answer when it is tried again; nothing is left open, and the next start works.
 *
 * Usage: check_faults MODEL DEVICE SCENARIO KIND...; it makes a home in the current folder.
 * With $FAULT_STRIDE, it tries only one N in so many.
 * It prints how many faults of each kind fired, and how many of them were errors. */
#include "base/file.h"
#include "base/json.h"
#include "faults/scenario.h"
#include "faults/shim.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_COMPLAINTS = 12 };

static const scenario *chosen;
static world blank;
static char home[] = "home-XXXXXX";
static uint64_t usual[MAX_STEPS];
static fault_plan plan;
static int complaints;

static void complain(int index, const char *what, const char *detail) {
    fprintf(stderr, "%s %ld%s of thread %d, step %d: %s%s\n", fault_names[plan.kind], plan.n,
            plan.lasting ? "+" : "", plan.thread, index, what, detail);
    if (++complaints == MOST_COMPLAINTS)
        exit(1);
}

static bool is_clear(wyrm_status status, const wyrm_error *err) {
    static const char *const causes[] = {
        [FAULT_MEMORY] = "memory", [FAULT_FILE] = "Input/output error", [FAULT_THREAD] = "thread"};
    const bool fits = status == WYRM_ERR_MEMORY ? plan.kind != FAULT_FILE : status == WYRM_ERR_IO;
    return fits && err->status == status && strstr(err->message, causes[plan.kind]) &&
           strstr(err->message, "; ");
}

static wyrm_status take_step(world *w, int index, wyrm_error *err) {
    *err = (wyrm_error){0};
    w->answer = 0;
    return chosen->steps[index](w, err);
}

/* Returns whether a step reported the fault. */
static bool run(bool faulty, int *reused) {
    world w = blank;
    bool reported = false;
    for (int i = 0; chosen->steps[i]; i++) {
        if (faulty && i == chosen->spared)
            fault_arm();
        wyrm_error err;
        const wyrm_status status = take_step(&w, i, &err);
        if (status != WYRM_OK) {
            if (!fault_fired() || !is_clear(status, &err))
                complain(i, "the wrong error: ", err.message);
            reported = true;
            fault_disarm();
            if (take_step(&w, i, &err) != WYRM_OK) {
                complain(i, "it fails again: ", err.message);
                break;
            }
        }
        if (plan.n == 0)
            usual[i] = w.answer;
        else if (w.answer != usual[i])
            complain(i, "a wrong answer", "");
    }
    *reused = w.reused;
    world_close(&w);
    fault_disarm();
    return reported;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *at) {
    (void)info, (void)type;
    if (!plan.lasting && strstr(path + at->base, "tmp") && at->level > 0)
        complain(-1, "a temporary file is left: ", path);
    return at->level > 0 ? remove(path) : 0;
}

static void empty_home(void) {
    if (nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0)
        complain(-1, "cannot empty ", home);
}

static bool blames_a_kernel(void) {
    char path[PATH_BYTES];
    strbuf verdicts = {0};
    const bool blames = path_format(path, NULL, "%s/devices/variants", home) == WYRM_OK &&
                        file_read(path, SIZE_MAX, &verdicts, NULL) == WYRM_OK &&
                        strstr(strbuf_view(&verdicts).ptr, " failed");
    strbuf_free(&verdicts);
    return blames;
}

typedef struct tally {
    long fired, reported;
    int threads;
} tally;

static bool run_with_fault(tally *t) {
    const holdings before = holdings_now();
    int reused;
    fault_prepare(plan);
    t->reported += run(true, &reused);
    t->fired += fault_fired();
    t->threads = fault_threads_seen() > t->threads ? fault_threads_seen() : t->threads;
    const holdings after = holdings_now();
    if (memcmp(&before, &after, sizeof before) != 0) {
        char detail[128];
        snprintf(detail, sizeof detail,
                 "%ld blocks, %ld mapped bytes, %ld threads, %ld descriptors, %ld of a driver's objects",
                 after.blocks - before.blocks, after.mapped_bytes - before.mapped_bytes,
                 after.threads - before.threads, after.descriptors - before.descriptors,
                 after.objects - before.objects);
        complain(-1, "a leak of ", detail);
    }
    if (plan.kind == FAULT_FILE && chosen->least_reused &&
        (run(false, &reused) || reused < chosen->least_reused))
        complain(-1, "the next start does not work as usual", "");
    if (blames_a_kernel())
        complain(-1, "a kernel is recorded as wrong", "");
    empty_home();
    return fault_fired();
}

static void sweep(fault_kind kind) {
    const char *text = getenv("FAULT_STRIDE");
    const long stride = text ? strtol(text, NULL, 10) : 1;
    tally t = {.threads = 1};
    for (int lasting = 0; lasting < 2; lasting++)
        for (int thread = 0; thread < t.threads; thread++)
            for (plan = (fault_plan){kind, thread, 1 + lasting * stride / 2, lasting}; run_with_fault(&t);)
                plan.n += stride;
    printf("%s %ld %ld\n", fault_names[kind], t.fired, t.reported);
}

int main(int argc, char **argv) {
    static char slot_path[PATH_BYTES];
    json_trap_failures();
    for (chosen = scenarios; argc > 4 && chosen->name && strcmp(chosen->name, argv[3]) != 0;)
        chosen++;
    if (argc <= 4 || !chosen->name || !mkdtemp(home) || setenv("WYRM_HOME", home, 1) != 0 ||
        path_format(slot_path, NULL, "%s/slot", home) != WYRM_OK)
        return 2;
    blank = (world){.model_path = argv[1], .device = argv[2], .slot_path = slot_path};
    int reused;
    run(false, &reused);
    empty_home();
    if (reused < chosen->least_reused)
        complain(-1, "nothing is reused", "");
    for (int i = 4; i < argc; i++)
        for (int kind = FAULT_MEMORY; kind <= FAULT_THREAD; kind++)
            if (strcmp(argv[i], fault_names[kind]) == 0)
                sweep(kind);
    return remove(home) != 0 || complaints > 0;
}
