"""Records in recorded.npz what transformers makes of the tiny projectors, so that the tests do not need it.

pip install torch torchvision transformers==5.27.1
PYTHONPATH=tests:tools python tests/vision/record.py
"""

import json
import re
from types import SimpleNamespace

import numpy as np
import torch
import transformers as hf
from images.pictures import picture
from models.record import sketch
from transformers.models.gemma3.modeling_gemma3 import Gemma3MultiModalProjector
from transformers.models.gemma4.modeling_gemma4 import Gemma4MultimodalEmbedder
from transformers.models.idefics3.modeling_idefics3 import Idefics3Connector
from transformers.models.lfm2_vl.modeling_lfm2_vl import Lfm2VlMultiModalProjector
from transformers.models.lfm3_vl.modeling_lfm3_vl import Lfm3VlMultiModalProjector
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5VisionModel
from vision import tiny_projectors
from vision.encoding import IMAGES, LAYOUT_ROWS, RECORDED, SIZES
from vision.tiny_projectors import LAYERS, MEAN, PATCH, STD, TEXT_WIDTH

COLOURS = {"image_mean": MEAN, "image_std": STD}
TEXT = {"hidden_size": TEXT_WIDTH, "num_attention_heads": 2, "num_key_value_heads": 2}
# Parts of transformers' names, and what the file has for them.
SIGLIP = {
    r"(vision_model\.)?encoder\.layers": "v.blk",
    r"(vision_model\.)?embeddings\.(patch|position)_embedding": r"v.\2_embd",
    r"(vision_model\.)?post_layernorm": "v.post_ln",
    r"layer_norm(\d)": r"ln\1",
    r"self_attn\.(\w+)_proj": r"attn_\1",
    r"mlp\.(linear_)?fc1": "ffn_up",
    r"mlp\.(linear_)?fc2": "ffn_down",
}


def tensors_of(p):
    return {name: torch.tensor(data.astype(np.float32)) for name, (data, _) in p.tensors.items()}


def filled(module, tensors, names):
    """Takes from `tensors` all that the module has."""

    def renamed(name):
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        return name

    module.load_state_dict({name: tensors.pop(renamed(name)) for name in module.state_dict()})
    return module.eval()


def shape_of(p):
    sizes = {"hidden_size": p.width, "intermediate_size": p.hidden, "patch_size": PATCH}
    return sizes | {"num_hidden_layers": LAYERS, "num_attention_heads": p.heads}


def channels_last(filters):
    return filters.permute(0, 2, 3, 1).flatten(1)


def idefics3(p, tensors):
    config = hf.Idefics3Config(
        vision_config=shape_of(p) | {"image_size": 32},
        text_config=TEXT | {"model_type": "llama"},
        scale_factor=2,
    )
    tower = filled(hf.Idefics3VisionTransformer(config.vision_config), tensors, SIGLIP)
    connector = filled(Idefics3Connector(config), tensors, {"modality_projection.proj": "mm.model.fc"})
    markers = SimpleNamespace(
        fake_image_token="<fake_token_around_image>",
        global_image_tag="<global-img>",
        image_token="#",
        image_seq_len=16,
    )

    def prepare(image, max_rows):
        longest = {16: 32, 0: 64}.get(max_rows, 128)
        processor = hf.Idefics3ImageProcessorPil(
            size={"longest_edge": longest}, max_image_size={"longest_edge": 32}, **COLOURS
        )
        x = processor([[image]], return_row_col_info=True, return_tensors="pt")
        text = hf.Idefics3Processor.replace_image_token(markers, x, 0)
        return text, lambda: connector(tower(x.pixel_values[0]).last_hidden_state).flatten(0, 1)

    return prepare


def gemma3(p, tensors):
    vision = shape_of(p) | {"image_size": 64, "vision_use_head": False}
    config = hf.Gemma3Config(vision_config=vision, text_config=TEXT, mm_tokens_per_image=16)
    tower = filled(hf.SiglipVisionModel(config.vision_config), tensors, SIGLIP)
    tensors["mm.soft_emb_norm.weight"] -= 1
    projector = filled(Gemma3MultiModalProjector(config), tensors, {"mm_": "mm.", "_weight": ".weight"})
    processor = hf.Gemma3ImageProcessorPil(size={"height": 64, "width": 64}, **COLOURS)

    def prepare(image, _):
        x = processor(image, return_tensors="pt")
        return f"<start_of_image>{'#' * 16}<end_of_image>", lambda: projector(
            tower(x.pixel_values).last_hidden_state
        )[0]

    return prepare


