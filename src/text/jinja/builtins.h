/* Filters, tests, methods and global functions, which are all called in one way. */
#ifndef JINJA_BUILTINS_H
#define JINJA_BUILTINS_H

#include "text/jinja/value.h"

typedef struct jcall {
    jinja *j;
    const struct jbuiltin *builtin;
    jvalue self; /* what is filtered or tested, or the owner of a method */
    jlist positional;
    jdict named;
} jcall;

/* Tables of these end with {0}. */
typedef struct jbuiltin {
    const char *name;
    jvalue (*run)(const jcall *c);
    int variant; /* tells apart the builtins that share a function */
} jbuiltin;

typedef struct jfunction {
    const jbuiltin *builtin;
    jvalue self;
} jfunction;

extern const jbuiltin jvalue_filters[], jsequence_filters[], jstring_methods[], jlist_methods[],
    jdict_methods[];

/* These give NULL for an unknown name. */
const jbuiltin *jbuiltin_find(const jbuiltin *table, str name);
const jbuiltin *jbuiltin_filter(str name);
const jbuiltin *jbuiltin_test(str name);
const jbuiltin *jbuiltin_method(jtype owner, str name);
const jbuiltin *jbuiltin_global(str name);

jvalue jbuiltin_bind(jinja *j, const jbuiltin *builtin, jvalue self);
jvalue jbuiltin_call(const jbuiltin *builtin, jcall *call);

/* An argument, given by position or by name. */
jvalue jcall_get(const jcall *c, size_t index, const char *name, jvalue fallback);
jvalue jcall_need(const jcall *c, size_t index, const char *name);
bool jcall_flag(const jcall *c, size_t index, const char *name);
/* For these two, none counts as not given. */
int64_t jcall_integer(const jcall *c, size_t index, const char *name, int64_t fallback);
const jtext *jcall_text(const jcall *c, size_t index, const char *name);

/* Shared by the methods and filters of the same names. */
jlist jstring_lines(jinja *j, const jtext *text, bool keep_ends);
const jtext *jstring_join(jinja *j, const jtext *separator, jlist items);

#endif
