#include "backend/opencl/pack.h"

#include "base/half.h"

int form_of(const tensor_type *type) {
    if (!type->split)
        return 8 * type->block_bytes | (type->id == TYPE_BF16 ? FORM_BRAIN : 0);
    if (type->levels)
        return 4 | FORM_TABLE;
    if (type_is_low_bit(type))
        return (type->id == TYPE_Q1_0 ? 1 : 2) | __builtin_ctz((unsigned)type->block_len / BLOCK_COLS) << 13;
    const int low = type->code_bits == 8 ? 8 : type->code_bits >= 4 ? 4 : 2;
    return low | (type->code_bits - low) << 6 | (type->has_min ? FORM_MIN : 0) |
           (type->block_len > BLOCK_COLS ? FORM_SUPER : 0) | (type->group_len < BLOCK_COLS ? FORM_HALVES : 0);
}

typedef struct planes {
    int form;
    size_t cells;
    uint8_t *low, *high, *scales, *extra;
} planes;

/* The next block of a row is this many cells on. */
enum { NEXT_BLOCK = TILE_ROWS };

/* Where a cell lies in a plane of 4 or 8 low bits. */
static inline size_t code_cell(size_t cell) {
    return cell - cell % TILE_ROWS + CODE_PLACE(cell);
}

