"""Records in recorded.npz what transformers makes of conversation.py, so that the tests do not need it.

pip install torch torchvision transformers==5.17.0
PYTHONPATH=tests:tools python tests/images/record.py
"""

import re
from types import SimpleNamespace

import numpy as np
import torch
import transformers as hf
from images.conversation import MODELS, PICTURES, RECORDED, REPLY, TEXTS, text_model
from models.tiny_models import HEAD, HEADS, HIDDEN, KV_HEADS, VOCABULARY, WIDTH
from vision import record as towers
from vision import tiny_projectors

IMAGE_TOKEN = VOCABULARY - 4
# The image's rows come from vision/record.py, so this tower never runs.
IDLE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
NAMES = {
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
    "per_layer_projection": "proj",
    "per_layer_input_gate": "inp_gate",
    "post_per_layer_input_norm": "post_norm",
    "layer_scalar": "layer_output_scale.weight",
    "embed_tokens": "token_embd",
    "^norm": "output_norm",
    "^layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "self_attn.o_proj": "attn_output",
    r"self_attn\.(\w)_proj": r"attn_\1",
    r"self_attn\.(\w)_norm": r"attn_\1_norm",
    r"mlp\.(\w+)_proj": r"ffn_\1",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.out_proj": "ssm_out",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    r"linear_attn\.": "ssm_",
}
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD,
    "rms_norm_eps": 1e-3,
}


def take_one_from_norms(tensors):
    for name in tensors:
        if name.endswith("_norm.weight") and "ssm" not in name:
            tensors[name] -= 1


def gemma3(keys, tensors):
    take_one_from_norms(tensors)
    ropes = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    }
    text = SHAPE | {"num_hidden_layers": 7, "query_pre_attn_scalar": HEAD, "rope_parameters": ropes}
    text["sliding_window"] = keys["attention.sliding_window"]
    config = hf.Gemma3Config(text_config=text, vision_config=IDLE, image_token_index=IMAGE_TOKEN)
    return hf.Gemma3ForConditionalGeneration(config)


def gemma4(keys, tensors):
    del tensors["rope_freqs.weight"]
    per_layer = keys["embedding_length_per_layer_input"]
    ropes = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 500.0},
    }
    text = SHAPE | {
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "per_layer_config": {layer: {"head_dim": 2 * HEAD, "num_key_value_heads": 1} for layer in (1, 3, 5)},
        "sliding_window": keys["attention.sliding_window"],
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": per_layer,
        "use_bidirectional_attention": None if per_layer else "vision",
        "final_logit_softcapping": 6.0,
        "rope_parameters": ropes,
    }
    return hf.Gemma4ForConditionalGeneration(hf.Gemma4Config(text_config=text, image_token_id=IMAGE_TOKEN))


def qwen35(keys, tensors):
    """The file has the value heads in another order: each key head's first, and then each one's second."""
    take_one_from_norms(tensors)
    heads = torch.arange(4).reshape(2, 2).T.flatten()
    values = (heads[:, None] * 32 + torch.arange(32)).flatten()
    channels = torch.cat([torch.arange(128), 128 + values])
    orders = {"attn_qkv": channels, "ssm_conv1d": channels, "attn_gate": values}
    orders |= dict.fromkeys(["ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"], heads)
    for name, data in list(tensors.items()):
        kind = name.split(".")[2] if name.startswith("blk") else ""
        data = data[orders[kind]] if kind in orders else data[:, values] if kind == "ssm_out" else data
        tensors[name] = (-data).log() if kind == "ssm_a" else data[:, None] if kind == "ssm_conv1d" else data
        if name.startswith("blk.4"):
            del tensors[name]
    rope = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
    text = SHAPE | {
        "num_hidden_layers": 4,
        "layer_types": ["full_attention" if i == 2 else "linear_attention" for i in range(4)],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "rope_parameters": rope | {"mrope_section": keys["rope.dimension_sections"][:3]},
    }
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}
    config = hf.Qwen3_5Config(text_config=text, vision_config=vision, image_token_id=IMAGE_TOKEN)
    return hf.Qwen3_5ForConditionalGeneration(config)


def image_rows(name):
    """Each picture's text, with # for a row, and its rows."""
    projector = tiny_projectors.build(name)
    tensors = {
        key: value[0] if key.endswith(("_min", "_max")) else value
        for key, value in towers.tensors_of(projector).items()
    }
    prepare = getattr(towers, name.split("-")[0])(projector, tensors)
    return [(text, rows()) for text, rows in (prepare(picture, MODELS[name]) for picture in PICTURES)]


def qwen_grids():
    area = (2 * tiny_projectors.PATCH) ** 2
    size = {"shortest_edge": 64 * area, "longest_edge": MODELS["qwen3vl_merger"] * area}
    processor = hf.Qwen2VLImageProcessorPil(size=size, patch_size=tiny_projectors.PATCH)
    return processor(PICTURES, return_tensors="pt").image_grid_thw


def log_probabilities(name):
    tiny = text_model(name)
    tensors = towers.tensors_of(tiny)
    keys = {key.removeprefix(f"{tiny.arch}."): value for key, value in tiny.keys.items()}
    peer = globals()[tiny.arch](keys, tensors).eval()
    peer.lm_head.weight.data = tensors["token_embd.weight"]
    towers.filled(peer.model.language_model, tensors, NAMES)
    assert not tensors, list(tensors)

    (first, second), rows = zip(*image_rows(name), strict=True)
    words = re.findall("<.*?>|.", TEXTS[0] + first + TEXTS[1] + second + TEXTS[2] + REPLY[:-1])
    ids = torch.tensor([[IMAGE_TOKEN if w == "#" else keys["tokenizer.ggml.tokens"].index(w) for w in words]])
    features = torch.stack(rows) if tiny.arch == "gemma3" else rows
    peer.model.get_image_features = lambda *_, **__: SimpleNamespace(pooler_output=features)
    inputs = {"token_type_ids" if tiny.arch == "gemma3" else "mm_token_type_ids": (ids == IMAGE_TOKEN).int()}
    if tiny.arch == "qwen35":
        inputs["image_grid_thw"] = qwen_grids()
    logits = peer(input_ids=ids, pixel_values=torch.zeros(1), use_cache=False, **inputs).logits
    return logits[0, -len(REPLY) :].log_softmax(-1).numpy()


if __name__ == "__main__":
    with torch.no_grad():
        np.savez_compressed(RECORDED, **{name: log_probabilities(name) for name in MODELS})
