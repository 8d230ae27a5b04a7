/* wyrm doctor --report: runs wyrm's own commands, each in a process of its own so that none can end the rest.
 * The archive is written again after each, since a driver can also restart the phone. */
#include "cli/doctor/report.h"

#include "base/file.h"
#include "base/json.h"
#include "base/json_values.h"
#include "base/log.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/logs.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STEP_SECONDS = 30 * 60, OUTPUT_LIMIT = 64 << 20, MOST_WORDS = 16, GZIP_NAME_AT = 10 };

#define FILES "files"             /* in the work folder: what goes into the archive */
#define ARCHIVE "wyrm-report.tar" /* gzip keeps this name, by which a report is known again */

typedef enum step_needs { WITH_MODEL = 1, EACH_DEVICE = 2 } step_needs;

/* Speeds come before tuning, so that they are those that a new user gets. */
static const struct report_step {
    const char *name;
    unsigned needs;
    const char *words[MOST_WORDS];
} steps[] = {
    {"doctor", 0, {"doctor"}},
    {"verify-kernels", EACH_DEVICE, {"verify"}},
    {"verify-model", EACH_DEVICE | WITH_MODEL, {"verify"}},
    {"bench", WITH_MODEL, {"bench", "--compare", "-r", "3"}},
    {"bench-ops", EACH_DEVICE | WITH_MODEL, {"bench", "--profile", "-r", "1", "-n", "32", "-d", "0,1024"}},
    {"bench-variants", EACH_DEVICE | WITH_MODEL, {"tune", "--seconds", "240"}},
    {"doctor-after", 0, {"doctor"}},
};

/* As a command's first word. Termux names the program in the environment if a restart needs its path. */
static const char own_name[] = "wyrm";

typedef struct collector {
    const char *path;
    char folder[PATH_BYTES], model[PATH_BYTES]; /* the second is empty without a model */
    const char *devices[4];                     /* ends with NULL */
    json_t *journal;                            /* how each step ended, and the heat after it */
    progress bar;
    int done, total, failed;
    bool cpu_works;
} collector;

static bool redirect(int fd, const char *folder, const char *name) {
    char path[PATH_BYTES];
    return path_format(path, NULL, "%s/%s", folder, name) == WYRM_OK &&
           dup2(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), fd) >= 0;
}

static _Noreturn void become_program(const collector *c, char **words) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!redirect(STDOUT_FILENO, c->folder, "out") || !redirect(STDERR_FILENO, c->folder, "err") ||
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0)
        _exit(126);
    if (words[0] != own_name) {
        execvp(words[0], words);
        _exit(127);
    }
    int count = 0;
    while (words[count])
        count++;
    _exit(cli_main(count, words));
}

/* Leaves its output in the work folder's "out" and "err", and returns its wait status, or -1. */
static int run_program(collector *c, const char **words, const char *doing) {
    fflush(NULL);
    const pid_t pid = fork();
    if (pid == 0)
        become_program(c, (char **)words);
    int status = -1;
    for (const double end = clock_seconds() + STEP_SECONDS; pid > 0 && waitpid(pid, &status, WNOHANG) == 0;) {
        if (doing && (interrupt_pending() || clock_seconds() > end)) {
            kill(pid,
                 SIGKILL); /* with no wait, since a process that is stuck in a driver ignores even this */
            return SIGKILL;
        }
        if (doing)
            progress_update(&c->bar, (uint64_t)c->done, (uint64_t)c->total, doing);
        poll(NULL, 0, 20);
    }
    return status;
}

/* Folders have their owners' names in them. The home comes last, since the others may lie within it. */
static void append_anonymously(strbuf *clean, str text) {
    static const char *const variables[] = {"WYRM_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME",
                                            "HOME"};
    for (size_t at = 0; at < text.len;) {
        size_t len = 0;
        for (size_t i = 0; text.ptr[at] == '/' && !len && i < COUNT_OF(variables); i++) {
            const char *folder = getenv(variables[i]);
            if (folder && folder[0] && folder[1] && strncmp(text.ptr + at, folder, strlen(folder)) == 0) {
                len = strlen(folder);
                strbuf_printf(clean, "$%s", variables[i]);
            }
        }
        if (!len)
            strbuf_putc(clean, text.ptr[at]);
        at += MAX(len, 1);
    }
}

static wyrm_status add_file(const collector *c, const char *name, const char *extension, str text,
                            wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/" FILES "/%s.%s", c->folder, name, extension));
    strbuf clean = {0};
    append_anonymously(&clean, text);
    const wyrm_status status =
        clean.failed ? FAIL_MEMORY(err) : file_replace(path, clean.data, clean.len, err);
    strbuf_free(&clean);
    return status;
}

