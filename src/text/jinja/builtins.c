/* Finding and calling builtins; the tests and the global functions. */
#include "text/jinja/builtins.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */

jvalue jbuiltin_bind(jinja *j, const jbuiltin *builtin, jvalue self) {
    jfunction *function = JINJA_NEW(j, jfunction);
    *function = (jfunction){builtin, self};
    return (jvalue){.type = J_FUNCTION, .function = function};
}

jvalue jbuiltin_call(const jbuiltin *builtin, jcall *call) {
    call->builtin = builtin;
    jinja_enter(call->j);
    const jvalue result = builtin->run(call);
    jinja_leave(call->j);
    return result;
}

static bool find_argument(const jcall *c, size_t index, const char *name, jvalue *value) {
    const jtext key = {.ptr = name, .len = strlen(name)};
    const jentry *named = jdict_find(c->j, &c->named, JSTRING(&key));
    if (index >= c->positional.count && !named)
        return false;
    *value = named ? named->value : jlist_at(&c->positional, index);
    return true;
}

jvalue jcall_get(const jcall *c, size_t index, const char *name, jvalue fallback) {
    find_argument(c, index, name, &fallback);
    return fallback;
}

jvalue jcall_need(const jcall *c, size_t index, const char *name) {
    jvalue value;
    if (!find_argument(c, index, name, &value))
        JINJA_FAIL(c->j, "the argument '%s' is missing", name);
    return value;
}

bool jcall_flag(const jcall *c, size_t index, const char *name) {
    return jvalue_truth(jcall_get(c, index, name, JNONE));
}

int64_t jcall_integer(const jcall *c, size_t index, const char *name, int64_t fallback) {
    const jvalue value = jcall_get(c, index, name, JNONE);
    return value.type == J_NONE ? fallback : jvalue_integer(c->j, value);
}

const jtext *jcall_text(const jcall *c, size_t index, const char *name) {
    const jvalue value = jcall_get(c, index, name, JNONE);
    return value.type == J_NONE ? NULL : jvalue_text(c->j, value);
}

#define TYPE(name) (1 << J_##name)
#define SEQUENCE_TYPES (TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(TUPLE) | TYPE(RANGE) | TYPE(DICT))

static jvalue test_type(const jcall *c) {
    return JBOOL(c->builtin->variant >> c->self.type & 1);
}

static jvalue test_truth(const jcall *c) {
    return JBOOL(c->self.type == J_BOOL && c->self.integer == c->builtin->variant);
}

static jvalue test_operator(const jcall *c) {
    return joperator_apply(c->j, (joperator)c->builtin->variant, c->self, jcall_need(c, 0, "other"));
}

static jvalue test_same(const jcall *c) {
    const jvalue other = jcall_need(c, 0, "other");
    const bool by_value = c->self.type <= J_STRING;
    return JBOOL(c->self.type == other.type &&
                 (by_value ? jvalue_equal(c->j, c->self, other) : c->self.dict == other.dict));
}

static jvalue leaves_remainder(const jcall *c, jvalue divisor, int remainder) {
    return JBOOL(jvalue_equal(c->j, joperator_apply(c->j, JOP_MODULO, c->self, divisor), JINT(remainder)));
}

static jvalue test_parity(const jcall *c) {
    return leaves_remainder(c, JINT(2), c->builtin->variant);
}

static jvalue test_divisible(const jcall *c) {
    return leaves_remainder(c, jcall_need(c, 0, "num"), 0);
}

static jvalue test_case(const jcall *c) {
    return JBOOL(jtext_is(c->j, jvalue_str(c->j, c->self), (jclass)c->builtin->variant));
}

static jvalue test_escaped(const jcall *c) {
    return JBOOL(c->self.markup);
}

static jvalue test_known(const jcall *c) {
    const str name = jtext_view(jvalue_str(c->j, c->self));
    return JBOOL(c->builtin->variant ? jbuiltin_test(name) : jbuiltin_filter(name));
}

static const jbuiltin tests[] = {
    {"defined", test_type, ~TYPE(UNDEFINED)},
    {"undefined", test_type, TYPE(UNDEFINED)},
    {"none", test_type, TYPE(NONE)},
    {"boolean", test_type, TYPE(BOOL)},
    {"integer", test_type, TYPE(INT)},
    {"float", test_type, TYPE(FLOAT)},
    {"number", test_type, TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT)},
    {"string", test_type, TYPE(STRING)},
    {"mapping", test_type, TYPE(DICT)},
    {"sequence", test_type, SEQUENCE_TYPES},
    {"iterable", test_type, SEQUENCE_TYPES | TYPE(VIEW) | TYPE(GENERATOR) | TYPE(LOOP)},
    {"callable", test_type, TYPE(UNDEFINED) | TYPE(LOOP) | TYPE(MACRO) | TYPE(FUNCTION)},
    {"true", test_truth, 1},
    {"false", test_truth, 0},
    {"==", test_operator, JOP_EQUAL},
    {"eq", test_operator, JOP_EQUAL},
    {"equalto", test_operator, JOP_EQUAL},
    {"!=", test_operator, JOP_NOT_EQUAL},
    {"ne", test_operator, JOP_NOT_EQUAL},
    {"<", test_operator, JOP_LESS},
    {"lt", test_operator, JOP_LESS},
    {"lessthan", test_operator, JOP_LESS},
    {"<=", test_operator, JOP_LESS_EQUAL},
    {"le", test_operator, JOP_LESS_EQUAL},
    {">", test_operator, JOP_GREATER},
    {"gt", test_operator, JOP_GREATER},
    {"greaterthan", test_operator, JOP_GREATER},
    {">=", test_operator, JOP_GREATER_EQUAL},
    {"ge", test_operator, JOP_GREATER_EQUAL},
    {"in", test_operator, JOP_IN},
    {"sameas", test_same, 0},
    {"odd", test_parity, 1},
    {"even", test_parity, 0},
    {"divisibleby", test_divisible, 0},
    {"lower", test_case, JCLASS_LOWER},
    {"upper", test_case, JCLASS_UPPER},
    {"escaped", test_escaped, 0},
    {"filter", test_known, 0},
    {"test", test_known, 1},
    {0},
};

