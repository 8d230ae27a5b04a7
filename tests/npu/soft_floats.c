/* Holds the integer tier's float arithmetic, compiled for the host, to the host's own. Prints what is wrong.
 */
#include "soft_floats.h"

#include "base/random.h"
#include "lanes.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static uint64_t state = 1;
static int failures;

/* Significands that end early make ties, and those of all ones make carries. */
static float random_float(int exponent) {
    const uint32_t bits = (uint32_t)random_next(&state), tail = (1U << random_below(&state, 24)) - 1;
    const uint32_t shaped = random_below(&state, 2) ? bits | tail : bits & ~tail;
    return float_from_bits((shaped & 0x807FFFFF) | (uint32_t)MIN(MAX(exponent, 0), 255) << 23);
}

static double flushed(float x) {
    return fabsf(x) < FLT_MIN ? 0 : x;
}

static void expect(const char *what, float got, double want, double slack) {
    const bool ok = isfinite((float)want) ? fabs(got - want) <= slack || (got == 0 && fabs(want) < FLT_MIN)
                                          : !isfinite(got);
    if (!ok && failures++ < 10)
        printf("%s gave %a instead of %a\n", what, got, want);
}

static void expect_rounded(const char *what, float got, double want) {
    expect(what, got, want, want == 0 || !isfinite(want) ? 0 : ldexp(0.6, ilogb(want) - 23));
}

static void check_pair_of_exponents(int first, int second) {
    lanes a, b;
    for (int i = 0; i < LANES; i++) {
        a.f[i] = random_float(first);
        b.f[i] = i == 0 ? -a.f[i] : random_float(second);
    }
    const lanes sum = {f_add(a.v, b.v)}, difference = {f_subtract(a.v, b.v)};
    const lanes product = {f_multiply(a.v, b.v)};
    for (int i = 0; i < LANES; i++) {
        expect_rounded("a sum", sum.f[i], flushed(a.f[i]) + flushed(b.f[i]));
        expect_rounded("a difference", difference.f[i], flushed(a.f[i]) - flushed(b.f[i]));
        expect_rounded("a product", product.f[i], flushed(a.f[i]) * flushed(b.f[i]));
    }
}

/* With a `spread` of 0 every product is the largest of its binade, which tries the room for their sum. */
static void check_dot(int columns, int spread, bool spoilt) {
    enum { MOST = 6 * LANES };
    lanes halves[MOST / 2], x[MOST / LANES] = {0};
    for (int c = 0; c < MOST; c++) {
        const bool masked = c >= columns || (spread && c % 7 == 3);
        const float number = spread ? random_float(100 + random_below(&state, spread)) : nextafterf(2, 0);
        x[c / LANES].f[c % LANES] = masked ? 0 : number;
        for (int lane = 0; lane < LANES; lane++) {
            const int exponent = masked || !spread ? 30 : MIN(30, lane + random_below(&state, spread));
            const int others = spread ? (int)(random_next(&state) & 0x83FF) : 0x3FF | (lane % 2) << 15;
            halves[c / 2].h[2 * lane + c % 2] = (uint16_t)(exponent << 10 | others);
        }
    }
    const int at = random_below(&state, columns);
    if (spoilt && columns % 2)
        x[at / LANES].f[at % LANES] = columns % 3 ? NAN : -INFINITY;
    else if (spoilt)
        halves[at / 2].h[2 * 5 + at % 2] |= 0x7C00;
    const lanes got = {f_dot_halves(&halves->v, &x->v, columns)};
    for (int lane = 0; lane < LANES; lane++) {
        double want = 0, largest = 0;
        for (int c = 0; c < columns; c++) {
            const double w = half_to_float(halves[c / 2].h[2 * lane + c % 2]), f = x[c / LANES].f[c % LANES];
            want += w * f;
            largest = fmax(largest, fmax(fabs(w), 0x1p-14) * fabs(f));
        }
        expect("a dot product", got.f[lane], want, (columns + 1) * 0x1p-22 * largest);
    }
}

int main(void) {
    for (int first = 0; first < 256; first++)
        for (int second = 0; second < 256; second++)
            check_pair_of_exponents(first, second);
    for (int columns = 1; columns <= 6 * LANES; columns++)
        for (int spread = 0; spread < 64; spread = 3 * spread + 1)
            for (int spoilt = 0; spoilt < 2; spoilt++)
                check_dot(columns, spread, spoilt);
    return failures > 0;
}
