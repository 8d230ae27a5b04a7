/* Qwen3.5: one image of any shape, with both a position table and RoPE. */
#include "model/vision/rules.h"

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_LAYER;
    read_patch_encoder(l, p, POSITIONS_ALIGNED, "spatial_merge_size", 2);
    read_axial_rope(l, 10000);
    read_free_tile(l, p, FILTER_BICUBIC);
    read_second_frame(l, p);
    read_merger(l, p, "mm.0", "mm.2");
}

void lay_out_as_qwen(tiler *t) {
    add_markers(t, "<|vision_start|>");
    add_tile(t, fitted_tile(t, 0));
    add_markers(t, "<|vision_end|>");
}

const projector_rules qwen3vl_merger_rules = {"<|vision_start|>", describe, add_second_frame,
                                              lay_out_as_qwen};
