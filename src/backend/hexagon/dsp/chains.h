/* The qfloat tier's arithmetic, as chains of instructions that are scheduled here, packet by packet.
 *
 * From v79 a qfloat register has hidden bits that a copy or a spill loses, so each chain is one asm
 * statement, and no qfloat outlives it. A packet holds one multiply, and one sum or conversion; a result is
 * best used two packets later. Chains of four vectors fill those gaps. The tests run this same text on their
 * models. */
#ifndef HEXAGON_CHAINS_H
#define HEXAGON_CHAINS_H

#include PRIMITIVES

// clang-format off
#define ONE_VECTOR(name, INSTRUCTION)                                                         \
    INLINE vec name(vec a, vec b) {                                                           \
        vec r;                                                                                \
        CHAIN(PACKET(INSTRUCTION(V(r), V(a), V(b))) PACKET(TO_FLOATS(V(r), V(r))),            \
              (OUT(r)), (IN(a), IN(b)));                                                      \
        return r;                                                                             \
    }

ONE_VECTOR(f_add, ADD)
ONE_VECTOR(f_subtract, SUBTRACT)
ONE_VECTOR(f_multiply, MULTIPLY)

/* With `bits` after the point, rounded down. `size` is not negative, and the result fits. */
INLINE vec f_to_fixed(vec size, int bits) {
    return words_from_floats(size + (bits << 23));
}

/* The low and the high half of each word, as floats. */
INLINE void f_widen(vec halves, vec *low, vec *high) {
    const vec ones = Q6_Vh_vsplat_R(HALF_ONE);
    vec a, b;
    CHAIN(PACKET(MULTIPLY_HALVES(31, 30, V(halves), V(ones)))
          PACKET(TO_FLOATS(V(a), T(30)))
          PACKET(TO_FLOATS(V(b), T(31))),
          (OUT(a), OUT(b)), (IN(halves), IN(ones)), "v30", "v31");
    *low = a;
    *high = b;
}

INLINE vec f_narrow(vec low, vec high) {
    const vec zero = Q6_V_vzero();
    vec r;
    CHAIN(PACKET(ADD(T(30), V(low), V(zero)))
          PACKET(ADD(T(31), V(high), V(zero)))
          PACKET(TO_HALVES(V(r), 31, 30)),
          (OUT(r)), (IN(low), IN(high), IN(zero)), "v30", "v31");
    return r;
}

#define FINISH(i) TO_FLOATS(AT(r, i), AT(r, i))
#define PRODUCT(i) MULTIPLY(AT(r, i), AT(a, i), AT(b, i))
#define SUM(i) ADD(AT(r, i), AT(a, i), AT(b, i))
#define ADDEND(i) ADD_FLOATS(AT(r, i), AT(r, i), AT(c, i))

INLINE four f4_add(four a, four b) {
    four r;
    CHAIN(PACKET(SUM(0)) PACKET(SUM(1)) PACKET(SUM(2)) PACKET(SUM(3))
          PACKET(FINISH(0)) PACKET(FINISH(1)) PACKET(FINISH(2)) PACKET(FINISH(3)),
          (FOUR(OUT_AT, r)), (FOUR(IN_AT, a), FOUR(IN_AT, b)));
    return r;
}

INLINE four f4_multiply(four a, four b) {
    four r;
    CHAIN(PACKET(PRODUCT(0)) PACKET(PRODUCT(1)) PACKET(PRODUCT(2) FINISH(0)) PACKET(PRODUCT(3) FINISH(1))
          PACKET(FINISH(2)) PACKET(FINISH(3)),
          (FOUR(OUT_AT, r)), (FOUR(IN_AT, a), FOUR(IN_AT, b)));
    return r;
}

INLINE four f4_add_product(four c, four a, four b) {
    four r;
    CHAIN(PACKET(PRODUCT(0)) PACKET(PRODUCT(1)) PACKET(PRODUCT(2) ADDEND(0)) PACKET(PRODUCT(3) ADDEND(1))
          PACKET(ADDEND(2)) PACKET(ADDEND(3))
          PACKET(FINISH(0)) PACKET(FINISH(1)) PACKET(FINISH(2)) PACKET(FINISH(3)),
          (FOUR(OUT_AT, r)), (FOUR(IN_AT, a), FOUR(IN_AT, b), FOUR(IN_AT, c)));
    return r;
}