static wyrm_status read_work_file(const collector *c, const char *name, strbuf *text, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/%s", c->folder, name));
    return file_read(path, OUTPUT_LIMIT, text, err);
}

/* An output that is empty, or too much to keep, is left out. */
static wyrm_status keep_output(const collector *c, const char *stream, const char *name,
                               const char *extension, wyrm_error *err) {
    strbuf text = {0};
    const bool exists = read_work_file(c, stream, &text, NULL) == WYRM_OK && text.len > 0;
    const wyrm_status status = exists ? add_file(c, name, extension, strbuf_view(&text), err) : WYRM_OK;
    strbuf_free(&text);
    return status;
}

static wyrm_status write_archive(collector *c, wyrm_error *err) {
    char files[PATH_BYTES], archive[PATH_BYTES];
    TRY(path_format(files, err, "%s/" FILES, c->folder));
    TRY(path_format(archive, err, "%s/" ARCHIVE, c->folder));
    const char *tar[] = {"tar",
                         "--force-local",
                         "--owner=0",
                         "--group=0",
                         "--numeric-owner",
                         "--sort=name",
                         "--transform=s,^[.],wyrm-report,",
                         "-C",
                         files,
                         "-cf",
                         archive,
                         ".",
                         NULL};
    if (run_program(c, tar, NULL) != 0 ||
        run_program(c, (const char *[]){"gzip", "--name", "--stdout", "--", archive, NULL}, NULL) != 0)
        return FAIL(err, WYRM_ERR_IO, "tar and gzip could not pack '%s'; install them, or free some space",
                    files);
    strbuf packed = {0};
    wyrm_status status = read_work_file(c, "out", &packed, err);
    if (status == WYRM_OK)
        status = file_replace(c->path, packed.data, packed.len, err);
    strbuf_free(&packed);
    return status;
}

static json_t *heat_now(void) {
    char *text;
    json_t *machine = NULL;
    if (wyrm_machine(&text, NULL) == WYRM_OK)
        json_decode(str_of(text), 0, &machine, NULL, NULL);
    json_t *heat = json_incref(json_object_get(machine, "heat"));
    json_decref(machine);
    free(text);
    return heat;
}

static wyrm_status note_step(collector *c, const char *name, int end, double seconds, wyrm_error *err) {
    json_t *code = end >= 0 && WIFEXITED(end) ? json_integer(WEXITSTATUS(end)) : NULL;
    json_t *number = end >= 0 && WIFSIGNALED(end) ? json_integer(WTERMSIG(end)) : NULL;
    json_t *item = json_pack("{s:s, s:o?, s:o?, s:f, s:o?}", "step", name, "exit_status", code, "signal",
                             number, "seconds", seconds, "heat", heat_now());
    if (json_array_append_new(c->journal, item) != 0)
        return FAIL_MEMORY(err);
    char *text;
    TRY(json_finish(json_incref(c->journal), &text, err));
    const wyrm_status status = add_file(c, "doctor-steps", "json", str_of(text), err);
    free(text);
    return status;
}

static wyrm_status take_step(collector *c, const struct report_step *s, const char *device, wyrm_error *err) {
    char name[64];
    snprintf(name, sizeof name, "%s%s%s", s->name, device ? "-" : "", device ? device : "");
    const char *words[2 * MOST_WORDS] = {own_name}, **next = words + 1;
    for (const char *const *word = s->words; *word; word++)
        *next++ = *word;
    *next++ = "--json";
    *next++ = "--verbose";
    if (s->needs & WITH_MODEL) {
        *next++ = "--model";
        *next++ = c->model;
    }
    if (device) {
        *next++ = "--device";
        *next = device;
    }
    const double start = clock_seconds();
    const int end = run_program(c, words, name);
    c->cpu_works |= s == steps && end == 0;
    c->failed += end != 0;
    c->done++;
    progress_finish(&c->bar);
    terminal_note("%-20s %s", name, end == 0 ? "ok" : interrupt_pending() ? "interrupted" : "FAILED");
    TRY(keep_output(c, "out", name, "json", err));
    TRY(keep_output(c, "err", name, "log", err));
    TRY(note_step(c, name, end, clock_seconds() - start, err));
    return write_archive(c, err);
}

