#include "platform/restart.h"

#include "base/util.h"
#include "platform/android.h"
#include "platform/system.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* Holds the library_path's digit, then the task. */
#define RESTARTED "WYRM_RESTARTED"

static const struct {
    const char *name, *saved;
} variables[] = {{"LD_LIBRARY_PATH", "WYRM_GIVEN_LIBRARY_PATH"}, {"LD_PRELOAD", "WYRM_GIVEN_PRELOAD"}};

static char **arguments;
static library_path current_path;

static bool copy_variable(const char *to, const char *from) {
    const char *value = getenv(from);
    return (value ? setenv(to, value, 1) : unsetenv(to)) == 0;
}

static void restore_environment(void) {
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        copy_variable(variables[i].name, variables[i].saved);
        unsetenv(variables[i].saved);
    }
    unsetenv(RESTARTED);
}

const char *restart_allow(char **argv) {
    static char task[64];
    arguments = argv[0] ? argv : NULL;
    const char *note = getenv(RESTARTED);
    if (!note || note[0] < '0' || note[0] >= '0' + N_LIBRARY_PATHS)
        return NULL;
    current_path = (library_path)(note[0] - '0');
    snprintf(task, sizeof task, "%s", note + 1);
    restore_environment();
    return *task ? task : NULL;
}

bool restart_allowed(void) {
    return arguments != NULL;
}

library_path restart_current_path(void) {
    return current_path;
}

static bool folder_holds(str folder, const char *name) {
    char path[PATH_BYTES];
    return path_format(path, NULL, "%.*s/%s", (int)folder.len, folder.ptr, name) == WYRM_OK &&
           access(path, F_OK) == 0;
}

/* A vendor folder shadows Termux's libraries and stops the NPU. Termux's look-alikes of system libraries
 * shadow the ones that drivers need, and liblzma.so is in every Termux's own folder. */
static bool is_harmful(str folder) {
    static const char *const vendor[] = {"/vendor/", "/system/vendor/", "/odm/"};
    static const char *const look_alikes[] = {"libbinder_ndk.so", "libandroid.so", "libmediandk.so",
                                              "libOpenSLES.so", "liblzma.so"};
    char prefix[PATH_BYTES];
    for (size_t i = 0; i < COUNT_OF(vendor); i++)
        if (system_path(prefix, "%s", vendor[i]) && strncmp(folder.ptr, prefix, strlen(prefix)) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(look_alikes) && android_present(); i++)
        if (folder_holds(folder, look_alikes[i]))
            return true;
    return false;
}

static void list_add(strbuf *list, str item) {
    if (list->len > 0)
        strbuf_putc(list, ':');
    strbuf_append(list, item.ptr, item.len);
}

void library_path_folders(bool harmful, strbuf *folders) {
    for (const char *rest = getenv("LD_LIBRARY_PATH"); rest && *rest;) {
        const str folder = {rest, strcspn(rest, ":")};
        if (folder.len > 0 && is_harmful(folder) == harmful)
            list_add(folders, folder);
        rest += folder.len + (rest[folder.len] == ':');
    }
}

static const char *soname_of(const struct dl_phdr_info *library) {
    uintptr_t strings = 0, offset = 0;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const ElfW(Dyn) *entry = (const ElfW(Dyn) *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_STRTAB)
                strings = entry->d_un.d_ptr;
            else if (entry->d_tag == DT_SONAME)
                offset = entry->d_un.d_val;
    }
    if (strings < library->dlpi_addr) /* glibc relocates the entry, and bionic does not */
        strings += library->dlpi_addr;
    return offset ? (const char *)(strings + offset) : NULL;
}

typedef struct new_environment {
    char vendor[PATH_BYTES];
    strbuf path, preload;
} new_environment;

/* Firmware brings its own libcurl.so and the like. A library that is preloaded is not searched for. */
static int preload_if_shadowed(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size;
    new_environment *env = user;
    const char *soname = soname_of(library);
    if (soname && library->dlpi_name && *library->dlpi_name == '/' &&
        folder_holds(str_of(env->vendor), soname))
        list_add(&env->preload, str_of(library->dlpi_name));
    return 0;
}

