#include "text/jinja/operators.h"

#include "base/util.h"
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"

#include <math.h>

static _Noreturn void fail_overflow(jinja *j) {
    JINJA_FAIL(j, "a number does not fit in 64 bits");
}

jvalue joperator_truncate(jinja *j, double x) {
    if (!(fabs(x) < 0x1p63))
        fail_overflow(j);
    return JINT(x);
}

jvalue joperator_negate(jinja *j, jvalue v) {
    return v.type == J_FLOAT ? JFLOAT(-v.real) : joperator_apply(j, JOP_SUBTRACT, JINT(0), v);
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent >>= 1) {
        if (exponent & 1 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

static jvalue integer_arithmetic(jinja *j, joperator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    if (op == JOP_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == JOP_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == JOP_MULTIPLY || (op == JOP_FLOOR_DIVIDE && b == -1)) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == JOP_POWER) {
        overflow = power_overflows(a, b, &result);
    } else if (b != -1) {
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = op == JOP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflow)
        fail_overflow(j);
    return JINT(result);
}

static double real_arithmetic(joperator op, double a, double b) {
    switch (op) {
    case JOP_ADD:
        return a + b;
    case JOP_SUBTRACT:
        return a - b;
    case JOP_MULTIPLY:
        return a * b;
    case JOP_DIVIDE:
        return a / b;
    case JOP_POWER:
        return pow(a, b);
    default: {
        const double rest = fmod(a, b);
        const double modulo = rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
        return op == JOP_MODULO ? modulo : round((a - modulo) / b);
    }
    }
}

static jvalue arithmetic(jinja *j, joperator op, jvalue a, jvalue b) {
    const double x = jvalue_real(j, a), y = jvalue_real(j, b);
    const bool divides = op == JOP_DIVIDE || op == JOP_FLOOR_DIVIDE || op == JOP_MODULO;
    if (divides ? y == 0 : op == JOP_POWER && x == 0 && y < 0)
        JINJA_FAIL(j, "division by zero");
    if (jvalue_is_integer(a) && jvalue_is_integer(b) && op != JOP_DIVIDE && (op != JOP_POWER || y >= 0))
        return integer_arithmetic(j, op, a.integer, b.integer);
    return JFLOAT(real_arithmetic(op, x, y));
}

static bool is_sequence(jvalue v) {
    return v.type == J_STRING || v.type == J_LIST || v.type == J_TUPLE;
}

static jvalue add_sequences(jinja *j, jvalue a, jvalue b) {
    if (b.type != a.type)
        jvalue_reject(j, b, a.type == J_STRING ? "a string to add" : "a sequence of the same type to add");
    if (a.type != J_STRING) {
        const jvalue sum = jlist_wrap(j, a.type, *a.list);
        jlist_extend(j, sum.list, *b.list);
        return sum;
    }
    const jtext *left = b.markup && !a.markup ? jtext_escape_html(j, a.text) : a.text;
    const jtext *right = a.markup && !b.markup ? jtext_escape_html(j, b.text) : b.text;
    return (jvalue){.type = J_STRING, .markup = a.markup || b.markup, .text = jtext_concat(j, left, right)};
}

static jvalue repeat(jinja *j, jvalue sequence, int64_t times) {
    jbuffer text = {0};
    jlist items = {0};
    for (int64_t i = 0; i < times && jvalue_truth(sequence); i++) {
        if (sequence.type == J_STRING)
            jbuffer_append(j, &text, sequence.text);
        else
            jlist_extend(j, &items, *sequence.list);
    }
    return sequence.type == J_STRING ? JSTRING(jbuffer_finish(j, &text))
                                     : jlist_wrap(j, sequence.type, items);
}

static bool holds(jinja *j, joperator op, jvalue a, jvalue b) {
    if (op == JOP_EQUAL || op == JOP_NOT_EQUAL)
        return jvalue_equal(j, a, b) == (op == JOP_EQUAL);
    if (op == JOP_IN || op == JOP_NOT_IN)
        return jvalue_contains(j, b, a) == (op == JOP_IN);
    const int order = jvalue_compare(j, a, b);
    if (order == 0)
        return op == JOP_LESS_EQUAL || op == JOP_GREATER_EQUAL;
    return (order < 0) == (op == JOP_LESS || op == JOP_LESS_EQUAL);
}

jvalue joperator_apply(jinja *j, joperator op, jvalue a, jvalue b) {
    if (op >= JOP_EQUAL)
        return JBOOL(holds(j, op, a, b));
    if (op == JOP_CONCAT)
        return JSTRING(jtext_concat(j, jvalue_str(j, a), jvalue_str(j, b)));
    if (op == JOP_ADD && is_sequence(a))
        return add_sequences(j, a, b);
    if (op == JOP_MULTIPLY && (is_sequence(a) || is_sequence(b)))
        return is_sequence(a) ? repeat(j, a, jvalue_integer(j, b)) : repeat(j, b, jvalue_integer(j, a));
    if (op == JOP_MODULO && a.type == J_STRING)
        return JSTRING(jformat_percent(j, a.text, b));
    return arithmetic(j, op, a, b);
}

static jvalue missing(const jtext *name) {
    return (jvalue){.type = J_UNDEFINED, .text = name};
}

jvalue joperator_attribute(jinja *j, jvalue object, const jtext *name) {
    if (object.type == J_UNDEFINED)
        jvalue_reject(j, object, "a value with attributes");
    if (object.type == J_LOOP)
        return jloop_attribute(j, object.loop, name);
    const jbuiltin *method = jbuiltin_method(object.type, jtext_view(name));
    if (method)
        return jbuiltin_bind(j, method, object);
    const bool keyed = object.type == J_DICT || object.type == J_NAMESPACE;
    const jentry *entry = keyed ? jdict_find(j, object.dict, JSTRING(name)) : NULL;
    return entry ? entry->value : missing(name);
}

static bool is_indexed(jvalue v) {
    return is_sequence(v) || v.type == J_RANGE;
}

jvalue joperator_item(jinja *j, jvalue object, jvalue key) {
    if (object.type == J_UNDEFINED)
        jvalue_reject(j, object, "a value with items");
    if (object.type == J_DICT && key.type != J_LIST && key.type != J_DICT) {
        const jentry *entry = jdict_find(j, object.dict, key);
        if (entry)
            return entry->value;
    }
    if (key.type == J_STRING)
        return joperator_attribute(j, object, key.text);
    if (!is_indexed(object) || !jvalue_is_integer(key))
        return JUNDEFINED;
    const int64_t count = (int64_t)jvalue_length(j, object);
    const int64_t index = key.integer < 0 ? key.integer + count : key.integer;
    if (index < 0 || index >= count)
        return JUNDEFINED;
    if (object.type != J_STRING)
        return jlist_at(object.list, (size_t)index);
    const size_t start = jtext_offset(j, object.text, (size_t)index);
    return JSTRING(jtext_part(j, object.text, start, jtext_offset(j, object.text, (size_t)index + 1)));
}

static int64_t slice_bound(jinja *j, jvalue bound, int64_t count, bool backwards, bool from_the_end) {
    const int64_t lowest = backwards ? -1 : 0, highest = lowest + count;
    if (bound.type == J_NONE)
        return from_the_end ? highest : lowest;
    const int64_t index = jvalue_integer(j, bound);
    return index < 0 ? MAX(index + count, lowest) : MIN(index, highest);
}

jvalue joperator_slice(jinja *j, jvalue object, jvalue start, jvalue stop, jvalue step) {
    if (!is_indexed(object))
        jvalue_reject(j, object, "a list or string to slice");
    const int64_t count = (int64_t)jvalue_length(j, object);
    const int64_t asked = step.type == J_NONE ? 1 : jvalue_integer(j, step);
    const int64_t stride = MAX(MIN(asked, INT32_MAX), -INT32_MAX);
    if (stride == 0)
        JINJA_FAIL(j, "a slice's step cannot be zero");
    const int64_t first = slice_bound(j, start, count, stride < 0, stride < 0);
    const int64_t end = slice_bound(j, stop, count, stride < 0, stride > 0);
    if (stride == 1 && first < end && object.type == J_STRING) {
        const size_t from = jtext_offset(j, object.text, (size_t)first);
        return JSTRING(jtext_part(j, object.text, from, jtext_offset(j, object.text, (size_t)end)));
    }
    if (stride == 1 && first < end && object.list->items) {
        const jlist shared = {.items = object.list->items + first, .count = (size_t)(end - first)};
        return jlist_wrap(j, object.type, shared);
    }
    jbuffer text = {0};
    jlist items = {0};
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
        const jvalue item = joperator_item(j, object, JINT(i));
        if (object.type == J_STRING)
            jbuffer_append(j, &text, item.text);
        else
            jlist_push(j, &items, item);
    }
    return object.type == J_STRING ? JSTRING(jbuffer_finish(j, &text)) : jlist_wrap(j, object.type, items);
}
