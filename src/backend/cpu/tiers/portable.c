/* Any little-endian CPU: the compiler makes what it can of vectors of four lanes. */
#define LANES 4
#define UNSIGNED_CODES 0
#define WIDE_DOT 0
#define STREAM_AHEAD 2048
#include "backend/cpu/simd/vector.h"

#define HOLD(x) (void)(x)

typedef int16_t vs __attribute__((vector_size(VECTOR_BYTES)));

INLINE vu choose(vi condition, vu a, vu b) {
    return (a & (vu)condition) | (b & ~(vu)condition);
}

INLINE vf vf_fma(vf a, vf b, vf c) {
    return a * b + c;
}

INLINE vf vf_max(vf a, vf b) {
    return (vf)choose(a > b, (vu)a, (vu)b);
}

INLINE vi vi_max(vi a, vi b) {
    return (vi)choose(a > b, (vu)a, (vu)b);
}

INLINE vi vi_round(vf x) {
    return (vi)((vu)(x + 0x1.8p23f) - (vu)vf_splat(0x1.8p23f));
}

INLINE vu vu_load_shorts(const void *shorts) {
    uint16_t x[LANES];
    memcpy(x, shorts, sizeof x);
    return (vu){x[0], x[1], x[2], x[3]};
}

INLINE vf vf_load_halves(const void *halves) {
    const vu x = vu_load_shorts(halves);
    const vi magnitude = (vi)x & 0x7FFF;
    const vu normal = ((vu)magnitude << 13) + (112U << 23) + ((vu)(magnitude >= 0x7C00) & 112U << 23);
    return (vf)(choose(magnitude < 0x400, (vu)(vf_from_ints(magnitude) * 0x1p-24f), normal) | x >> 15 << 31);
}

INLINE void vf_store_halves(void *halves, vf x) {
    for (int i = 0; i < LANES; i++)
        half_store((uint8_t *)halves + 2 * i, x[i]);
}

INLINE vi vi_load_bytes(const void *signed_bytes) {
    const int8_t *x = signed_bytes;
    return (vi){x[0], x[1], x[2], x[3]};
}

INLINE void vi_store_bytes(int8_t *bytes, const vi x[4]) {
    for (int i = 0; i < 4 * LANES; i++)
        bytes[i] = (int8_t)x[i / LANES][i % LANES];
}

INLINE vu vu_narrow(vu a, vu b) {
    return (vu){a[0], a[2], b[0], b[2]} | (vu){a[1], a[3], b[1], b[3]} << 16;
}

INLINE vu vu_swap(vu x, int distance) {
    return (vu){x[distance], x[1 ^ distance], x[2 ^ distance], x[3 ^ distance]};
}

INLINE vu vu_byte(vu x, int index) {
    return x >> 8 * index & 0xFF;
}

INLINE vu vu_look_up(const int8_t table[16], vu x) {
    uint8_t bytes[VECTOR_BYTES];
    vu_store(bytes, x);
    for (int i = 0; i < VECTOR_BYTES; i++)
        bytes[i] = (uint8_t)table[bytes[i]];
    return vu_load(bytes);
}

INLINE void vu_load_transposed(vu words[4], const uint8_t *const rows[LANES], size_t offset) {
    const vu a = vu_load(rows[0] + offset), b = vu_load(rows[1] + offset);
    const vu c = vu_load(rows[2] + offset), d = vu_load(rows[3] + offset);
    for (int i = 0; i < 4; i++)
        words[i] = (vu){a[i], b[i], c[i], d[i]};
}

/* Two 16-bit sums in each lane, each of which gains two products a step. */
typedef vs dot;
enum { DOT_LIMIT = INT16_MAX / (2 * 127) };

#include "backend/cpu/simd/floats.h"
#include "backend/cpu/simd/pack.h"
#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

INLINE vs even_bytes(vu x) {
    return (vs)((vus)x << 8) >> 8;
}

INLINE dot dot_step(block_format f, dot sum, vu codes, const int8_t *q, int step) {
    (void)f;
    uint32_t four;
    memcpy(&four, q + 4 * step, sizeof four);
    const vu a = (vu){0} + four;
    return sum + even_bytes(codes) * even_bytes(a) + ((vs)codes >> 8) * ((vs)a >> 8);
}

INLINE vi dot_total(block_format f, dot sum) {
    (void)f;
    return ((vi)((vu)sum << 16) >> 16) + ((vi)sum >> 16);
}

void kernels_fill_portable(cpu_kernels *k) {
    fill_packers(k);
    fill_floats(k);
    fill_token_products(k);
    fill_tile_products(k);
}
