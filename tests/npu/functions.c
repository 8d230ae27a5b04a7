/* The DSP's gates, exponentials and softmax over their whole ranges, under both models of qfloat. */
#include "chains.h"

#include "backend/hexagon/host/gates.h"
#include "kernels/gates.h"
#include "kernels/softmax.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

uint32_t model_qfloat_error;
bool model_early_qfloat;

static int failures;

static void expect_near(const char *what, double x, double got, double want, double most) {
    if (!(fabs(got - want) <= most) && failures++ < 10)
        printf("%s of %g is %.9g instead of %.9g\n", what, x, got, want);
}

/* Both signs of sizes from 2^-30 to 2^100, most of them from 2^-4 to 2^5. */
static float any_float(void) {
    const int exponent = rand() % 8 ? rand() % 9 - 4 : rand() % 130 - 30;
    return rand() % 500 ? ldexpf((rand() % 2 ? 1 : -1) * (1 + (float)drand48()), exponent) : 0;
}

static double exact_gate(activation kind, double x) {
    if (kind == ACTIVATION_GELU_ERF)
        return (1 + erf(x / sqrt(2))) / 2;
    if (kind == ACTIVATION_GELU)
        x = 1.5957691216 * (x + 0.044715 * x * x * x);
    return 1 / (1 + exp(kind == ACTIVATION_GELU_QUICK ? -1.702 * x : -x));
}

static void try_gate(activation kind) {
    static struct {
        vec unused, table[2];
    } memory;
    const dsp_gate described = {VECTOR_BYTES, gate_tabulate(kind, (uint16_t *)memory.table)};
    const gate g = gate_of(&(context){.memory = (uint8_t *)&memory}, &described);
    for (int round = 0; round < 500; round++) {
        union {
            four all;
            float f[FOUR_LANES];
        } x, y;
        for (int i = 0; i < FOUR_LANES; i++)
            x.f[i] = any_float();
        y.all = f4_gate(&g, x.all);
        for (int i = 0; i < FOUR_LANES; i++) {
            const double v = x.f[i];
            expect_near("a gate", v, y.f[i], v < -16 ? 0 : exact_gate(kind, v), v < -16 ? 0 : 1.5e-5);
        }
    }
}

static void try_exponentials(void) {
    for (int round = 0; round < 1000; round++) {
        lanes x;
        for (int i = 0; i < LANES; i++)
            x.f[i] = any_float();
        const lanes falls = {f_exp(x.v | INT32_MIN)}, capped = {f_half_tanh(x.v)},
                    sigmoids = {f_sigmoid(x.v)};
        for (int i = 0; i < LANES; i++) {
            const double want = exp(-fabs(x.f[i]));
            expect_near("exp", x.f[i], falls.f[i], want, 5e-7 * want + 2e-35);
            expect_near("the scalar exp", x.f[i], exponential(-fabsf(x.f[i])), want, 1e-5 * want + 1e-35);
            expect_near("tanh", x.f[i] / 2, capped.f[i], tanh(x.f[i] / 2), 2e-7);
            const double sigmoid = (x.f[i] < 0 ? want : 1) / (1 + want);
            expect_near("the sigmoid", x.f[i], sigmoids.f[i], sigmoid, 5e-7 * sigmoid + 2e-35);
        }
    }
}

/* The two queries' scores lie round tops of any size, and a tenth are hidden. */
static void try_softmax(int count) {
    static lanes scores[32 * TILE_VECTORS], shares[32 * TILE_VECTORS];
    const float tops[] = {fmodf(any_float(), 50000), (float)(rand() % 4000 - 2000)},
                spread = rand() % 2 ? 3 : 40;
    for (int i = 0; i < count * 2 * LANES; i++) {
        const float score = tops[i % 2] - spread * (float)drand48();
        scores[i / 64 * TILE_VECTORS].h[i % 64] = rand() % 10 ? float_to_half(score) : HIDDEN_SCORE;
    }
    memcpy(shares, scores, sizeof scores);
    softmax_sum sums[2];
    softmax_pair(&shares->v, count, sums);
    double wanted[2] = {0}, given[2] = {0};
    for (int i = 0; i < count * 2 * LANES; i++) {
        const uint16_t bits = scores[i / 64 * TILE_VECTORS].h[i % 64];
        const softmax_sum *sum = &sums[i % 2];
        const double want = bits == HIDDEN_SCORE ? 0 : exp2(half_to_float(bits) - sum->top);
        const double share = half_to_float(shares[i / 64 * TILE_VECTORS].h[i % 64]);
        expect_near("a share", half_to_float(bits), share * sum->factor, want,
                    bits == HIDDEN_SCORE ? 0 : 0x1.4p-10 * want + 0x1p-23 * sum->factor);
        wanted[i % 2] += want;
        given[i % 2] += share;
    }
    for (int i = 0; i < 2; i++) {
        expect_near("the weight", tops[i], sums[i].weight, wanted[i], 5e-4 * wanted[i]);
        expect_near("the sum of shares", tops[i], given[i], 0.75, 0.251);
    }
}

int main(void) {
    for (int early = 0; early < 2; early++) {
        model_early_qfloat = early;
        for (activation kind = ACTIVATION_SILU; kind <= ACTIVATION_GELU_QUICK; kind++)
            try_gate(kind);
        try_exponentials();
        for (int round = 0; round < 400; round++)
            try_softmax(4 + round % 8 * 4);
    }
    return failures > 0;
}
