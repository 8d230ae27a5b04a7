/* What the simulated phone's libraries share. $SIM_TRAITS, a list of words, says how the phone behaves. */
#ifndef TESTS_PHONE_SIM_H
#define TESTS_PHONE_SIM_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Whether `item` is one of the items that `separator` parts in `list`, which may be NULL. */
static inline bool sim_listed(const char *list, char separator, const char *item) {
    const size_t len = strlen(item);
    for (const char *at = list; at && (at = strstr(at, item)); at++)
        if ((at == list || at[-1] == separator) && (at[len] == separator || at[len] == '\0'))
            return true;
    return false;
}

static inline bool sim_trait(const char *word) {
    return sim_listed(getenv("SIM_TRAITS"), ' ', word);
}

/* Tells the tests what happened, and in which process. */
static inline void sim_journal(const char *event) {
    FILE *journal = getenv("SIM_JOURNAL") ? fopen(getenv("SIM_JOURNAL"), "ae") : NULL;
    if (journal) {
        fprintf(journal, "%d %s\n", (int)getpid(), event);
        fclose(journal);
    }
}

/* From linker.c, and absent when a driver is used without it. */
#define FROM_LINKER __attribute__((weak))

/* Opens what a vendor library may: a file of the vendor folder, by name or by path. */
FROM_LINKER void *sim_open_as_vendor(const char *name, int flags);
/* Whether LD_LIBRARY_PATH, as it was when the process began, leads to this file. */
FROM_LINKER bool sim_on_library_path(const char *name);
FROM_LINKER extern bool sim_loader_is_open, sim_driver_is_initialised;

#endif