def gemma4v(p, tensors):
    clamps = "v.std_bias" not in tensors
    config = hf.Gemma4VisionConfig(
        **shape_of(p),
        num_key_value_heads=p.heads,
        head_dim=p.width // p.heads,
        position_embedding_size=900,
        use_clipped_linears=clamps,
        standardize=not clamps,
    )
    tensors["v.patch_embd.weight"] = channels_last(tensors["v.patch_embd.weight"])
    names = {
        r"\.linear": "",
        "o_proj": "out_proj",
        r"self_attn\.(\w)_norm": r"attn_\1_norm",
        r"mlp\.(\w+)_proj": r"ffn_\1",
        "input_layernorm": "ln1",
        "post_attention_layernorm": "attn_post_norm",
        "pre_feedforward_layernorm": "ln2",
        "post_feedforward_layernorm": "ffn_post_norm",
        "patch_embedder.input_proj": "v.patch_embd",
        "patch_embedder.position_embedding_table": "v.position_embd.weight",
        "^std_": "v.std_",
    }
    tower = filled(hf.Gemma4VisionModel(config), tensors, names | SIGLIP)
    embedder = filled(
        Gemma4MultimodalEmbedder(config, SimpleNamespace(**TEXT)), tensors, {"embedding_": "mm.input_"}
    )

    def prepare(image, max_rows):
        x = hf.Gemma4ImageProcessorPil(patch_size=PATCH, max_soft_tokens=max_rows or 280)(
            image, return_tensors="pt"
        )
        text = f"<|image>{'#' * int(x.num_soft_tokens_per_image[0])}<image|>"
        return text, lambda: embedder(tower(x.pixel_values, x.image_position_ids).last_hidden_state)

    return prepare


def qwen3vl_merger(p, tensors):
    config = hf.Qwen3_5VisionConfig(
        depth=LAYERS,
        hidden_size=p.width,
        intermediate_size=p.hidden,
        num_heads=p.heads,
        patch_size=PATCH,
        out_hidden_size=TEXT_WIDTH,
        num_position_embeddings=144,
    )
    frames = [tensors.pop("v.patch_embd.weight"), tensors.pop("v.patch_embd.weight.1")]
    tensors["v.patch_embd.weight"] = torch.stack(frames, 2)
    names = {
        "blocks": "v.blk",
        "patch_embed.proj": "v.patch_embd",
        "pos_embed": "v.position_embd",
        r"norm(\d)": r"ln\1",
        "attn.qkv": "attn_qkv",
        "attn.proj": "attn_out",
        "merger.norm": "v.post_ln",
        "merger.linear_fc1": "mm.0",
        "merger.linear_fc2": "mm.2",
    }
    tower = filled(Qwen3_5VisionModel(config), tensors, names | SIGLIP)

    def prepare(image, max_rows):
        area = (2 * PATCH) ** 2
        size = {"shortest_edge": 64 * area, "longest_edge": (max_rows or 256) * area}
        x = hf.Qwen2VLImageProcessorPil(size=size, patch_size=PATCH, **COLOURS)(image, return_tensors="pt")
        text = f"<|vision_start|>{'#' * (int(x.image_grid_thw.prod()) // 4)}<|vision_end|>"
        return text, lambda: tower(x.pixel_values, x.image_grid_thw).pooler_output

    return prepare


