#include "backend/hexagon/host/gates.h"

#include <math.h>

enum { TERMS = GATE_DEGREE + 1 };

/* Each is its gate at -x. */
static double silu_tail(double x) {
    return 1 / (1 + exp(x));
}

static double gelu_tail(double x) {
    return silu_tail(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static double erf_tail(double x) {
    return erfc(x / M_SQRT2) / 2;
}

static double quick_tail(double x) {
    return silu_tail(1.702 * x);
}

/* The polynomial in t that meets `tail` at Chebyshev's points, where t is from -1 to 1 over the segment. */
static void fit(double (*tail)(double), int segment, int bits, double terms[TERMS]) {
    double nodes[TERMS];
    for (int i = 0; i < TERMS; i++) {
        nodes[i] = cos(M_PI * (i + 0.5) / TERMS);
        terms[i] = tail(ldexp(segment + (1 + nodes[i]) / 2, -bits));
    }
    for (int order = 1; order < TERMS; order++) /* Newton's divided differences */
        for (int i = TERMS - 1; i >= order; i--)
            terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order]);
    for (int k = TERMS - 2; k >= 0; k--) /* multiplied out */
        for (int i = k; i < TERMS - 1; i++)
            terms[i] -= nodes[k] * terms[i + 1];
}

static int tabulate(double (*tail)(double), int bits, uint16_t *table) {
    for (int segment = 0; table && segment < GATE_SEGMENTS; segment++) {
        double terms[TERMS] = {0};
        if (segment < GATE_SEGMENTS - 1)
            fit(tail, segment, bits, terms);
        const long constant = lround(ldexp(terms[0], 30));
        table[gate_index(GATE_CONSTANT_HIGH, segment)] = (uint16_t)(constant >> 16);
        table[gate_index(0, segment)] = (uint16_t)constant;
        for (int power = 1; power < TERMS; power++)
            table[gate_index(power, segment)] = (uint16_t)lround(ldexp(terms[power], 18));
    }
    return bits;
}

/* Segments are so narrow that no slope reaches 1/8 in t, and so wide that the last may be zero. */
int gate_tabulate(activation kind, uint16_t *table) {
    switch (kind) {
    case ACTIVATION_SILU:
        return tabulate(silu_tail, 0, table);
    case ACTIVATION_GELU:
        return tabulate(gelu_tail, 1, table);
    case ACTIVATION_GELU_ERF:
        return tabulate(erf_tail, 1, table);
    case ACTIVATION_GELU_QUICK:
        return tabulate(quick_tail, 1, table);
    }
    return -1;
}