/* The low and the high halves of `a`, and then those of `b`. */
INLINE four f4_widen(vec a, vec b) {
    const vec ones = Q6_Vh_vsplat_R(HALF_ONE);
    four r;
    CHAIN(PACKET(MULTIPLY_HALVES(31, 30, V(a), V(ones)))
          PACKET(MULTIPLY_HALVES(29, 28, V(b), V(ones)))
          PACKET(TO_FLOATS(AT(r, 0), T(30))) PACKET(TO_FLOATS(AT(r, 1), T(31)))
          PACKET(TO_FLOATS(AT(r, 2), T(28))) PACKET(TO_FLOATS(AT(r, 3), T(29))),
          (FOUR(OUT_AT, r)), (IN(a), IN(b), IN(ones)), "v28", "v29", "v30", "v31");
    return r;
}

#define LOW(t, i) MULTIPLY(T(t), AT(low, i), V(low_factor))
#define HIGH(t, i) MULTIPLY(T(t), AT(high, i), V(high_factor))

INLINE four f4_narrow(four low, vec low_factor, four high, vec high_factor) {
    four r;
    CHAIN(PACKET(LOW(30, 0)) PACKET(HIGH(31, 0))
          PACKET(LOW(28, 1)) PACKET(HIGH(29, 1) TO_HALVES(AT(r, 0), 31, 30))
          PACKET(LOW(30, 2)) PACKET(HIGH(31, 2) TO_HALVES(AT(r, 1), 29, 28))
          PACKET(LOW(28, 3)) PACKET(HIGH(29, 3) TO_HALVES(AT(r, 2), 31, 30))
          PACKET(TO_HALVES(AT(r, 3), 29, 28)),
          (FOUR(OUT_AT, r)), (FOUR(IN_AT, low), FOUR(IN_AT, high), IN(low_factor), IN(high_factor)),
          "v28", "v29", "v30", "v31");
    return r;
}

/* Halves times halves, as halves. */
INLINE four f4_scale_halves(four a, vec factor) {
    four r;
    CHAIN(PACKET(MULTIPLY_HALVES(31, 30, AT(a, 0), V(factor)))
          PACKET(MULTIPLY_HALVES(29, 28, AT(a, 1), V(factor)))
          PACKET(MULTIPLY_HALVES(31, 30, AT(a, 2), V(factor)) TO_HALVES(AT(r, 0), 31, 30))
          PACKET(MULTIPLY_HALVES(29, 28, AT(a, 3), V(factor)) TO_HALVES(AT(r, 1), 29, 28))
          PACKET(TO_HALVES(AT(r, 2), 31, 30))
          PACKET(TO_HALVES(AT(r, 3), 29, 28)),
          (FOUR(OUT_AT, r)), (FOUR(IN_AT, a), IN(factor)), "v28", "v29", "v30", "v31");
    return r;
}

#define GATHER(sum, t) ADD_QFLOATS(V(sum), V(sum), T(t))

/* Adds the low halves of four vectors to one vector of floats, and the high halves to another. */
INLINE void f4_add_halves(four a, vec *low_sum, vec *high_sum) {
    const vec ones = Q6_Vh_vsplat_R(HALF_ONE), low = *low_sum, high = *high_sum;
    vec x, y;
    CHAIN(PACKET(MULTIPLY_HALVES(31, 30, AT(a, 0), V(ones)))
          PACKET(MULTIPLY_HALVES(29, 28, AT(a, 1), V(ones)))
          PACKET(ADD_FLOATS(V(x), T(30), V(low)))
          PACKET(ADD_FLOATS(V(y), T(31), V(high)) MULTIPLY_HALVES(31, 30, AT(a, 2), V(ones)))
          PACKET(GATHER(x, 28)) PACKET(GATHER(y, 29) MULTIPLY_HALVES(29, 28, AT(a, 3), V(ones)))
          PACKET(GATHER(x, 30)) PACKET(GATHER(y, 31))
          PACKET(GATHER(x, 28)) PACKET(GATHER(y, 29))
          PACKET(TO_FLOATS(V(x), V(x))) PACKET(TO_FLOATS(V(y), V(y))),
          (OUT(x), OUT(y)), (FOUR(IN_AT, a), IN(ones), IN(low), IN(high)), "v28", "v29", "v30", "v31");
    *low_sum = x;
    *high_sum = y;
}

