/* What the kernels that include kernels/cache.cl have in common. */
#ifndef OPENCL_ATTENTION_H
#define OPENCL_ATTENTION_H

#include "backend/opencl/variants.h"

enum { MOST_HEAD_SIZE = 512 };

/* CACHE, HEADS and TURN. The cache comes first, and is bound again whenever it grows. */
#define ARG_CACHE(prog, o)                                                                     \
    ARG_BUFFER((prog)->step), ARG_INT(gpu_kv_type((prog)->plan->caches[(o)->cache].key_type)), \
        ARG_INT(gpu_kv_type((prog)->plan->caches[(o)->cache].value_type)),                     \
        ARG_INT((int)(prog)                                                                    \
                    ->plan->caches[(o)->cache]                                                 \
                    .pool *(prog)                                                              \
                    ->limits.sequences *(prog)                                                 \
                    ->limits.pages_per_sequence),                                              \
        ARG_INT((prog)->limits.pages_per_sequence)
#define ARG_HEADS(o, flags) \
    ARG_INT((o)->heads), ARG_INT((o)->kv_heads), ARG_INT((o)->head_size), ARG_INT(flags)
#define ARG_TURN(prog, o, norms) \
    ARG_OPERAND(prog, (o)->rope), ARG_INT((o)->rope.width / 2), ARG_BUFFER(norms), ARG_FLOAT((o)->eps)

/* Its ATTEND_ flags. */
int attention_flags(const op_attention *o);
gpu_source attention_source(const gpu_program *prog, const op_attention *o, const char *kernel,
                            const unsigned char *text, bool fitted);
/* gpu_list_add, for a kernel that begins with ARG_CACHE. */
wyrm_status attention_list_add(gpu_program *prog, gpu_list *list, const op_attention *o,
                               const gpu_source *source, gpu_grid grid, const gpu_arg *args, wyrm_error *err);
/* Appends the kernel that puts the step's keys and values in the cache, if the op has any. */
wyrm_status gpu_emit_store_kv(gpu_program *prog, gpu_list *list, const gpu_job *job, wyrm_error *err);
gpu_emit_fn gpu_emit_flash, gpu_emit_tiled;

/* two_gemm.c */
gpu_emit_fn gpu_emit_two_gemm;
/* Of scratch memory; 0 if the variant would decline. */
size_t gpu_two_gemm_bytes(const gpu_device *dev, const program_limits *limits, int rows, const gpu_variant *v,
                          const op_attention *o);

#endif
