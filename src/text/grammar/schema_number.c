/* JSON schema to GBNF: numbers between bounds, digit by digit. */
#include "base/util.h"
#include "text/grammar/schema.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Whole parts fit any parser's 64-bit integer. A long double holds every such integer exactly. */
#define LARGEST_INTEGER INT64_MAX
#define LARGEST_REAL INT64_C(999999999999999999)
#define FRACTION_UNITS 1000000000
/* Bounds are followed to FRACTION_DIGITS places. A number that is clear of them may have MORE_DIGITS. */
enum { FRACTION_DIGITS = 9, MORE_DIGITS = 15, MAX_EXPONENT = 99 };
static const char ZEROS[] = "0000000000000000000", NINES[] = "9999999999999999999";

typedef struct bounds {
    long double low, high; /* both allowed */
} bounds;

static long double exact_value(const json_t *number) {
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

/* The least allowed value of the number times `sign`. In draft 4 the exclusive keyword is a boolean. */
static long double least(const json_t *schema, const char *inclusive_key, const char *exclusive_key, int sign,
                         bool whole) {
    const json_t *inclusive = json_object_get(schema, inclusive_key);
    const json_t *exclusive = json_object_get(schema, exclusive_key);
    if (json_is_true(exclusive))
        exclusive = inclusive;
    long double result = json_is_number(inclusive) ? sign * exact_value(inclusive) : -INFINITY;
    if (json_is_number(exclusive)) {
        const long double edge = sign * exact_value(exclusive);
        result = fmaxl(result, whole ? floorl(edge) + 1 : nextafter((double)edge, INFINITY));
    }
    return whole ? ceill(result) : result;
}

static bounds read_bounds(const schema_set *set, bool whole) {
    bounds b = {-INFINITY, INFINITY};
    for (int i = 0; i < set->count; i++) {
        b.low = fmaxl(b.low, least(set->parts[i], "minimum", "exclusiveMinimum", 1, whole));
        b.high = fminl(b.high, -least(set->parts[i], "maximum", "exclusiveMaximum", -1, whole));
    }
    return b;
}

static bool all_are(const char *digits, int count, const char *same) {
    return strncmp(digits, same, (size_t)count) == 0;
}

/* `count` digits from `low` to `high`. In a fraction, all but the first may be left off as zeros. */
static void emit_digits(schema_writer *w, const char *low, const char *high, int count, bool fraction) {
    if (all_are(low, count, ZEROS) && all_are(high, count, NINES)) {
        schema_emit(w, " [0-9]{%d,%d}", fraction ? MIN(count, 1) : count, count);
        return;
    }
    const struct {
        int first, last;
        const char *low, *high;
    } spans[] = {
        {low[0], low[0], low + 1, low[0] == high[0] ? high + 1 : NINES},
        {low[0] + 1, high[0] - 1, ZEROS, NINES},
        {MAX(high[0], low[0] + 1), high[0], ZEROS, high + 1},
    };
    schema_emit(w, " (");
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        if (spans[i].first > spans[i].last)
            continue;
        schema_emit(w, "%s[%c-%c]", i ? " | " : "", spans[i].first, spans[i].last);
        emit_digits(w, spans[i].low, spans[i].high, count - 1, fraction);
        if (fraction && all_are(spans[i].low, count - 1, ZEROS))
            schema_emit(w, "?");
    }
    schema_emit(w, ")");
}

static void emit_wholes(schema_writer *w, int64_t low, int64_t high) {
    char from[24], to[24];
    const int shortest = snprintf(from, sizeof from, "%" PRId64, low);
    const int longest = snprintf(to, sizeof to, "%" PRId64, high);
    schema_emit(w, "(");
    emit_digits(w, from, shortest == longest ? to : NINES, shortest, false);
    if (longest - shortest > 1)
        schema_emit(w, " | [1-9] [0-9]{%d,%d}", shortest, longest - 2);
    if (longest > shortest && high == LARGEST_INTEGER) {
        schema_emit(w, " | @longest");
    } else if (longest > shortest) {
        schema_emit(w, " |");
        emit_digits(w, "1000000000000000000", to, longest, false);
    }
    schema_emit(w, ")");
}