/* A chain with a loop is never inlined, since a loop of its caller's would need the same counter. */
#define LOOPING static __attribute__((noinline))

/* Turns whole vectors of floats, in place, into what f_dot_halves takes: here, halves. */
INLINE void f_to_multipliers(vec *x, int count) {
    for (int i = 0; i < count; i += 2) {
        const HVX_VectorPair dealt = Q6_W_vdeal_VVR(i + 1 < count ? x[i + 1] : Q6_V_vzero(), x[i], -4);
        x[i / 2] = f_narrow(Q6_V_lo_W(dealt), Q6_V_hi_W(dealt));
    }
}

/* Vector i of `pairs` holds the halves that multipliers 2i and 2i + 1 apply to. `columns` is a multiple of 4.
 * It reads on past both by READ_AHEAD at most. */
LOOPING vec f_dot_halves(const vec *pairs, const vec *multipliers, int columns) {
    const int32_t *words = (const int32_t *)multipliers;
    const vec zero = Q6_V_vzero();
    const int rounds = columns / 4;
    vec x, y, a, b, s, t;
    int32_t word;
    CHAIN(PACKET(LOAD(V(a), pairs) LOAD_WORD(word, words) MULTIPLY(V(x), V(zero), V(zero)))
          PACKET(LOAD(V(b), pairs) LOAD_WORD(word, words) SPLAT(V(s), word))
          PACKET(LOAD_WORD(word, words) SPLAT(V(t), word))
          PACKET(MULTIPLY_HALVES(29, 28, V(zero), V(zero)) ADD(V(y), V(zero), V(zero)))
          LOOP(rounds,
               PACKET(MULTIPLY_HALVES(31, 30, V(a), V(s)) GATHER(x, 28) LOAD(V(a), pairs))
               PACKET(SPLAT(V(s), word) GATHER(y, 29) LOAD_WORD(word, words))
               PACKET(MULTIPLY_HALVES(29, 28, V(b), V(t)) GATHER(x, 30) LOAD(V(b), pairs))
               PACKET(SPLAT(V(t), word) GATHER(y, 31) LOAD_WORD(word, words)))
          PACKET(GATHER(x, 28)) PACKET(GATHER(y, 29))
          PACKET(ADD_QFLOATS(V(x), V(x), V(y))) PACKET(TO_FLOATS(V(x), V(x))),
          (OUT(x), OUT(y), OUT(a), OUT(b), OUT(s), OUT(t), OUT_WORD(word), CURSOR(pairs), CURSOR(words)),
          (IN(zero), IN_WORD(rounds)), "v28", "v29", "v30", "v31", "lc0", "sa0", "memory");
    return x;
}

#define CLEAR(i) PACKET(MULTIPLY(AT(r, i), V(zero), V(zero)) ADD(AT(s, i), V(zero), V(zero)) LOAD(AT(a, i), rows))
#define COLLECT(sums, i, t) ADD_QFLOATS(AT(sums, i), AT(sums, i), T(t))
#define TIMES_BOTH(i, before)                                                        \
    PACKET(MULTIPLY(T(30), AT(a, i), V(x)) COLLECT(r, before, 30))                   \
    PACKET(MULTIPLY(T(31), AT(a, i), V(y)) COLLECT(s, before, 31) LOAD(AT(a, i), rows))
#define FINISH_BOTH(i) PACKET(FINISH(i)) PACKET(TO_FLOATS(AT(s, i), AT(s, i)))