def lfm2(p, tensors):
    vision = shape_of(p) | {
        "model_type": "siglip2_vision_model",
        "num_patches": 256,
        "vision_use_head": False,
    }
    config = hf.Lfm2VlConfig(
        vision_config=vision,
        text_config=TEXT | {"model_type": "lfm2", "hidden_size": 2 * TEXT_WIDTH},
        projector_hidden_size=96,
    )
    tensors["v.patch_embd.weight"] = channels_last(tensors["v.patch_embd.weight"])
    tower = filled(hf.Siglip2VisionModel(config.vision_config), tensors, SIGLIP)
    projector = filled(
        Lfm2VlMultiModalProjector(config), tensors, {"layer_norm": "mm.input_norm", "linear_": "mm."}
    )
    markers = SimpleNamespace(
        image_start_token="<|image_start|>",
        image_end_token="<|image_end|>",
        image_thumbnail_token="<|img_thumbnail|>",
        image_token="#",
    )

    def prepare(image, max_rows):
        tiles = {0: 1, 768: 2}.get(max_rows, 10)
        processor = hf.Lfm2VlImageProcessor(
            encoder_patch_size=PATCH,
            tile_size=128,
            min_tiles=min(2, tiles),
            max_tiles=tiles,
            return_row_col_info=True,
            **COLOURS,
        )
        x = processor([[image]], return_tensors="pt")
        last = int(x.spatial_shapes[-1].prod()) // 4
        text = hf.Lfm2VlProcessor._build_image_tokens(
            markers, int(x.image_rows[0]), int(x.image_cols[0]), 256, last, True, True
        )

        def rows():
            hidden = tower(x.pixel_values, x.pixel_attention_mask, x.spatial_shapes).last_hidden_state
            grids = [
                h[: a * b].reshape(1, a, b, -1) for h, (a, b) in zip(hidden, x.spatial_shapes, strict=True)
            ]
            return torch.cat([projector(grid).flatten(0, 2) for grid in grids])

        return text, rows

    return prepare


def lfm3vl(p, tensors):
    vision = shape_of(p) | {
        "num_key_value_heads": 2,
        "layer_types": ["conv", "full_attention"],
        "norm_eps": 1e-6,
    }
    config = hf.Lfm3VlConfig(vision_config=vision, text_config=TEXT, projector_hidden_size=96)
    frames = [tensors.pop("v.patch_embd.weight"), tensors.pop("v.patch_embd.weight.1")]
    tensors["v.patch_embd.weight"] = torch.stack(frames, 2).flatten(1)
    names = {
        "^layers": "v.blk",
        "patch_embed": "v.patch_embd",
        "embedding_norm": "v.embedding_norm",
        "operator_norm": "ln1",
        "ffn_norm": "ln2",
        "conv.spatial_conv": "conv2d_spatial",
        r"conv\.": "conv2d_",
        r"self_attn\.(\w)_norm": r"attn_\1_norm",
        **{f"feed_forward.w{i}": f"ffn_{part}" for i, part in enumerate(["gate", "down", "up"], 1)},
    }
    tower = filled(hf.Lfm3VlVisionModel(config.vision_config), tensors, names | SIGLIP)
    names = {"layer_norm": "mm.input_norm", "linear_1": "mm.0", "linear_2": "mm.2"}
    projector = filled(Lfm3VlMultiModalProjector(config), tensors, names)
    size = {"shortest_edge": 30 * 64, "longest_edge": 200 * 64}
    processor = hf.Qwen2VLImageProcessorPil(size=size, patch_size=PATCH, resample=2, **COLOURS)

    def prepare(image, _):
        x = processor(image, return_tensors="pt")
        text = f"<|vision_start|>{'#' * (int(x.image_grid_thw.prod()) // 4)}<|vision_end|>"
        return text, lambda: projector(tower(x.pixel_values, x.image_grid_thw).last_hidden_state)

    return prepare


def main():
    recorded = {}
    for name, cases in IMAGES.items():
        p = tiny_projectors.build(name)
        tensors = {
            key: value[0] if key.endswith(("_min", "_max")) else value for key, value in tensors_of(p).items()
        }
        prepare = globals()[name.split("-")[0]](p, tensors)
        assert not tensors, list(tensors)
        for width, height, max_rows in cases:
            text, rows = prepare(picture(width, height), max_rows)
            recorded[f"{name} {width} text"] = text.encode()
            recorded[f"{name} {width}"] = sketch(rows().numpy()).astype(np.float16)
        if name in LAYOUT_ROWS:
            texts = [prepare(picture(*size), LAYOUT_ROWS[name])[0] for size in SIZES]
            recorded[f"{name} layouts"] = json.dumps(texts).encode()
    np.savez_compressed(RECORDED, **recorded)


if __name__ == "__main__":
    with torch.no_grad():
        main()
