"""The forward pass of a Hugging Face checkpoint that wyrm converts, in NumPy, from the files as they are
published. It shares no convention with GGUF, so it can judge a conversion."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def read_safetensors(path: Path) -> dict[str, Array]:
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        raw = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(raw, np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(raw, {"F16": np.float16, "F32": np.float32}[entry["dtype"]]).astype(
                np.float32
            )
        tensors[name] = values.reshape(entry["shape"])
    return tensors


def rope_frequencies(config: dict[str, Any], head_len: int) -> tuple[Array, float]:
    """Each pair's radians for one position, and the magnitude of the rotation."""
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base = scaling.get("rope_theta", config.get("rope_theta", 10000))
    plain = base ** (-np.arange(0, head_len, 2) / head_len)
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    if kind == "default":
        return plain, 1
    factor = scaling["factor"]
    if kind == "linear":
        return plain / factor, 1
    trained = scaling["original_max_position_embeddings"]
    if kind == "llama3":
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        kept = np.clip((trained * plain / (2 * np.pi) - low) / (high - low), 0, 1)
        return plain * (kept + (1 - kept) / factor), 1
    first, last = (head_len * np.log(trained / (2 * np.pi * turns)) / (2 * np.log(base)) for turns in (32, 1))
    first, last = max(np.floor(first), 0), min(np.ceil(last), head_len - 1)
    kept = 1 - np.clip((np.arange(head_len // 2) - first) / (last - first), 0, 1)
    return plain * (kept + (1 - kept) / factor), 1 + 0.1 * np.log(factor)


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def mean_kl(expected: Array, got: Array) -> float:
    p, q = log_softmax(expected.astype(np.float64)), log_softmax(got.astype(np.float64))
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def logits(config: dict[str, Any], weights: dict[str, Array], tokens: list[int]) -> Array:
    n, n_heads = len(tokens), config["num_attention_heads"]
    head_len = config.get("head_dim") or config["hidden_size"] // n_heads
    frequencies, magnitude = rope_frequencies(config, head_len)
    angles = np.arange(n)[:, None] * np.tile(frequencies, 2)
    future = np.triu(np.full((n, n), -np.inf), 1)

    def norm(x: Array, name: str) -> Array:
        scale = np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return np.asarray(x / scale * weights[f"{name}.weight"])

    def linear(x: Array, name: str) -> Array:
        return np.asarray(x.astype(np.float32) @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0))

    def heads(x: Array, attention: str, which: str, rotates: bool) -> Array:
        h = linear(x, f"{attention}.{which}_proj").reshape(n, -1, head_len).swapaxes(0, 1)
        if f"{attention}.{which}_norm.weight" in weights:
            h = norm(h, f"{attention}.{which}_norm")
        if which != "v" and rotates:
            low, high = np.split(h, 2, -1)
            h = magnitude * (h * np.cos(angles) + np.concatenate([-high, low], -1) * np.sin(angles))
        return h.repeat(n_heads // len(h), 0)

    def gated(gate: Array, up: Array) -> Array:
        return np.asarray(gate * (1 + np.tanh(gate / 2)) / 2 * up)

    def glu(h: Array, mlp: str) -> Array:
        return linear(gated(linear(h, f"{mlp}.gate_proj"), linear(h, f"{mlp}.up_proj")), f"{mlp}.down_proj")

    def experts(h: Array, moe: str) -> Array:
        scores = linear(h, f"{moe}.router.layer")
        least = np.sort(scores)[:, -config["num_experts_per_tok"], None]
        shares = np.exp(log_softmax(np.where(scores >= least, scores, -np.inf)))
        gate, up = np.split(h @ weights[f"{moe}.input_linear.weight"].swapaxes(1, 2), 2, -1)
        results = gated(gate, up) @ weights[f"{moe}.output_linear.weight"].swapaxes(1, 2)
        return np.asarray(np.einsum("te,etw->tw", shares, results))

    is_granite = config["model_type"].startswith("granite")
    scale = config.get("attention_multiplier", 1) if is_granite else head_len**-0.5
    residual = config.get("residual_multiplier", 1)
    x = weights["model.embed_tokens.weight"][tokens] * config.get("embedding_multiplier", 1)
    for i in range(config["num_hidden_layers"]):
        layer, rotates = f"model.layers.{i}", config["model_type"] != "smollm3" or i % 4 != 3
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(h, f"{layer}.self_attn", which, rotates) for which in "qkv")
        mixed = np.exp(log_softmax(q @ k.swapaxes(1, 2) * scale + future)) @ v
        x = x + residual * linear(mixed.swapaxes(0, 1).reshape(n, -1), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        is_dense = config["model_type"] != "granitemoe"
        x = x + residual * (glu(h, f"{layer}.mlp") if is_dense else experts(h, f"{layer}.block_sparse_moe"))
    head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return np.asarray(linear(norm(x, "model.norm"), head) / config.get("logits_scaling", 1))
