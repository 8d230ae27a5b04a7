#include "text/jinja/run.h"

#include "base/util.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

wyrm_status jinja_run(jinja *j, void (*body)(jinja *j, void *user), void *user, wyrm_error *err) {
    j->err = err;
    j->status = WYRM_OK;
    j->depth = j->line = 0;
    if (!j->most_steps)
        j->most_steps = JINJA_MAX_STEPS;
    if (setjmp(j->escape) == 0)
        body(j, user);
    json_decref(j->parsed);
    j->parsed = NULL;
    return j->status;
}

void jinja_stop(jinja *j, wyrm_status status, const char *format, ...) {
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(j->err, status, "%s", message);
    if (j->line)
        error_prefix(j->err, "chat template, line %d", j->line);
    j->status = status;
    longjmp(j->escape, 1);
}

void jinja_need(jinja *j, size_t count, size_t size) {
    if (count > (JINJA_MAX_MEMORY - j->bytes) / size)
        JINJA_FAIL_AT_LIMIT(j, "rendering needs more than %d MiB; shorten the input or use another template",
                            JINJA_MAX_MEMORY >> 20);
}

void *jinja_alloc(jinja *j, size_t count, size_t size) {
    jinja_need(j, count, size);
    j->bytes += ROUND_UP(count * size, 16);
    void *block = arena_alloc(&j->memory, count, size);
    if (!block)
        jinja_stop(j, WYRM_ERR_MEMORY, "out of memory; close other programs");
    return block;
}

void jinja_spend(jinja *j, uint64_t steps) {
    j->steps += steps;
    if (j->steps > j->most_steps)
        JINJA_FAIL_AT_LIMIT(j,
                            "rendering takes more than %d steps; shorten the input or use another template",
                            (int)j->most_steps);
}

void jinja_enter(jinja *j) {
    jinja_spend(j, 1);
    if (++j->depth > JINJA_MAX_DEPTH)
        JINJA_FAIL(j, "nested more than %d levels deep; look for endless recursion", JINJA_MAX_DEPTH);
}
