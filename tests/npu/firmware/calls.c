/* The firmware's end of the bridge. */
#include "firmware.h"

bridge *shared;

static const char *after(const char *text, const char *prefix) {
    for (; text && *prefix; prefix++)
        text = *text == *prefix ? text + 1 : NULL;
    return text;
}

bool same_text(const char *a, const char *b) {
    return (a = after(a, b)) && !*a;
}

bool has_trait(const char *prefix, const char *word) {
    for (const char *at = shared->traits; *at; at++) {
        if (at > shared->traits && at[-1] != ' ')
            continue;
        const char *late = shared->runs >= shared->late ? after(at, "late-") : NULL;
        const char *end = after(after(late ? late : at, prefix), word);
        if (end && (*end == ' ' || !*end))
            return true;
    }
    return false;
}

void journal(const char *event) {
    char line[128] = "0 ";
    int size = 2;
    while (*event)
        line[size++] = *event++;
    line[size++] = '\n';
    SYSTEM(write, BRIDGE_JOURNAL, line, size);
}

void answer_calls(entry_point *invoke) {
    uint64_t handle = 0;
    for (char byte; invoke && SYSTEM(read, BRIDGE_SOCKET, &byte, 1) == 1;
         SYSTEM(write, BRIDGE_SOCKET, &byte, 1)) {
        const uint32_t method = shared->scalars >> 24;
        remote_arg args[3] = {{{shared->arguments[0], shared->sizes[0]}},
                              {{shared->arguments[1], shared->sizes[1]}}};
        services_before_call();
        shared->result = invoke(method > 1 ? handle : 0, shared->scalars, args);
        services_after_call();
        if (method == 0 && !(handle = args[2].handle))
            shared->result = -1;
    }
    SYSTEM(exit_group, 0, 0, 0);
}