/* If the first step says nothing, every device is tried. */
static void find_devices(collector *c) {
    strbuf text = {0};
    json_t *found = NULL;
    if (read_work_file(c, FILES "/doctor.json", &text, NULL) == WYRM_OK)
        json_decode(strbuf_view(&text), 0, &found, NULL, NULL);
    const char **next = c->devices;
    *next++ = "cpu";
    if (!json_is_false(json_object_get(json_object_get(found, "opencl"), "gpu")))
        *next++ = "gpu";
    if (!json_is_false(json_object_get(json_object_get(found, "npu"), "library_loads")))
        *next++ = "npu";
    json_decref(found);
    strbuf_free(&text);
}

static int times_taken(const collector *c, const struct report_step *s) {
    int n_devices = 0;
    while (c->devices[n_devices])
        n_devices++;
    return s->needs & WITH_MODEL && !*c->model ? 0 : s->needs & EACH_DEVICE ? n_devices : 1;
}

static wyrm_status take_steps(collector *c, wyrm_error *err) {
    TRY(take_step(c, steps, NULL, err));
    find_devices(c);
    for (const struct report_step *s = steps; s < steps + COUNT_OF(steps); s++)
        c->total += times_taken(c, s);
    for (const struct report_step *s = steps + 1; s < steps + COUNT_OF(steps); s++)
        for (int i = 0; i < times_taken(c, s) && !interrupt_pending(); i++)
            TRY(take_step(c, s, s->needs & EACH_DEVICE ? c->devices[i] : NULL, err));
    return WYRM_OK;
}

/* Through a link, so that the model's own name and folder appear nowhere. */
static wyrm_status link_model(collector *c, const char *given, wyrm_error *err) {
    char whole[PATH_BYTES];
    TRY(path_format(c->model, err, "%s/model.gguf", c->folder));
    if (!realpath(given, whole))
        return file_fail(err, "read", given);
    return symlink(whole, c->model) == 0 ? WYRM_OK : file_fail(err, "write", c->model);
}

static wyrm_status collect(collector *c, const model_args *model, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/" FILES, c->folder));
    TRY(folder_create(path, err));
    if (model->name)
        TRY(model_args_path(model, path, err));
    if (model->name || find_latest_model(path, NULL) == WYRM_OK)
        TRY(link_model(c, path, err));
    else
        LOG_WARNING("no model is installed, so the report will have no speeds; for those, run 'wyrm pull "
                    "smollm2-135m' first, or give -m");
    interrupt_defer();
    return c->journal ? take_steps(c, err) : FAIL_MEMORY(err);
}

static bool wants_to_share(void) {
    char answer[8];
    fputs("Open Android's share sheet for it? [Y/n] ", stderr);
    return fgets(answer, sizeof answer, stdin) && strchr("Yy\n", *answer);
}

static void offer_to_share(collector *c) {
    char whole[PATH_BYTES];
    if (!getenv("TERMUX_VERSION") || !realpath(c->path, whole))
        return;
    if (!is_terminal(stdin) || !is_terminal(stderr))
        terminal_note("'termux-open --send FILE' opens Android's share sheet for it.");
    else if (wants_to_share() &&
             run_program(c, (const char *[]){"termux-open", "--send", whole, NULL}, NULL) != 0)
        LOG_WARNING("termux-open failed; 'pkg install termux-tools' provides it");
    terminal_note("Termux lets other apps read its files only with allow-external-apps. Without that, run "
                  "termux-setup-storage and copy the report to ~/storage/downloads.");
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *at) {
    (void)info, (void)type, (void)at;
    return remove(path);
}

static bool is_report(str contents) {
    return contents.len > GZIP_NAME_AT + sizeof ARCHIVE &&
           memcmp(contents.ptr + GZIP_NAME_AT, ARCHIVE, sizeof ARCHIVE) == 0;
}

wyrm_status doctor_report(const char *path, const model_args *model, wyrm_error *err) {
    TRY(file_check_output(path, &(file_kind){"a report of wyrm's", "\x1f\x8b", is_report}, false, err));
    collector c = {.path = path, .bar.label = "Checking"};
    TRY(logs_stem("report", c.folder, err));
    c.journal = json_array();
    wyrm_status status = collect(&c, model, err);
    json_decref(c.journal);
    if (status == WYRM_OK && interrupt_pending()) {
        status = FAIL(err, WYRM_ERR_CANCELLED, "interrupted; '%s' holds the steps so far", path);
    } else if (status == WYRM_OK) {
        print_masked("%s: %d of %d steps passed. It holds nothing personal; please attach it to an issue.\n",
                     path, c.total - c.failed, c.total);
        offer_to_share(&c);
        if (!c.cpu_works)
            status = FAIL(err, WYRM_ERR_DEVICE, "'wyrm doctor' failed; please send '%s'", path);
    }
    if (status != WYRM_ERR_IO || c.done == 0) /* otherwise the files there are all that is left */
        nftw(c.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}
