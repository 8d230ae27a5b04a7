/* Turning rows of the file into panels: a transposition, fast enough to do again on every use. */
#ifndef BACKEND_CPU_SIMD_PACK_H
#define BACKEND_CPU_SIMD_PACK_H

#include "backend/cpu/simd/blocks.h"

INLINE void find_rows(const panel_source *source, const uint8_t *rows[PANEL_ROWS]) {
    for (int r = 0; r < PANEL_ROWS; r++)
        rows[r] = source->data + (size_t)MIN(r, source->rows - 1) * source->row_bytes;
}

/* Bit 4 * step + i moves to bit `step` of byte i. */
INLINE vu spread_bits(vu bits) {
    vu spread = {0};
    UNROLLED for (int i = 0; i < 4; i++) {
        vu x = bits >> i & 0x11111111;
        x = (x | x >> 3) & 0x03030303;
        x = (x | x >> 6) & 0x000F000F;
        spread |= ((x | x >> 12) & 0xFF) << 8 * i;
    }
    return spread;
}

/* Likewise for fields of two bits: field `i` of byte `step` becomes field `step` of byte i. */
INLINE vu spread_two_bits(vu x) {
    const vu singles = (x ^ x >> 6) & 0x00CC00CC;
    x ^= singles ^ singles << 6;
    const vu pairs = (x ^ x >> 12) & 0x0000F0F0;
    return x ^ pairs ^ pairs << 12;
}

INLINE vu packed_word(block_format f, vu x) {
    if (is_low_bit(f))
        return stored_bits(f) == 1 ? spread_bits(x) : spread_two_bits(x);
    return x ^ flipped_bits(f);
}

/* From the file's order to that of six_bit_codes. */
INLINE void regroup_six_bits(uint8_t *words) {
    UNROLLED for (int i = 0; i < 16; i++) {
        uint8_t *at[3];
        UNROLLED for (int which = 0; which < 3; which++) {
            at[which] = words + six_bit_word(i / 8 * 4, which, i % 8) * WORD_BYTES;
        }
        const vu even = vu_load(at[0]), odd = vu_load(at[1]),
                 tops = vu_load(at[2]) ^ (WIDE_DOT ? 0xAAAAAAAA : 0);
        vu_store(at[0], field(even, 0, 4, 0) | field(tops, 0, 2, 4) | field(odd, 4, 2, 6));
        vu_store(at[1], (odd & 0xCFCFCFCF) | field(tops, 2, 2, 4));
        vu_store(at[2], field(even, 4, 4, 0) | field(tops, 4, 4, 4));
    }
}

/* MXFP4's scale 2^(exponent - 128) is kept as a bfloat16. */
INLINE uint16_t outer_scale(block_format f, const uint8_t *block) {
    if (f.id == TYPE_MXFP4)
        return (uint16_t)(block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7);
    uint16_t half;
    memcpy(&half, block + (f.words_at ? 0 : f.bytes - 2), sizeof half);
    return half;
}

INLINE void pack_blocks(block_format f, const panel_source *source, uint8_t *panel) {
    const size_t n_words = (size_t)f.bytes / 4;
    const uint8_t *rows[PANEL_ROWS];
    find_rows(source, rows);
    const uint8_t *ahead = source->ahead;
    const size_t end = (size_t)(source->len / f.len) * (size_t)f.bytes;
    for (size_t at = 0; at < end; at += (size_t)f.bytes, panel += block_bytes(f)) {
        prefetch(ahead, at * PANEL_ROWS, f.bytes * PANEL_ROWS);
        ROLLED for (int v = 0; v < 2; v++) {
            uint8_t *out = panel + v * VECTOR_BYTES;
            for (size_t next = 0; next < n_words; next += 4) {
                const size_t first = n_words % 4 ? MIN(next, n_words - 4) : next;
                vu words[4];
                vu_load_transposed(words, rows + v * LANES, at + (size_t)f.words_at + 4 * first);
                UNROLLED for (size_t i = 0; i < 4; i++) {
                    vu_store(out + (first + i) * WORD_BYTES, packed_word(f, words[i]));
                }
            }
            if (f.has_min) {
                const vu both = vu_load(panel + scales_at(f, v));
                vu_store(panel + scales_at(f, v), vu_narrow(both & 0xFFFF, both >> 16));
            }
            if (f.id == TYPE_Q6_K)
                regroup_six_bits(out);
            if (f.id == TYPE_Q5_0 || f.id == TYPE_Q5_1) {
                uint8_t *fifth_bits = out + f.has_min * WORD_BYTES;
                vu_store(fifth_bits, spread_bits(vu_load(fifth_bits)));
            }
        }
        if (f.bytes % 4 == 0)
            continue;
        UNROLLED for (int r = 0; r < PANEL_ROWS; r++) {
            const uint16_t scale = outer_scale(f, rows[r] + at);
            memcpy(panel + n_words * WORD_BYTES + 2 * r, &scale, sizeof scale);
        }
    }
}

INLINE void pack_floats(int size, const panel_source *source, uint8_t *panel) {
    const uint8_t *rows[PANEL_ROWS];
    find_rows(source, rows);
    const size_t end = (size_t)source->len * (size_t)size;
    size_t at = 0;
    for (; at + 16 <= end; at += 16) {
        prefetch(source->ahead, at * PANEL_ROWS, 16 * PANEL_ROWS);
        vu a[4], b[4];
        vu_load_transposed(a, rows, at);
        vu_load_transposed(b, rows + LANES, at);
        UNROLLED for (int i = 0; i < 4; i++) {
            uint8_t *out = panel + at * PANEL_ROWS + i * WORD_BYTES;
            vu_store(out, size == 4 ? a[i] : vu_narrow(a[i] & 0xFFFF, b[i] & 0xFFFF));
            vu_store(out + VECTOR_BYTES, size == 4 ? b[i] : vu_narrow(a[i] >> 16, b[i] >> 16));
        }
    }
    for (; at < end; at += (size_t)size)
        for (int r = 0; r < PANEL_ROWS; r++)
            memcpy(panel + at * PANEL_ROWS + r * size, rows[r] + at, (size_t)size);
}

#define DEFINE_PACK(type, like, ...)                                      \
    INLINE void pack_##type(const panel_source *source, uint8_t *panel) { \
        pack_blocks(FORMAT(type, __VA_ARGS__), source, panel);            \
    }
BLOCK_FORMATS(DEFINE_PACK)

INLINE void pack_words(const panel_source *source, uint8_t *panel) {
    pack_floats(4, source, panel);
}

INLINE void pack_shorts(const panel_source *source, uint8_t *panel) {
    pack_floats(2, source, panel);
}

INLINE void fill_packers(cpu_kernels *k) {
    k->panel_rows = PANEL_ROWS;
    k->streaming = (streaming){STREAM_AHEAD, 1};
#define FILL_PACK(type, ...) k->types[TYPE_##type].pack = pack_##type;
    BLOCK_FORMATS(FILL_PACK)
    k->types[TYPE_F32].pack = pack_words;
    k->types[TYPE_F16].pack = k->types[TYPE_BF16].pack = pack_shorts;
}

#endif