static void compose_environment(library_path path, new_environment *env) {
    const char *preload = getenv("LD_PRELOAD"), *given = getenv("LD_LIBRARY_PATH");
    strbuf_puts(&env->preload, preload ? preload : "");
    strbuf_puts(&env->path, path == PATH_GIVEN && given ? given : "");
    if (path >= PATH_VENDOR &&
        system_path(env->vendor, "%s" VENDOR_FOLDER, path == PATH_SYSTEM_VENDOR ? "/system" : "")) {
        strbuf_puts(&env->path, env->vendor);
        dl_iterate_phdr(preload_if_shadowed, env);
    }
    if (path != PATH_GIVEN)
        library_path_folders(false, &env->path);
}

typedef struct own_command {
    char file[PATH_BYTES];
    char **words; /* malloc'ed */
} own_command;

/* Where an app may not execute its own files, Termux has the linker run them. /proc/self/exe then names the
 * linker, which must be given the program again. */
static bool find_own_command(own_command *c) {
    *c = (own_command){0};
    size_t count = 1;
    while (arguments[count])
        count++;
    if (readlink("/proc/self/exe", c->file, sizeof c->file - 1) <= 0 ||
        !(c->words = (char **)calloc(count + 2, sizeof *c->words)))
        return false;
    const char *name = strrchr(c->file, '/');
    const bool by_linker = name && strcmp(name, "/linker64") == 0;
    memcpy((void *)(c->words + by_linker), (const void *)arguments, count * sizeof *arguments);
    if (by_linker) {
        char *program = getenv("TERMUX_EXEC__PROC_SELF_EXE");
        c->words[0] = c->file;
        c->words[1] = program ? program : arguments[0];
    }
    return true;
}

static void execute_self(void) {
    own_command c;
    if (find_own_command(&c))
        execv(c.file, c.words);
    free((void *)c.words);
}

/* A malloc'ed list: this process's environment, with these two entries in front and no other library path. */
static char **environment_with(char *library_path_entry, char *note) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **entries = (char **)calloc(count + 3, sizeof *entries);
    if (!entries)
        return NULL;
    entries[kept++] = library_path_entry;
    entries[kept++] = note;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], library_path_entry, strcspn(library_path_entry, "=") + 1) != 0)
            entries[kept++] = environ[i];
    return entries;
}

/* Between a fork and an exec only system calls are safe, since another thread may have held any lock. */
static _Noreturn void become_helper(const own_command *c, char **environment, int input) {
    const int moved = fcntl(input, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const int nowhere = open("/dev/null", O_WRONLY);
    setsid();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (dup2(nowhere, STDOUT_FILENO) >= 0 && dup2(nowhere, STDERR_FILENO) >= 0 &&
        dup2(moved, STDIN_FILENO) >= 0)
        execve(c->file, c->words, environment);
    _exit(1);
}

pid_t restart_beside(const char *task, int input) {
    own_command c;
    if (!arguments || !find_own_command(&c))
        return -1;
    strbuf folders = {0}, path = {0};
    library_path_folders(false, &folders);
    strbuf_printf(&path, "LD_LIBRARY_PATH=%s", strbuf_view(&folders).ptr);
    char note[64];
    snprintf(note, sizeof note, RESTARTED "=%d%s", PATH_CLEAN, task);
    char **environment = folders.failed || path.failed ? NULL : environment_with(path.data, note);
    const pid_t pid = environment ? fork() : -1;
    if (pid == 0)
        become_helper(&c, environment, input);
    free((void *)environment);
    free((void *)c.words);
    strbuf_free(&folders);
    strbuf_free(&path);
    return pid;
}

wyrm_status restart_with(library_path path, const char *task, wyrm_error *err) {
    if (!arguments)
        return FAIL(err, WYRM_ERR_DEVICE, "it needs a restart, and this program did not call wyrm_start");
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (!copy_variable(variables[i].saved, variables[i].name))
            return FAIL_MEMORY(err);
    new_environment env = {0};
    compose_environment(path, &env);
    char note[64];
    snprintf(note, sizeof note, "%d%s", path, task ? task : "");
    if (!env.path.failed && !env.preload.failed && setenv("LD_LIBRARY_PATH", env.path.data, 1) == 0 &&
        setenv("LD_PRELOAD", env.preload.data, 1) == 0 && setenv(RESTARTED, note, 1) == 0)
        execute_self();
    error_set(err, WYRM_ERR_DEVICE, "cannot start again: %s", strerror(errno));
    restore_environment();
    strbuf_free(&env.path);
    strbuf_free(&env.preload);
    return WYRM_ERR_DEVICE;
}
