"""Tiny draft models and prediction heads, beside the tiny models that they serve."""

import numpy as np
from models import tiny_models
from models.tiny_models import HEAD, HIDDEN, KV_HEADS, VOCABULARY, WIDTH, WINDOW, Model

# head_logits.c guesses three tokens after each of these lengths of PROMPT_TOKENS.
LENGTHS = [2, 130, 133, 134, 195]
GUESSES = 3


def qwen35_with_head():
    m = tiny_models.build("qwen35")
    m.norm("blk.4.nextn.shared_head_norm")
    return m


def split_off_head(m):
    """Leaves `m` without its head, and returns that."""
    head = Model(m.arch, m.layers, {})
    head.keys = dict(m.keys)
    head.tensors = {name: m.tensors.pop(name) for name in list(m.tensors) if name.startswith("blk.4.")}
    return head


def assistant(width=48):
    """For the tiny gemma4."""
    slides = [True, True, False]
    keys = {
        "nextn_predict_layers": len(slides),
        "embedding_length_out": WIDTH,
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": len(slides),
        "attention.head_count_kv": [KV_HEADS if s else 1 for s in slides],
        "embedding_length_per_layer_input": 0,
        "rope.freq_base_swa": 100.0,
        **dict.fromkeys(["attention.key_length", "attention.value_length", "rope.dimension_count"], 2 * HEAD),
        **dict.fromkeys(
            ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"], HEAD
        ),
    }
    m = Model("gemma4-assistant", len(slides), keys, width=width, tied=True)
    m.floats("rope_freqs.weight", [1] * 8 + [1e30] * (HEAD - 8))
    m.matrix("nextn.pre_projection", 2 * WIDTH, width)
    m.matrix("nextn.post_projection", width, WIDTH)
    for i, sliding in enumerate(slides):
        m.attention(i, "q", HEAD if sliding else 2 * HEAD, qk_norm=0.4)
        m.feed_forward(i)
        m.floats(f"blk.{i}.layer_output_scale.weight", [0.9 - 0.05 * i])
        m.norm(f"blk.{i}.post_attention_norm")
        m.norm(f"blk.{i}.post_ffw_norm")
    return m


def counting(m, embedding=None, stride=1):
    """Makes a model go through its vocabulary in order: fresh text, which another can foresee."""
    embedding = m.tensors["token_embd.weight"][0] if embedding is None else embedding
    outputs = ["attn_output", "ffn_down", "ssm_out", "shortconv.out_proj"]
    if m.arch.startswith("gemma4"):
        m.keys.pop("gemma4.final_logit_softcapping", None)
        outputs = ["post_attention_norm", "post_ffw_norm", "post_norm"]
    for name, (data, _) in m.tensors.items():
        if name.split(".", 2)[-1].removesuffix(".weight") in outputs:
            m.floats(name, data * 0.02)
        elif name.endswith(("eh_proj.weight", "pre_projection.weight")):
            m.floats(name, np.eye(WIDTH, 2 * WIDTH))
    output = "token_embd" if m.arch == "gemma4-assistant" else "output"
    m.floats(
        f"{output}.weight",
        embedding[(np.arange(VOCABULARY) - stride) % 256] * (np.arange(VOCABULARY) < 256)[:, None],
    )
    return m


def heavy(m, layers):
    """The same results from far more weights, in the first `layers`."""
    wide = 16 * HIDDEN
    widths = np.broadcast_to(m.keys[f"{m.arch}.feed_forward_length"], m.layers)
    m.set({"feed_forward_length": [wide if i < layers else int(own) for i, own in enumerate(widths)]})
    for i in range(layers):
        for part, axis in [("gate", 0), ("up", 0), ("down", 1)]:
            name = f"blk.{i}.ffn_{part}.weight"
            padding = [(0, wide - widths[i] if axis == each else 0) for each in range(2)]
            m.floats(name, np.pad(m.tensors[name][0], padding))
    return m
