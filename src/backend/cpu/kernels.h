/* The table of kernels. The baseline tier fills it, and each faster one in turn replaces what it improves.
 *
 * Kernels keep no state, allocate nothing and start no threads. Within one table an output's value depends
 * only on its own inputs: not on the kernel that computed it, nor on how the work was divided.
 *
 * Weights come in panels of `panel_rows` rows, laid out so that each vector lane belongs to one row and no
 * sum runs across lanes. A panel of floats is [column][row]. A panel of blocks holds the file's own bits:
 * for each block, [32-bit word][row], and then [row] of the block's 16-bit scale if that lies outside them.
 */
#ifndef BACKEND_CPU_KERNELS_H
#define BACKEND_CPU_KERNELS_H

#include "backend/streaming.h"
#include "gguf/matrix.h"
#include "model/kinds.h"

enum {
#ifdef __x86_64__
    MAX_PANEL_ROWS = 32,
#else
    MAX_PANEL_ROWS = 16,
#endif
    CHUNK_LEN = 32,  /* activations in a chunk */
    TILE_TOKENS = 4, /* tokens in a tile */
    STRIP_LEN = 512, /* most columns of a panel that are expanded at once */
    STRIP_BYTES = STRIP_LEN * MAX_PANEL_ROWS * 4,
};

typedef enum chunk_part { PART_LOW, PART_HIGH, PART_ALL, N_PARTS } chunk_part;

/* One token's activations d * q, with figures for each half and for the whole: the sum, which includes d, and
 * what a tier that multiplies biased codes begins its integer sums with. */
typedef struct chunk {
    int8_t q[CHUNK_LEN];
    float d, sum[N_PARTS];
    int32_t start[N_PARTS];
    int32_t block_start; /* in the first of the chunks that share a scale: the sum of all their q, negated */
} chunk;

/* The same columns of several tokens. The order of `q` is the tier's own. Activations that are widened to 16
 * bits fill the `q` of two of these. */
typedef struct tile_chunk {
    int8_t q[TILE_TOKENS * CHUNK_LEN];
    float d[TILE_TOKENS], sum[N_PARTS][TILE_TOKENS];
    union {
        struct {
            int32_t start[N_PARTS][TILE_TOKENS], block_start[TILE_TOKENS];
        };
        float d_twice[TILE_TOKENS][2]; /* for a tier that has two tokens in a vector */
    };
} tile_chunk;

/* c[token][panel row] += a[token] . panel row, over `len` columns. */
typedef struct product {
    const void *a;   /* floats, chunks or tile_chunks */
    size_t a_stride; /* bytes from one token, or tile, to the next */
    int tokens, len;
    float *c; /* for tiles, with room for a whole last one */
    size_t c_stride;
    const uint8_t *ahead; /* as many bytes of weights again that are wanted soon; for tiles, or NULL */
    size_t ahead_block_bytes;
} product;

/* What `pack` reads: `len` columns of up to a panel's rows. The last row stands in for missing ones. */
typedef struct panel_source {
    const uint8_t *data;
    size_t row_bytes;
    int rows, len;
    const uint8_t *ahead; /* as many bytes again that are wanted next */
} panel_source;

typedef struct type_kernels {
    void (*pack)(const panel_source *source, uint8_t *panel);
    /* Straight from a panel: a few tokens' chunks, or for a float type any number of tokens' floats. */
    void (*multiply)(const uint8_t *panel, const product *p);
    /* Quantised types only: decodes up to STRIP_LEN columns once, for any number of tiles. */
    void (*expand)(const uint8_t *panel, int len, void *strip);
    void (*multiply_strip)(const void *strip, const product *p);
    /* Where chunks share their scales: c[panel row] += a . chunk `index` of a packed block. */
    void (*multiply_chunk)(const uint8_t *block, int index, const chunk *a, float *c);
    int most_loose; /* tokens that are multiplied sooner without expanding the weights */
    bool widened;   /* its activations have 16 bits */
    /* Its activations come in pairs of chunks with one scale, which is the second's d. The first's d is the
     * scale of the pair before, in the same strip, divided by that. */
    bool paired;
} type_kernels;

typedef enum gating {
    GATE_SILU = ACTIVATION_SILU,
    GATE_GELU = ACTIVATION_GELU,
    GATE_GELU_ERF = ACTIVATION_GELU_ERF,
    GATE_GELU_QUICK = ACTIVATION_GELU_QUICK,
    GATE_SIGMOID,
} gating;