static jvalue global_range(const jcall *c) {
    const bool stop_only = c->positional.count < 2;
    const int64_t first = stop_only ? 0 : jcall_integer(c, 0, "start", 0);
    const int64_t stop = jvalue_integer(c->j, jcall_need(c, !stop_only, "stop"));
    const int64_t step = jcall_integer(c, 2, "step", 1);
    if (step == 0)
        JINJA_FAIL(c->j, "a range's step cannot be zero");
    const uint64_t span = (uint64_t)MAX(first, stop) - (uint64_t)MIN(first, stop);
    const uint64_t stride = step < 0 ? -(uint64_t)step : (uint64_t)step;
    const uint64_t count = span && (first < stop) == (step > 0) ? (span - 1) / stride + 1 : 0;
    if (count > MAX_RANGE)
        JINJA_FAIL(c->j, "a range may have at most %d items", MAX_RANGE);
    return jlist_wrap(c->j, J_RANGE, (jlist){.count = (size_t)count, .first = first, .step = step});
}

static jvalue global_dict(const jcall *c) {
    const jvalue made = jdict_new(c->j, (jtype)c->builtin->variant);
    if (c->positional.count)
        jdict_update(c->j, made.dict, jlist_at(&c->positional, 0));
    for (size_t i = 0; i < c->named.count; i++)
        jdict_set(c->j, made.dict, c->named.entries[i].key, c->named.entries[i].value);
    return made;
}

static jvalue global_raise(const jcall *c) {
    JINJA_FAIL(c->j, "%.*s", STR_ARG(*jvalue_str(c->j, jcall_need(c, 0, "message"))));
}

static jvalue global_strftime(const jcall *c) {
    const jtext *format = jvalue_text(c->j, jcall_need(c, 0, "format"));
    const size_t room = 16 * format->len + 64;
    char *terminated = memcpy(jinja_alloc(c->j, format->len + 1, 1), format->ptr, format->len);
    char *text = jinja_alloc(c->j, room, 1);
    const time_t now = time(NULL);
    struct tm local;
    const size_t len = localtime_r(&now, &local) ? strftime(text, room, terminated, &local) : 0;
    return JSTRING(jtext_borrow(c->j, (str){text, utf8_valid_prefix(text, len)}, format->marks != NULL));
}

/* Its state is a list of the separator and, once it has been called, one more item. */
static jvalue joiner_next(const jcall *c) {
    if (c->self.list->count > 1)
        return jlist_at(c->self.list, 0);
    jlist_push(c->j, c->self.list, JNONE);
    return jvalue_literal(c->j, "");
}

static jvalue global_joiner(const jcall *c) {
    static const jbuiltin next = {"joiner", joiner_next, 0};
    const jvalue state = jlist_new(c->j, J_LIST);
    jlist_push(c->j, state.list, jcall_get(c, 0, "sep", jvalue_literal(c->j, ", ")));
    return jbuiltin_bind(c->j, &next, state);
}

static const jbuiltin globals[] = {
    {"range", global_range, 0},
    {"namespace", global_dict, J_NAMESPACE},
    {"dict", global_dict, J_DICT},
    {"raise_exception", global_raise, 0},
    {"strftime_now", global_strftime, 0},
    {"joiner", global_joiner, 0},
    {0},
};

const jbuiltin *jbuiltin_find(const jbuiltin *table, str name) {
    for (; name.len && table->name; table++)
        if (*table->name == *name.ptr && str_is(name, table->name))
            return table;
    return NULL;
}

const jbuiltin *jbuiltin_filter(str name) {
    const jbuiltin *filter = jbuiltin_find(jvalue_filters, name);
    return filter ? filter : jbuiltin_find(jsequence_filters, name);
}

const jbuiltin *jbuiltin_test(str name) {
    return jbuiltin_find(tests, name);
}

const jbuiltin *jbuiltin_global(str name) {
    return jbuiltin_find(globals, name);
}

const jbuiltin *jbuiltin_method(jtype owner, str name) {
    if (owner == J_LIST || owner == J_TUPLE)
        return jbuiltin_find(jlist_methods, name);
    if (owner == J_STRING || owner == J_DICT)
        return jbuiltin_find(owner == J_STRING ? jstring_methods : jdict_methods, name);
    return NULL;
}