static inline uint32_t load_word(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static inline void store_word(uint8_t *plane, size_t index, uint32_t word) {
    memcpy(plane + sizeof word * index, &word, sizeof word);
}

/* Takes `bits` bits, from bit `shift` up, of 32 codes. Word j of the plane holds fields of codes 4j to 4j + 3
 * in its bytes' lowest bits; for 4 bits codes 16 further on lie above them, and otherwise the next four do.
 */
static inline void store_fields(uint8_t *plane, size_t cell, const uint8_t *code, int bits, int shift) {
    const uint32_t mask = 0x01010101U * ((1U << bits) - 1);
    const int fields = 8 / bits;
    for (int j = 0; j < bits; j++) {
        uint32_t word = 0;
        for (int f = 0; f < fields; f++)
            word |= (load_word(code + 4 * (bits == 4 ? j + 4 * f : j * fields + f)) >> shift & mask)
                    << bits * f;
        store_word(plane, cell * (size_t)bits + (size_t)j, word);
    }
}

static void store_codes(const planes *p, size_t cell, const uint8_t *code) {
    const int low = FORM_LOW_BITS(p->form);
    if (low == 8) {
        memcpy(p->low + 16 * code_cell(cell), code, 16);
        memcpy(p->low + 16 * (p->cells + code_cell(cell)), code + 16, 16);
    } else if (low == 4) {
        store_fields(p->low, code_cell(cell), code, 4, 0);
    } else if (low == 2) {
        store_fields(p->low, cell, code, 2, 0);
    } else {
        store_fields(p->low, cell, code, 1, 1);
    }
    if (FORM_HIGH_BITS(p->form) == 1)
        store_fields(p->high, cell, code, 1, low);
    else if (FORM_HIGH_BITS(p->form) == 2)
        store_fields(p->high, cell, code, 2, low);
}

static uint32_t half_pair(float low, float high) {
    return float_to_half(low) | (uint32_t)float_to_half(high) << 16;
}

static void store_scales(const planes *p, size_t cell, const block_parts *parts, int block) {
    const size_t size = FORM_WIDE_SCALE(p->form) ? 4 : 2;
    uint32_t word;
    if (p->form & FORM_TABLE) {
        word = float_bits(parts->d * (float)parts->scale[block]);
    } else if (p->form & FORM_HALVES) {
        const int8_t *scale = parts->scale + 2 * block, *min = parts->min + 2 * block;
        word = load_word((const uint8_t *)(const int8_t[]){scale[0], scale[1], min[0], min[1]});
    } else if (p->form & FORM_SUPER) {
        word = (uint8_t)parts->scale[block] | (uint32_t)(uint8_t)parts->min[block] << 8;
    } else {
        word = half_pair(parts->d, parts->dmin);
    }
    memcpy(p->scales + size * SCALE_CELL(p->form, cell), &word, size);
}

static size_t super_index(size_t cell) {
    return cell / 64 * TILE_ROWS + cell % TILE_ROWS;
}

static void pack_any(const planes *p, const tensor_type *type, const uint8_t *source, size_t cell) {
    block_parts parts;
    type->split(source, &parts);
    if (p->form & FORM_SUPER)
        store_word(p->extra, super_index(cell), half_pair(parts.d, parts.dmin));
    for (int block = 0; block < type->block_len / BLOCK_COLS; block++, cell += NEXT_BLOCK) {
        store_codes(p, cell, parts.code + block * BLOCK_COLS);
        store_scales(p, cell, &parts, block);
    }
}

static void pack_q8_0(const planes *p, const uint8_t *source, size_t cell) {
    memcpy(p->scales + 2 * cell, source, 2);
    for (size_t j = 0; j < 8; j++)
        store_word(p->low, 4 * (j / 4 * p->cells + code_cell(cell)) + j % 4,
                   load_word(source + 2 + 4 * j) ^ 0x80808080);
}

/* 32 codes from the low or high nibbles of 32 bytes. */
static inline void store_nibbles(const planes *p, size_t cell, const uint8_t *bytes, int high) {
    store_fields(p->low, code_cell(cell), bytes, 4, 4 * high);
}

static void pack_q4_k(const planes *p, const uint8_t *source, size_t cell) {
    store_word(p->extra, super_index(cell), load_word(source));
    const uint8_t *s = source + 4;
    for (int b = 0; b < 8; b++, cell += NEXT_BLOCK) {
        p->scales[2 * cell] = (uint8_t)(b < 4 ? s[b] & 63 : (s[b + 4] & 15) | s[b - 4] >> 6 << 4);
        p->scales[2 * cell + 1] = (uint8_t)(b < 4 ? s[b + 4] & 63 : s[b + 4] >> 4 | s[b] >> 6 << 4);
        store_nibbles(p, cell, source + 16 + b / 2 * 32, b % 2);
    }
}

static void pack_q6_k(const planes *p, const uint8_t *source, size_t cell) {
    memcpy(p->extra + 4 * super_index(cell), source + 208, 2);
    for (int b = 0; b < 8; b++, cell += NEXT_BLOCK) {
        memcpy(p->scales + 2 * cell, source + 192 + 2 * b, 2);
        store_nibbles(p, cell, source + b / 4 * 64 + b % 2 * 32, b / 2 % 2);
        store_fields(p->high, cell, source + 128 + b / 4 * 32, 2, b % 4 * 2);
    }
}

static void pack_row(const planes *p, const tensor_type *type, int cols, const uint8_t *source, size_t cell) {
    for (int col = 0; col < cols; col += type->block_len, source += type->block_bytes) {
        const size_t own = cell + (size_t)col / BLOCK_COLS * NEXT_BLOCK;
        switch (type->id) {
        case TYPE_Q4_0:
            memcpy(p->scales + 2 * own, source, 2);
            memcpy(p->low + 16 * code_cell(own), source + 2, 16);
            break;
        case TYPE_Q8_0:
            pack_q8_0(p, source, own);
            break;
        case TYPE_Q4_K:
            pack_q4_k(p, source, own);
            break;
        case TYPE_Q6_K:
            pack_q6_k(p, source, own);
            break;
        default:
            pack_any(p, type, source, own);
        }
    }
}

static void pack_float_row(const planes *p, size_t bytes, const uint8_t *source, size_t cell) {
    const size_t units = (size_t)FORM_LOW_BITS(p->form) / 4;
    for (size_t unit = 0; 16 * unit < bytes; unit++)
        memcpy(p->low + 16 * (unit % units * p->cells + cell + unit / units * NEXT_BLOCK), source + 16 * unit,
               MIN(16, bytes - 16 * unit));
}

void pack_panel(const tensor_type *type, int cols, const uint8_t *const rows[PANEL_ROWS], uint8_t *panel) {
    const int form = form_of(type);
    const size_t cells = (size_t)panel_cells(cols);
    const planes p = {form,
                      cells,
                      panel,
                      panel + 16 * PLANE_HIGH(form, cells),
                      panel + 16 * PLANE_SCALES(form, cells),
                      panel + 16 * PLANE_EXTRA(form, cells)};
    memset(panel, 0, panel_bytes(form, cols));
    for (int i = 0; type->levels && i < 16; i++)
        p.extra[i] = (uint8_t)(type->levels[i] + 128);
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        const size_t cell = row / TILE_ROWS * (cells / (PANEL_ROWS / TILE_ROWS)) + row % TILE_ROWS;
        if (rows[row] && type->split)
            pack_row(&p, type, cols, rows[row], cell);
        else if (rows[row])
            pack_float_row(&p, type_bytes(type, (size_t)cols), rows[row], cell);
    }
}
