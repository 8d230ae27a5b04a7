/* LFM3-VL: one image of any shape, through layers of attention and of convolution. */
#include "model/vision/rules.h"

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_RMS;
    read_patch_encoder(l, p, POSITIONS_NONE, "spatial_merge_size", 2);
    read_axial_rope(l, 1e6f);
    read_free_tile(l, p, FILTER_BICUBIC);
    if (has_tensor(l, "v.patch_embd.weight.1"))
        read_second_frame(l, p);
    p->patches.input_norm = read_biased_norm(l, "v.embedding_norm", p->patches.width);
    l->norm_kind = NORM_LAYER;
    l->eps = 1e-6f;
    p->patches.output_norm = read_biased_norm(l, "mm.input_norm", p->patches.width);
    read_merger(l, p, "mm.0", "mm.2");
}

const projector_rules lfm3vl_rules = {"<|vision_start|>", describe, add_second_frame, lay_out_as_qwen};