/* A quantised panel of keys or values: `len` lines of a code for each lane. A 4-bit line is half as long,
 * with the first half of the lanes in its low nibbles. */
typedef struct cache_panel {
    const uint8_t *codes;
    const uint16_t *scales; /* [len / 32][lane] if lane_scales, else [len] */
    int len;
    bool nibbles, lane_scales;
} cache_panel;

/* One token's update of one head of a delta net, as plan/ops.h defines it. */
typedef struct delta_step {
    const float *q, *k, *v;
    float decay, beta;
    int size;
} delta_step;

typedef struct cpu_kernels {
    const char *name;
    int panel_rows;
    streaming streaming; /* the tier's usual, until a step puts the device's in its place */
    type_kernels types[TYPE_ID_END];

    /* Rounds to int8, with a scale for every `block_len` values. */
    void (*quantise)(const float *x, int len, int block_len, chunk *out);
    /* The largest magnitude in each chunk's worth of values. Returns the sum of all the magnitudes. */
    float (*find_peaks)(const float *x, int len, float *peaks);
    /* Makes two chunks of each, for a token outside any tile. */
    void (*widen)(const chunk *chunks, int count, chunk *out);
    /* Copies a token's chunks into its place in a tile. */
    void (*interleave)(const chunk *chunks, int count, int token, tile_chunk *tile);
    void (*interleave_widened)(const chunk *chunks, int count, int token, tile_chunk *tile);

    /* Below, lengths and addresses are arbitrary, and an output may be one of the inputs. */
    float (*dot)(const float *a, const float *b, int n);
    /* out = x * factor * weight, where `weight` may be NULL */
    void (*scale)(float *out, const float *x, float factor, const float *weight, int n);
    /* y = y * keep + x * factor */
    void (*blend)(float *y, float keep, const float *x, float factor, int n);
    /* y += a * b */
    void (*add_product)(float *y, const float *a, const float *b, int n);
    /* out = f(gate) * factor, where `factor` may be NULL */
    void (*gate)(float *out, const float *gate, gating f, const float *factor, int n);
    void (*clamp)(float *out, const float *x, bounds b, int n);
    /* out = x less its mean */
    void (*centre)(float *out, const float *x, int n);
    void (*softcap)(float *x, float cap, int n);
    /* Multiplies n values, a power of two from 16, by sqrt(n) times the H of model/rotation.h. */
    void (*hadamard)(float *x, int n);
    /* `angles` is [cos, sin][n]. For ROPE_ADJACENT it is [cos, sin][2n], the first sine of a pair negated. */
    void (*rope)(float *x, const float *angles, int n, rope_pairing pairing);
    /* x = exp(x - *top), where *top becomes the highest x; returns the sum. n is a multiple of panel_rows. */
    float (*exponentiate)(float *x, int n, float *top);
    void (*to_halves)(uint16_t *out, const float *x, int n);
    /* Writes a panel of floats. */
    void (*decode_cache)(const cache_panel *panel, float *out);
    void (*delta_rule)(float *state, const delta_step *s, float *out);
    /* Reads memory, in 1 or MOST_STREAMS places at once: cores differ in which is faster. The result means
     * nothing. */
    uint32_t (*stream)(const uint8_t *bytes, size_t count, int streams);
} cpu_kernels;

void kernels_fill_portable(cpu_kernels *k);
void kernels_fill_avx2(cpu_kernels *k);
void kernels_fill_avx512(cpu_kernels *k);
void kernels_fill_neon(cpu_kernels *k);
void kernels_fill_dotprod(cpu_kernels *k);
void kernels_fill_i8mm(cpu_kernels *k);

/* The names of the tiers that this CPU can run, from the slowest; then NULL. */
const char *kernels_tier_name(int index);
/* For the rest of the process. The faster tiers go with it, since their tables keep some of its kernels. */
void kernels_withdraw_tier(int index);

/* Fills the table up to the fastest tier that `wishes` forces, or else the fastest that it does not ban. */
void kernels_choose(const char *wishes, cpu_kernels *k);

/* The bytes that `len` columns of one row take in a panel. MXFP4's scale grows to 16 bits. */
static inline size_t packed_bytes(const tensor_type *type, int len) {
    return (size_t)(len / type->block_len) * (size_t)(type->block_bytes + type->block_bytes % 2);
}

#endif