/* One alternative: whole parts in a range, each with any fraction in a range. */
static void emit_span(schema_writer *w, int64_t low, int64_t high, int low_units, int high_units,
                      bool at_top) {
    if (low > high || low_units > high_units)
        return;
    char from[16], to[16];
    snprintf(from, sizeof from, "%0*d", FRACTION_DIGITS, low_units);
    snprintf(to, sizeof to, "%0*d", FRACTION_DIGITS, high_units);
    schema_emit(w, " | ");
    emit_wholes(w, low, high);
    schema_emit(w, " (\".\"");
    if (low_units == 0 && high_units == FRACTION_UNITS - 1 && !at_top) {
        schema_emit(w, " [0-9]{1,%d})?", FRACTION_DIGITS + MORE_DIGITS);
        return;
    }
    schema_emit(w, " (");
    emit_digits(w, from, to, FRACTION_DIGITS, true);
    if (low_units <= high_units - at_top) {
        snprintf(to, sizeof to, "%0*d", FRACTION_DIGITS, high_units - at_top);
        schema_emit(w, " |");
        emit_digits(w, from, to, FRACTION_DIGITS, false);
        schema_emit(w, " [0-9]{1,%d}", MORE_DIGITS);
    }
    schema_emit(w, "))%s", low_units ? "" : "?");
}

/* The nearest decimal that a parser reads as no further out than `edge`; `inward` is 1 or -1. */
static int64_t to_decimal(long double edge, int inward, int *units) {
    int64_t whole = (int64_t)edge;
    *units = (int)lroundl((edge - whole) * FRACTION_UNITS);
    if (inward * ((double)(whole + (long double)*units / FRACTION_UNITS) - edge) < 0)
        *units += inward;
    const int carry = *units < 0 ? -1 : *units / FRACTION_UNITS;
    *units -= carry * FRACTION_UNITS;
    return whole + carry;
}

/* Exponents from `low` to `high`, neither of which is negative. */
static void emit_exponents(schema_writer *w, const char *sign, int low, int high) {
    if (low > high)
        return;
    schema_emit(w, " | %s \"0\"? ", sign);
    emit_wholes(w, low, high);
}

/* As 2.5e-07, for the powers of ten all of whose multiples up to ten lie between the bounds. */
static void emit_scientific(schema_writer *w, long double low, long double high) {
    if (low > high || high <= 0)
        return;
    int first = (int)fmaxl(floorl(log10l(low)), -MAX_EXPONENT);
    int last = (int)fminl(floorl(log10l(high)), MAX_EXPONENT);
    first += (double)powl(10, first) < low;
    last -= (double)powl(10, last + 1) > high;
    if (first > last)
        return;
    schema_emit(w, " | [1-9] (\".\" [0-9]{1,%d})? [eE] ([]", MORE_DIGITS + 1);
    emit_exponents(w, "\"+\"?", MAX(first, 0), last);
    emit_exponents(w, "\"-\"", MAX(-last, 1), -first);
    schema_emit(w, ")");
}

static void emit_magnitudes(schema_writer *w, long double low, long double high, bool whole) {
    const long double least_real = low, greatest_real = high;
    high = fminl(high, whole ? LARGEST_INTEGER : LARGEST_REAL);
    schema_emit(w, "([]");
    if (low <= high && whole) {
        schema_emit(w, " | ");
        emit_wholes(w, (int64_t)low, (int64_t)high);
    } else if (low <= high) {
        int low_units, high_units;
        const int64_t first = to_decimal(low, 1, &low_units), last = to_decimal(high, -1, &high_units);
        emit_span(w, first, MIN(first, last), low_units, first == last ? high_units : FRACTION_UNITS - 1,
                  first >= last);
        emit_span(w, first + 1, last - 1, 0, FRACTION_UNITS - 1, false);
        emit_span(w, MAX(last, first + 1), last, 0, high_units, true);
    }
    if (!whole)
        emit_scientific(w, least_real, greatest_real);
    schema_emit(w, ")");
}

void schema_emit_longest_integers(schema_writer *w) {
    schema_emit(w, "@longest ::= ");
    emit_wholes(w, LARGEST_REAL + 1, LARGEST_INTEGER);
    schema_emit(w, "\n");
}

void schema_emit_number(schema_writer *w, const schema_set *set, bool whole) {
    const bounds b = read_bounds(set, whole);
    if (!whole && isinf(b.low) && isinf(b.high)) {
        schema_emit(
            w, "\"-\"? (\"0\" | [1-9] [0-9]{0,17} | @longest) (\".\" [0-9]{1,%d})? ([eE] [-+]? [0-9]{1,2})?",
            FRACTION_DIGITS + MORE_DIGITS);
        return;
    }
    emit_magnitudes(w, fmaxl(b.low, 0), b.high, whole);
    schema_emit(w, " | \"-\" ");
    emit_magnitudes(w, fmaxl(-b.high, whole ? 1 : DBL_MIN), -b.low, whole);
}