/* Of `count` rows of four vectors: their sums when weighted by `xs`, and by `ys`. It reads ahead likewise. */
LOOPING void f4_weigh_rows(const vec *rows, int count, const float *xs, const float *ys, four sums[2]) {
    const vec zero = Q6_V_vzero();
    four r, s, a;
    vec x, y;
    int32_t x_word, y_word;
    CHAIN(CLEAR(0) CLEAR(1) CLEAR(2) CLEAR(3)
          PACKET(MULTIPLY(T(30), V(zero), V(zero)) ADD(T(31), V(zero), V(zero))
                 LOAD_WORD(x_word, xs) LOAD_WORD(y_word, ys))
          LOOP(count,
               PACKET(SPLAT(V(x), x_word) SPLAT(V(y), y_word) LOAD_WORD(x_word, xs) LOAD_WORD(y_word, ys))
               TIMES_BOTH(0, 3) TIMES_BOTH(1, 0) TIMES_BOTH(2, 1) TIMES_BOTH(3, 2))
          PACKET(COLLECT(r, 3, 30)) PACKET(COLLECT(s, 3, 31))
          FINISH_BOTH(0) FINISH_BOTH(1) FINISH_BOTH(2) FINISH_BOTH(3),
          (FOUR(OUT_AT, r), FOUR(OUT_AT, s), FOUR(OUT_AT, a), OUT(x), OUT(y), OUT_WORD(x_word), OUT_WORD(y_word),
           CURSOR(rows), CURSOR(xs), CURSOR(ys)),
          (IN(zero), IN_WORD(count)), "v30", "v31", "lc0", "sa0", "memory");
    sums[0] = r;
    sums[1] = s;
}

#define FADED(i) MULTIPLY(AT(r, i), AT(a, i), V(fade))
#define CHANGED(i, t) MULTIPLY(T(t), AT(change, i), V(x))
#define WRITTEN(i) FINISH(i) STORE_NEW(to, AT(r, i))

/* A row's last steps are left to the first three packets of the next. */
#define UPDATE_ROW(first, second, third, NEXT_FADE)                       \
    PACKET(FADED(0) LOAD(AT(a, 0), rows) first)                           \
    PACKET(CHANGED(0, 30) second)                                         \
    PACKET(FADED(1) LOAD(AT(a, 1), rows) third)                           \
    PACKET(CHANGED(1, 31) COLLECT(r, 0, 30))                              \
    PACKET(FADED(2) LOAD(AT(a, 2), rows))                                 \
    PACKET(CHANGED(2, 30) COLLECT(r, 1, 31))                              \
    PACKET(FADED(3) WRITTEN(0))                                           \
    PACKET(CHANGED(3, 31) COLLECT(r, 2, 30) LOAD(AT(a, 3), rows))         \
    NEXT_FADE()                                                           \
    PACKET(WRITTEN(1) SPLAT(V(x), word) LOAD_WORD(word, xs))

/* Row i, of at least two, becomes itself times its fade, plus `change` times xs[i]. It reads ahead likewise. */
#define UPDATE_ROWS(name, NEXT_FADE)                                                                           \
    LOOPING void name(vec *to, int count, const float *fades, const four *changes, const float *xs) {          \
        const four change = *changes;                                                                          \
        const vec *rows = to;                                                                                  \
        const int rounds = count - 1;                                                                          \
        four r, a;                                                                                             \
        vec x, fade;                                                                                           \
        int32_t word, fade_word;                                                                               \
        STORING_CHAIN(                                                                                         \
            PACKET(LOAD(AT(a, 0), rows) LOAD_WORD(word, xs))                                                   \
            PACKET(LOAD(AT(a, 1), rows) LOAD_WORD(fade_word, fades))                                           \
            PACKET(LOAD(AT(a, 2), rows) LOAD_WORD(word, xs) SPLAT(V(x), word))                                 \
            PACKET(LOAD(AT(a, 3), rows) LOAD_WORD(fade_word, fades) SPLAT(V(fade), fade_word))                 \
            UPDATE_ROW(, , , NEXT_FADE)                                                                        \
            LOOP(rounds, UPDATE_ROW(COLLECT(r, 3, 31), WRITTEN(2), WRITTEN(3), NEXT_FADE))                     \
            PACKET(COLLECT(r, 3, 31)) PACKET(WRITTEN(2)) PACKET(WRITTEN(3)),                                   \
            (FOUR(OUT_AT, r), FOUR(OUT_AT, a), OUT(x), OUT(fade), OUT_WORD(word), OUT_WORD(fade_word),         \
             CURSOR(rows), CURSOR(to), CURSOR(xs), CURSOR(fades)),                                             \
            (FOUR(IN_AT, change), IN_WORD(rounds)), "v30", "v31", "lc0", "sa0", "memory");                     \
    }

#define SAME_FADE()
#define OWN_FADE() PACKET(SPLAT(V(fade), fade_word) LOAD_WORD(fade_word, fades))
UPDATE_ROWS(f4_update_rows, SAME_FADE)
UPDATE_ROWS(f4_update_each_row, OWN_FADE)
// clang-format on

#endif
