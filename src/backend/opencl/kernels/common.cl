/* Helpers for every kernel. Adreno's rules apply throughout: 32-bit indices, bit work on scalars, sums in
 * float, no return before a barrier, and private arrays indexed only by unrolled loops. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
/* For loops whose count is known only in a program that is built for one shape. */
#ifdef FITTED
#define UNROLL_FITTED UNROLL
#else
#define UNROLL_FITTED
#endif
#define KERNEL(lanes) kernel __attribute__((reqd_work_group_size(lanes, 1, 1))) void
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
/* The masks tell compilers that these are small and not negative. */
#define LANE ((int)get_local_id(0) & 1023)
#define GROUP(axis) ((int)get_group_id(axis) & 0xFFFFF)

/* Lower than any score, without the infinities that some drivers' exp() mishandles. */
#define LOWEST (-3e38f)

/* Columns of a buffer of rows: `name_at` is (offset, stride) in floats, both multiples of 16. */
#define INPUT(name) global const float *name, int2 name##_at
#define OUTPUT(name) global float *name, int2 name##_at
#define ROW(name, row) (name + (name##_at.x + (row) * name##_at.y))
#define LOAD4(pointer) (*(global const float4 *)(pointer))
#define STORE4(pointer, value) (*(global float4 *)(pointer) = (value))

/* What changes between steps. From `view` on, it describes either all the rows or the output rows: first
 * (rows, runs, pages in the longest sequence, and the last of program.h's gpu_view), then for each row
 * (sequence, position, rows left in its run, positions that it may see ahead). A run is the rows of one
 * sequence. */
#define STEP global const int4 *step, int view
#define STEP_ROWS (step[view].x)
#define STEP_PAGES (step[view].z)
#define STEP_SHORTLIST (step[view].w)
#define STEP_REVOCABLE (step[view].w)
#define STEP_FIRST_ROW (step[view].w)
#define STEP_ROW(row) (step[view + 1 + (row)])

/* Each sequence's recurrent state goes from `old_states` to `states`, which are usually the same. If the
 * kernel `keeps` and the step is revocable, it is also copied to `earlier_states`. */
#define STATES(type)                                                                            \
    global const type *old_states, global type *states, global type *earlier_states, int keeps, \
        int state_floats

/* Cuts each run, at `per_row` items a row, into tiles of `size` items. Returns (the run's first row, its
 * rows, the first item) of tile `index`, with no rows if there is no such tile. */
INLINE int3 find_tile(STEP, int index, int per_row, int size) {
    const int rows = STEP_ROWS;
    int row = 0, length = STEP_ROW(0).z;
    while (length > 0 && index * size >= length * per_row) {
        index -= (length * per_row + size - 1) / size;
        row += length;
        length = row < rows ? STEP_ROW(row).z : 0;
    }
    return (int3)(length > 0 ? row : 0, length, index * size);
}

#if defined(ADRENO) && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

/* The 800 series multiplies bytes faster if its waves are not paired. */
#ifdef SINGLE_WAVES
#define UNPAIRED __attribute__((qcom_wave_pair_mode(1)))
#else
#define UNPAIRED
#endif

/* An Adreno's wave can copy operands that all its lanes share into a slot of on-chip constant memory, and
 * multiply straight from there. Such a kernel ends its arguments with ON_CHIP, of which the slot is the
 * SLOT_UNITS units of 16 bytes from WAVE_SLOT on. */
#ifdef SLOTS
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#pragma OPENCL EXTENSION cl_qcom_subgroup_uniform_load : enable
#pragma OPENCL EXTENSION cl_qcom_subgroup_constant_load : enable
#define WAVE_KERNEL(lanes)                                                                                   \
    __attribute__((qcom_reqd_sub_group_size("full"), qcom_max_concurrent_subgroups(SLOTS))) UNPAIRED KERNEL( \
        lanes)
