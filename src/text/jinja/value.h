/* The Python values that templates work with. They live as long as the run that made them. */
#ifndef JINJA_VALUE_H
#define JINJA_VALUE_H

#include "text/jinja/text.h"

typedef enum jtype {
    J_UNDEFINED,
    J_NONE,
    J_BOOL,
    J_INT,
    J_FLOAT,
    J_STRING,
    J_LIST, /* this and the next four hold a jlist */
    J_TUPLE,
    J_RANGE,
    J_VIEW,      /* of a dict's keys, values or items */
    J_GENERATOR, /* from filters such as select: true even when empty */
    J_DICT,
    J_NAMESPACE,
    J_LOOP,
    J_MACRO,
    J_FUNCTION,
} jtype;

typedef struct jvalue {
    jtype type;
    bool markup; /* a string from `safe` or `escape`, which escapes whatever is added to it */
    union {
        int64_t integer; /* a bool too */
        double real;
        const jtext *text; /* if undefined, the missing name or NULL */
        struct jlist *list;
        struct jdict *dict; /* a namespace too */
        struct jloop *loop;
        const struct jmacro *macro;
        const struct jfunction *function;
    };
} jvalue;

/* Stored items never change, so lists share them, and the one that ends where the store does may grow. */
typedef struct jlist {
    const jvalue *items; /* NULL for a range */
    size_t count;
    struct jstore *store;
    int64_t first, step; /* of a range */
} jlist;

typedef struct jentry {
    jvalue key, value;
} jentry;

/* In order of insertion. Start from {0}. */
typedef struct jdict {
    jentry *entries;
    size_t count, capacity;
    uint32_t *slots; /* once it is large: 2 * capacity of them, each an entry's index plus one */
} jdict;

#define JUNDEFINED ((jvalue){.type = J_UNDEFINED})
#define JNONE ((jvalue){.type = J_NONE})
#define JBOOL(truth) ((jvalue){.type = J_BOOL, .integer = (truth) ? 1 : 0})
#define JINT(number) ((jvalue){.type = J_INT, .integer = (int64_t)(number)})
#define JFLOAT(number) ((jvalue){.type = J_FLOAT, .real = (number)})
#define JSTRING(string) ((jvalue){.type = J_STRING, .text = (string)})

static inline bool jvalue_is_integer(jvalue v) {
    return v.type == J_BOOL || v.type == J_INT;
}

static inline bool jvalue_is_number(jvalue v) {
    return jvalue_is_integer(v) || v.type == J_FLOAT;
}

static inline bool jvalue_has_list(jvalue v) {
    return v.type >= J_LIST && v.type <= J_GENERATOR;
}

static inline bool jvalue_is_absent(jvalue v) {
    return v.type == J_UNDEFINED || v.type == J_NONE;
}

static inline bool jvalue_is_text(jvalue v, const char *literal) {
    return v.type == J_STRING && str_is(jtext_view(v.text), literal);
}

/* An unmarked string. `literal` must outlive the run. */
jvalue jvalue_literal(jinja *j, const char *literal);
const char *jvalue_type_name(jvalue v);
bool jvalue_truth(jvalue v);

/* Fails with "expected <wanted>, not <its type>", or with the name that is undefined. */
_Noreturn void jvalue_reject(jinja *j, jvalue v, const char *wanted);
/* These fail on another type. */
int64_t jvalue_integer(jinja *j, jvalue v);
double jvalue_real(jinja *j, jvalue v);
const jtext *jvalue_text(jinja *j, jvalue v);
size_t jvalue_length(jinja *j, jvalue v);
/* What a loop over `v` visits. */
jlist jvalue_items(jinja *j, jvalue v);

bool jvalue_equal(jinja *j, jvalue a, jvalue b);
/* Negative, zero or positive; fails if the types have no order. */
int jvalue_compare(jinja *j, jvalue a, jvalue b);
bool jvalue_contains(jinja *j, jvalue container, jvalue item);

jvalue jlist_new(jinja *j, jtype type);
jvalue jlist_wrap(jinja *j, jtype type, jlist items);
jvalue jlist_pair(jinja *j, jvalue first, jvalue second);
void jlist_push(jinja *j, jlist *list, jvalue item);
void jlist_extend(jinja *j, jlist *list, jlist more);
jlist jlist_reversed(jinja *j, jlist items);
/* Stable. `keys` has one for each item. */
jlist jlist_sorted(jinja *j, jlist items, jlist keys, bool reverse);

static inline jvalue jlist_at(const jlist *list, size_t index) {
    return list->items ? list->items[index] : JINT((uint64_t)list->first + index * (uint64_t)list->step);
}

jvalue jdict_new(jinja *j, jtype type);
jvalue jdict_copy(jinja *j, const jdict *dict);
jentry *jdict_find(jinja *j, const jdict *dict, jvalue key);
void jdict_set(jinja *j, jdict *dict, jvalue key, jvalue value);
void jdict_remove(jinja *j, jdict *dict, const jentry *entry);
/* From a dict, or from pairs. */
void jdict_update(jinja *j, jdict *dict, jvalue source);
jlist jdict_pairs(jinja *j, const jdict *dict);
/* By literal name. Gives undefined if `object` is no dict or lacks the name. */
jvalue jvalue_field(jinja *j, jvalue object, const char *name);
void jvalue_set_field(jinja *j, jvalue object, const char *name, jvalue value);

#endif
