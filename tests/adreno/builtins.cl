/* Goes in front of every program: halves as an Adreno has them, and Qualcomm's built-ins in plain OpenCL C.
 */

#pragma OPENCL FP_CONTRACT OFF /* an Adreno rounds the product in a multiply-add */
#define cl_khr_fp16 1
#define cl_qcom_reqd_sub_group_size 1 /* its attribute, like the others, is ignored */
#define half2 sim_half2
#define half4 sim_half4
#define half8 sim_half8
typedef _Float16 half2 __attribute__((ext_vector_type(2)));
typedef _Float16 half4 __attribute__((ext_vector_type(4)));
typedef _Float16 half8 __attribute__((ext_vector_type(8)));

/* Subnormal halves are flushed as they are loaded, read from an image, narrowed or widened. Those between one
 * operation and the next are not. */
#define SIM_OVERLOAD static inline __attribute__((overloadable, always_inline))
#define SIM_HALVES(n)                                                                  \
    SIM_OVERLOAD half##n sim_flush(half##n v) {                                        \
        const short##n bits = __builtin_astype(v, short##n);                           \
        return __builtin_astype(bits & ((bits & (short)0x7C00) != (short)0), half##n); \
    }                                                                                  \
    SIM_OVERLOAD float##n convert_float##n(half##n v) {                                \
        return __builtin_convertvector(sim_flush(v), float##n);                        \
    }                                                                                  \
    SIM_OVERLOAD half##n sim_narrow(float##n v) {                                      \
        return sim_flush(__builtin_convertvector(v, half##n));                         \
    }
SIM_HALVES(2)
SIM_HALVES(4)
SIM_HALVES(8)
#undef convert_half2
#undef convert_half4
#undef convert_half8
#define convert_half2 sim_narrow
#define convert_half4 sim_narrow
#define convert_half8 sim_narrow
#undef as_half2
#undef as_half8
#undef read_imageh
#define as_half2(bits) sim_flush(__builtin_astype(bits, half2))
#define as_half8(bits) sim_flush(__builtin_astype(bits, half8))
#define read_imageh(image, at) sim_flush(__builtin_convertvector(read_imagef(image, at), half4))

static inline int sim_dot(uint signed_bytes, uint unsigned_bytes, int sum) {
    const int4 each = convert_int4(as_char4(signed_bytes)) * convert_int4(as_uchar4(unsigned_bytes));
    return sum + each.x + each.y + each.z + each.w;
}

#define qcom_dot8_acc sim_dot
#ifdef SIM_KHRONOS_DOT
#undef dot_acc_sat_4x8packed_su_int
#define dot_acc_sat_4x8packed_su_int sim_dot
#endif

/* Lanes run one after another here, so nothing is copied: at the sync, the slot comes to be where the weights
 * are. A slot outside the on-chip memory, or a read before the sync, gives wrong numbers. */
#define qcom_get_physical_sub_group_id() (uint)(get_group_id(1) * 5 + get_local_id(0) / 128)
#define SIM_LOAD(type, on_chip, weights, to, from, count) \
    constant type **sim_slots = &on_chip;                 \
    constant type *sim_loaded =                           \
        16 * ((to) + (count)) <= SIM_ON_CHIP_BYTES ? (weights) + (from) - (to) : (weights) - (to)
#define qcom_sub_group_constant_load4(on_chip, weights, to, from, n) \
    SIM_LOAD(float4, on_chip, weights, to, from, n)
#define qcom_sub_group_constant_load8(on_chip, weights, to, from, n) \
    SIM_LOAD(half8, on_chip, weights, to, from, n)
#define qcom_sub_group_sync(what) (*sim_slots = sim_loaded)