#define UNIFORM __attribute__((sub_group_uniform))
#define ON_CHIP(type) constant type *on_chip __attribute__((max_constant_size(ON_CHIP_BYTES)))
#define WAVE_SLOT ((int)(qcom_get_physical_sub_group_id() & WAVE_MASK) % SLOTS * SLOT_UNITS)
#endif

/* Two halves, of which the subnormal ones may become zero. */
INLINE float2 halves(uint bits) {
#if defined(NVIDIA)
    float low, high;
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high)
        : "r"(bits));
    return (float2)(low, high);
#elif defined(ADRENO) && defined(cl_khr_fp16)
    return convert_float2(as_half2(bits));
#else
    return vload_half2(0, (const half *)&bits);
#endif
}

/* The half in the low 16 bits. Scales are often subnormal, which Adreno's own conversion flushes. */
INLINE float exact_half(uint bits) {
#if defined(NVIDIA)
    return halves(bits).x;
#else
    const uint magnitude = bits & 0x7FFF;
    const uint normal = (magnitude << 13) + (magnitude < 0x7C00 ? 112u << 23 : 224u << 23);
    const uint value = magnitude < 0x400 ? as_uint((float)magnitude * 0x1p-24f) : normal;
    return as_float(value | (bits & 0x8000) << 16);
#endif
}

/* Rounds to the nearest half, subnormals included. */
INLINE uint half_bits(float value) {
#if defined(NVIDIA)
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const uint magnitude = as_uint(value) & 0x7FFFFFFF;
    const uint small = as_uint(as_float(magnitude) + 0.5f) - as_uint(0.5f);
    const uint normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const uint large = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    return (as_uint(value) >> 16 & 0x8000) | (magnitude < 0x38800000   ? small
                                              : magnitude < 0x477FF000 ? normal
                                                                       : large);
#endif
}

INLINE float sum4(float4 v) {
    return (v.x + v.y) + (v.z + v.w);
}

INLINE float max4(float4 v) {
    return fmax(fmax(v.x, v.y), fmax(v.z, v.w));
}

/* A chain of multiply-adds, which dot() is not everywhere. */
INLINE float add_dot4(float sum, float4 a, float4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

/* Of 16 floats that are aligned for vector loads. */
INLINE float sum16(local const float *values) {
    local const float4 *v = (local const float4 *)values;
    return sum4((v[0] + v[1]) + (v[2] + v[3]));
}

/* Every lane of the group calls it, and gets the same sum. `shared` holds lanes + 16 floats. */
INLINE float group_sum(float value, local float *shared, int lanes) {
    shared[16 + LANE] = value;
    SYNC();
    if (LANE < 16) {
        float sum = 0;
        for (int i = LANE; i < lanes; i += 16)
            sum += shared[16 + i];
        shared[LANE] = sum;
    }
    SYNC();
    return sum16(shared);
}

#define LOCAL_FLOATS(name, count) local float name[count] __attribute__((aligned(16)))

#define SIGMOID(x) (1.0f / (1.0f + exp(fmin(-(x), 80.0f))))

/* Every activation is y * sigmoid(y * slope). For the exact GELU the slope is a polynomial in y^2, fitted so
 * that the result is off by less than 1e-7. */
#define ERF_SLOPE(s)                       \
    (1.595769f +                           \
     (s) * (7.2667823e-2f +                \
            (s) * (-6.5909449e-5f +        \
                   (s) * (-1.1055591e-4f + \
                          (s) * (7.9462297e-6f + (s) * (-2.6729394e-7f + (s) * 3.6187312e-9f))))))
#define ACTIVATE(y, finish)                                                                           \
    ((y) * SIGMOID((finish) & FINISH_GELU       ? 1.5957691216f * ((y) + 0.044715f * (y) * (y) * (y)) \
                   : (finish) & FINISH_GELU_ERF ? (y) * ERF_SLOPE((y) * (y))                          \
                                                : (y) * ((finish) & FINISH_GELU_QUICK ? 1.702f : 1)))
