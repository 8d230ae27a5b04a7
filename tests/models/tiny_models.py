"""Tiny GGUF files of every architecture, with seeded random weights and every optional feature switched on.

path = build("gemma4").write(folder / "gemma4.gguf")
"""

from pathlib import Path

import numpy as np
import shaped_model

import gguf
from gguf import GGMLQuantizationType as Type

WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, VOCABULARY = 64, 96, 4, 2, 32, 389
WINDOW = 24
# No two of these characters merge, so each is one token: its code less 33.
PROMPT = "".join(np.random.RandomState(0).choice(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"), 200))
PROMPT_TOKENS = [ord(c) - 33 for c in PROMPT]

# Where a block's half-precision scales lie, and their sizes for weights of unit variance.
SCALES = {
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q4_1: {0: 1 / 4.6, 2: -7.5 / 4.6},
    Type.Q5_0: {0: 1 / 9.2},
    Type.Q5_1: {0: 1 / 9.2, 2: -15.5 / 9.2},
    Type.Q8_0: {0: 1 / 74},
    Type.Q2_K: {80: 1 / 14, 82: 1.5 / 14},
    Type.Q3_K: {108: 1 / 43},
    Type.Q4_K: {0: 1 / 258, 2: 7.5 / 258},
    Type.Q5_K: {0: 1 / 527, 2: 15.5 / 527},
    Type.Q6_K: {208: 1 / 1366},
    Type.IQ4_NL: {0: 1 / 68},
    Type.IQ4_XS: {0: 1 / 1250},
    Type.MXFP4: {},
}
TYPES = [Type.F32, Type.F16, Type.BF16, *SCALES]


def random_weights(rng, kind, shape, size):
    """Data of numpy shape `shape` for the gguf writer, whose weights are about `size`."""
    if kind not in SCALES:
        return gguf.quants.quantize(rng.normal(0, size, shape).astype(np.float32), kind)
    length, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(shape)) // length
    blocks = rng.randint(0, 256, (count, block_bytes), dtype=np.uint8)
    gain = size * rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count)
    for offset, unit in SCALES[kind].items():
        blocks[:, offset : offset + 2] = (gain * unit).astype("<f2").view(np.uint8).reshape(count, 2)
    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + np.round(np.log2(abs(gain) / 5.9))
    if kind == Type.Q8_0:
        blocks[:, 2:][blocks[:, 2:] == 128] = 129  # no quantiser writes -128
    return blocks.reshape(*shape[:-1], -1)


class Model:
    """Keys and tensors, which a test may change before it writes them."""

    def __init__(self, arch, layers, keys, width=WIDTH, types=(Type.F32,), tied=False):
        self.arch, self.layers, self.width, self.types = arch, layers, width, types
        self.rng = np.random.RandomState(len(arch) * 100 + layers)  # its streams are frozen for ever
        self.tensors = {}
        self.keys = {"general.name": "tiny", **shaped_model.vocabulary(VOCABULARY)}
        self.set(
            {
                "block_count": layers,
                "context_length": 32768,
                "embedding_length": width,
                "feed_forward_length": HIDDEN,
                "attention.head_count": HEADS,
                "attention.head_count_kv": KV_HEADS,
                "attention.key_length": HEAD,
                "attention.value_length": HEAD,
                "attention.layer_norm_rms_epsilon": 1e-3,
                "rope.freq_base": 500.0,
                **keys,
            }
        )
        self.matrix("token_embd", width, VOCABULARY, gain=2)
        self.norm("token_embd_norm" if arch.startswith("lfm2") else "output_norm")
        if not tied:
            self.matrix("output", width, VOCABULARY, gain=2)

    def set(self, keys):
        self.keys.update({f"{self.arch}.{key}": value for key, value in keys.items()})

    def floats(self, name, values):
        self.tensors[name] = (np.asarray(values, np.float32), Type.F32)

    def norm(self, name, size=None, mean=1.0):
        self.floats(f"{name}.weight", mean * self.rng.normal(1, 0.2, size or self.width))

    def matrix(self, name, cols, rows, count=None, bias=False, gain=1.0):
        """Takes the next of the model's types in turn."""
        kind = self.types[sum(data.ndim > 1 for data, _ in self.tensors.values()) % len(self.types)]
        shape = (count, rows, cols) if count else (rows, cols)
        self.tensors[f"{name}.weight"] = (random_weights(self.rng, kind, shape, gain / cols**0.5), kind)
        if bias:
            self.floats(f"{name}.bias", self.rng.normal(0, 0.3, rows))

    def attention(
        self, i, parts="qkv", head=HEAD, heads=HEADS, kv_heads=KV_HEADS, bias=False, qk_norm=0.0, gated=False
    ):
        rows = {"q": heads * head * (1 + gated), "k": kv_heads * head, "v": kv_heads * head}
        self.norm(f"blk.{i}.attn_norm")
        if parts == "fused":
            self.matrix(f"blk.{i}.attn_qkv", self.width, sum(rows.values()))
        for part in "" if parts == "fused" else parts:
            self.matrix(f"blk.{i}.attn_{part}", self.width, rows[part], bias=bias)
            if qk_norm and part != "v":
                self.norm(f"blk.{i}.attn_{part}_norm", head, qk_norm)
        self.matrix(f"blk.{i}.attn_output", heads * head, self.width, bias=bias and self.arch != "qwen2")

    def short_conv(self, i):
        self.norm(f"blk.{i}.attn_norm")
        self.matrix(f"blk.{i}.shortconv.in_proj", self.width, 3 * self.width)
        self.matrix(f"blk.{i}.shortconv.out_proj", self.width, self.width)
        taps = self.keys[f"{self.arch}.shortconv.l_cache"]
        self.floats(f"blk.{i}.shortconv.conv.weight", self.rng.normal(0, 0.5, (self.width, taps)))

    def feed_forward(self, i, hidden=HIDDEN, norm="ffn_norm", bias=False, fused=False):
        self.norm(f"blk.{i}.{norm}")
        if not fused:
            self.matrix(f"blk.{i}.ffn_gate", self.width, hidden, bias=bias)
        self.matrix(f"blk.{i}.ffn_up", self.width, hidden * (1 + fused), bias=bias)
        self.matrix(f"blk.{i}.ffn_down", hidden, self.width, bias=bias)

    def experts(self, i, hidden, norm="ffn_norm", fused=False):
        count = self.keys[f"{self.arch}.expert_count"]
        self.norm(f"blk.{i}.{norm}")
        self.matrix(f"blk.{i}.ffn_gate_inp", self.width, count, gain=3)
        for part in ["gate_up"] if fused else ["gate", "up"]:
            self.matrix(f"blk.{i}.ffn_{part}_exps", self.width, hidden * (1 + fused), count)
        self.matrix(f"blk.{i}.ffn_down_exps", hidden, self.width, count)

    def shared_expert(self, i, hidden):
        self.matrix(f"blk.{i}.ffn_gate_shexp", self.width, hidden)
        self.matrix(f"blk.{i}.ffn_up_shexp", self.width, hidden)
        self.matrix(f"blk.{i}.ffn_down_shexp", hidden, self.width)

    def plain_layers(self, bias=False, qk_norm=0.0):
        for i in range(self.layers):
            self.attention(i, bias=bias, qk_norm=qk_norm)
            self.feed_forward(
                i, self.keys[f"{self.arch}.feed_forward_length"], bias=bias and self.arch != "qwen2"
            )
        return self

    def dequantised(self):
        for name, (data, kind) in self.tensors.items():
            self.floats(name, gguf.quants.dequantize(data, kind))
        return self

    def write(self, path: Path, tensors_per_file: int = 0) -> Path:
        """Returns the path to open, which for a split model is that of its first part."""
        writer = gguf.GGUFWriter(path, self.arch, split_max_tensors=tensors_per_file)
        for key, value in self.keys.items():
            if isinstance(value, list | np.ndarray):
                writer.add_array(key, np.asarray(value).tolist())
            else:
                kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key, value, kind)
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(path)[0]


EXPERTS = {"expert_count": 6, "expert_used_count": 3, "expert_feed_forward_length": 32}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 256}


def llama():
    m = Model(
        "llama",
        2,
        {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0, "rope.scaling.attn_factor": 1.1},
    )
    m.floats("rope_freqs.weight", np.linspace(1, 8, HEAD // 2))
    return m.plain_layers(bias=True)


def llama_yarn():
    return Model("llama", 2, {**YARN, "feed_forward_length": 77}, width=72, tied=True).plain_layers()


def llama_experts():
    m = Model("llama", 2, {"expert_count": 4, "expert_used_count": 2})
    for i in range(m.layers):
        m.attention(i)
        m.experts(i, HIDDEN)
    return m


def llama_types():
    """Each of the sixteen types, as some matrix."""
    m = Model(
        "llama", 2, {"feed_forward_length": 512, "attention.head_count": 8}, width=256, types=TYPES[::-1]
    )
    for i in range(m.layers):
        m.attention(i, heads=8)
        m.feed_forward(i, 512)
    return m


def llama_narrow():
    """A width that 256 does not divide, with the types that quantisers fall back on."""
    types = (Type.Q5_0, Type.Q8_0, Type.Q5_1, Type.IQ4_NL, Type.Q4_0)
    return Model("llama", 2, {"feed_forward_length": 896}, width=576, types=types, tied=True).plain_layers()


def smollm3():
    return Model("smollm3", 4, {}, tied=True).plain_layers()


def mistral3():
    keys = {
        **YARN,
        "rope.scaling.original_context_length": 48,
        "rope.scaling.yarn_log_multiplier": 0.7,
        "rope.scaling.yarn_beta_fast": 4.0,
        "rope.scaling.yarn_beta_slow": 0.5,
        "attention.temperature_scale": 0.3,
    }
    return Model("mistral3", 2, keys).plain_layers()


def qwen2():
    return Model("qwen2", 2, YARN, width=HEADS * HEAD, tied=True).plain_layers(bias=True)


def qwen3():
    return Model("qwen3", 2, {}).plain_layers(qk_norm=1.0)


def qwen3moe():
    m = Model("qwen3moe", 2, {"expert_count": 7, "expert_used_count": 3, "expert_feed_forward_length": 40})
    for i in range(m.layers):
        m.attention(i, qk_norm=1.0)
        m.experts(i, 40)
    return m


def phi3(original_context=100):
    keys = {
        "rope.dimension_count": 24,
        "rope.scaling.original_context_length": original_context,
        "rope.scaling.attn_factor": 1.19,
        "attention.sliding_window": WINDOW,
    }
    m = Model("phi3", 2, keys, width=HEADS * HEAD)
    m.floats("rope_factors_long.weight", np.linspace(1, 30, 12))
    m.floats("rope_factors_short.weight", np.linspace(1, 2, 12))
    for i in range(m.layers):
        m.attention(i, "fused")
        m.feed_forward(i, fused=True)
    return m


def gemma3(layers=7):
    keys = {
        "attention.sliding_window": WINDOW,
        "rope.freq_base_swa": 100.0,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
        "final_logit_softcapping": 6.0,
    }
    m = Model("gemma3", layers, keys, tied=True).plain_layers(qk_norm=1.0)
    for i in range(layers):
        m.norm(f"blk.{i}.post_attention_norm")
        m.norm(f"blk.{i}.post_ffw_norm")
    return m


def gemma4(experts=False):
    """As E2B, with shared caches and per-layer embeddings; or as 26B, with experts and values from keys."""
    slides = [True, False, True] if experts else [True, False, True, False, True, False]
    cached, per_layer = (3, 0) if experts else (4, 32)
    hidden = [HIDDEN if i < cached else 2 * HIDDEN for i in range(len(slides))]
    kv_heads = [KV_HEADS if s else 1 for s in slides]
    keys = {
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": len(slides) - cached,
        "attention.head_count_kv": kv_heads,
        "feed_forward_length": hidden,
        "embedding_length_per_layer_input": per_layer,
        "final_logit_softcapping": 6.0,
        "rope.freq_base_swa": 100.0,
        **dict.fromkeys(["attention.key_length", "attention.value_length", "rope.dimension_count"], 2 * HEAD),
        **dict.fromkeys(
            ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"], HEAD
        ),
        **({"expert_count": 5, "expert_used_count": 2, "expert_feed_forward_length": 40} if experts else {}),
    }
    m = Model("gemma4", len(slides), keys, tied=True)
    m.floats("rope_freqs.weight", [1] * 8 + [1e30] * (HEAD - 8))
    if per_layer:
        m.matrix("per_layer_token_embd", per_layer * m.layers, VOCABULARY, gain=2)
        m.matrix("per_layer_model_proj", m.width, per_layer * m.layers, gain=0.2)
        m.norm("per_layer_proj_norm", per_layer)
    for i, sliding in enumerate(slides):
        parts = "q" if i >= cached else "qk" if experts and not sliding else "qkv"
        m.attention(i, parts, HEAD if sliding else 2 * HEAD, kv_heads=kv_heads[i], qk_norm=0.4)
        m.feed_forward(i, hidden[i])
        m.floats(f"blk.{i}.layer_output_scale.weight", [0.9 - 0.05 * i])
        norms = ["post_attention_norm", "post_ffw_norm"]
        if experts:
            m.experts(i, 40, "pre_ffw_norm_2", fused=True)
            m.floats(f"blk.{i}.ffn_gate_inp.scale", m.rng.normal(5, 1, m.width))
            m.floats(f"blk.{i}.ffn_down_exps.scale", m.rng.uniform(0.5, 1.5, 5))
            norms += ["post_ffw_norm_1", "post_ffw_norm_2"]
        else:
            m.matrix(f"blk.{i}.inp_gate", m.width, per_layer)
            m.matrix(f"blk.{i}.proj", per_layer, m.width)
            norms += ["post_norm"]
        for norm in norms:
            m.norm(f"blk.{i}.{norm}")
    return m


def lfm2(window=0):
    kv_heads = [0, KV_HEADS, 0, 0]
    keys = {"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3}
    m = Model(
        "lfm2",
        4,
        keys | ({"attention.sliding_window": window} if window else {}),
        width=HEADS * HEAD,
        tied=True,
    )
    for i, has_attention in enumerate(kv_heads):
        if has_attention:
            m.attention(i, qk_norm=1.0)
        else:
            m.short_conv(i)
        m.feed_forward(i)
    return m


def qwen35(arch="qwen35", types=(Type.F32,)):
    """More value heads than key heads, and a trailing block that predicts further tokens."""
    key_heads, value_heads, size = 2, 4, 32
    keys = {
        "nextn_predict_layers": 1,
        "full_attention_interval": 3,
        "rope.dimension_count": 16,
        "rope.dimension_sections": [3, 3, 2, 0],
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": value_heads,
        "ssm.state_size": size,
        "ssm.inner_size": value_heads * size,
        "ssm.conv_kernel": 4,
    }
    m = Model(arch, 5, keys, types=types, tied=True)
    channels = (2 * key_heads + value_heads) * size
    for i in range(m.layers):
        if i in (2, 4):
            m.attention(i, qk_norm=1.0, gated=True)
        else:
            m.norm(f"blk.{i}.attn_norm")
            m.matrix(f"blk.{i}.attn_qkv", m.width, channels)
            m.matrix(f"blk.{i}.attn_gate", m.width, value_heads * size)
            m.matrix(f"blk.{i}.ssm_alpha", m.width, value_heads)
            m.matrix(f"blk.{i}.ssm_beta", m.width, value_heads)
            m.matrix(f"blk.{i}.ssm_out", value_heads * size, m.width)
            m.norm(f"blk.{i}.ssm_norm", size)
            m.floats(f"blk.{i}.ssm_conv1d.weight", m.rng.normal(0, 0.5, (channels, 4)))
            m.floats(f"blk.{i}.ssm_a", -m.rng.uniform(0.02, 0.5, value_heads))
            m.floats(f"blk.{i}.ssm_dt.bias", m.rng.normal(0, 0.5, value_heads))
        if arch == "qwen35":
            m.feed_forward(i, norm="post_attention_norm")
        else:
            m.set(EXPERTS | {"expert_shared_feed_forward_length": 64})
            m.experts(i, 32, "post_attention_norm", fused=i % 2 == 0)
            m.shared_expert(i, 64)
            m.floats(f"blk.{i}.ffn_gate_inp_shexp.weight", m.rng.normal(0, 0.2, m.width))
    m.matrix("blk.4.nextn.eh_proj", 2 * m.width, m.width)
    m.norm("blk.4.nextn.enorm")
    m.norm("blk.4.nextn.hnorm")
    return m


Q4_0 = (Type.Q4_0,)
GRANITE = {"embedding_scale": 3.0, "residual_scale": 0.22, "attention.scale": 0.1, "logit_scale": 6.0}


def granite():
    """With no RoPE, and an eps so large that it shows whether the residual scale has reached it."""
    keys = GRANITE | {"attention.layer_norm_rms_epsilon": 0.2, "rope.scaling.finetuned": False}
    return Model("granite", 2, keys, types=Q4_0, tied=True).plain_layers(bias=True)


def granitemoe():
    keys = {
        "expert_count": 5,
        "expert_used_count": 2,
        "expert_shared_feed_forward_length": 64,
    }
    m = Model("granitemoe", 2, GRANITE | keys, types=Q4_0)
    for i in range(m.layers):
        m.attention(i)
        m.experts(i, HIDDEN)
        m.shared_expert(i, 64)
    return m


def qwen35moe():
    return qwen35("qwen35moe", Q4_0)


def lfm2moe():
    keys = {
        "attention.head_count_kv": [0, KV_HEADS, 0],
        "shortconv.l_cache": 3,
        "leading_dense_block_count": 1,
        "expert_gating_func": 2,
    }
    m = Model("lfm2moe", 3, EXPERTS | keys, width=HEADS * HEAD, types=Q4_0, tied=True)
    m.short_conv(0)
    m.feed_forward(0)
    m.attention(1, qk_norm=1.0)
    m.short_conv(2)
    for i in (1, 2):
        m.experts(i, 32)
        m.floats(f"blk.{i}.exp_probs_b.bias", m.rng.normal(0, 0.2, 6))
    return m


def lfm3():
    keys = {
        "attention.head_count_kv": [0, KV_HEADS, KV_HEADS],
        "attention.sliding_window_pattern": [False, False, True],
        "attention.sliding_window": WINDOW,
        "shortconv.l_cache": 7,
        "rope.freq_base_swa": 100.0,
    }
    m = Model("lfm3", 3, keys, types=Q4_0, tied=True)
    m.floats("rope_freqs.weight", [1] * (HEAD // 4) + [1e30] * (HEAD // 4))
    m.short_conv(0)
    for i in range(m.layers):
        if i > 0:
            m.attention(i, qk_norm=1.0)
            m.matrix(f"blk.{i}.attn_gate", m.width, HEADS)
        m.feed_forward(i)
        m.norm(f"blk.{i}.post_attention_norm")
        m.norm(f"blk.{i}.post_ffw_norm")
    return m


def spark2_5():
    keys = {
        "attention.sliding_window_pattern": [True, False],
        "attention.sliding_window": WINDOW,
        "rope.dimension_count": HEAD // 4,
        "rope.dimension_count_swa": HEAD,
        "rope.freq_base_swa": 100.0,
    }
    m = Model("spark2_5", 2, keys, types=Q4_0)
    for i in range(m.layers):
        m.attention(i, "fused")
        m.matrix(f"blk.{i}.attn_gate", m.width, HEADS)
        m.feed_forward(i)
    return m


def cohere2():
    keys = {"attention.sliding_window": WINDOW, "attention.layer_norm_epsilon": 0.01, "logit_scale": 0.25}
    m = Model("cohere2", 4, keys, width=HEADS * HEAD, types=Q4_0, tied=True).plain_layers()
    del m.keys["cohere2.attention.layer_norm_rms_epsilon"]
    for i in range(m.layers):
        del m.tensors[f"blk.{i}.ffn_norm.weight"]
    return m


def bailingmoe3(layers=3, q_rank=32):
    rank, turned, key_size, value_size, size = 64, 32, 64, 32, 32
    keys = {
        "attention.head_count_kv": [0, 1, 0][:layers],
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.key_length": rank + turned,
        "attention.value_length": rank,
        "attention.key_length_mla": key_size,
        "attention.value_length_mla": value_size,
        "attention.kv_lora_rank": rank,
        "attention.q_lora_rank": q_rank,
        "rope.dimension_count": turned,
        "ssm.conv_kernel": 4,
        "kda.head_dim": size,
        "kda.gate_lower_bound": -2.0,
        "leading_dense_block_count": 1,
        "expert_count": 12,
        "expert_group_count": 4,
        "expert_group_used_count": 2,
        "expert_shared_count": 2,
        "expert_gating_func": 2,
        "expert_weights_scale": 1.5 if q_rank else 0.5,
        "expert_weights_norm": q_rank > 0,
    }
    m = Model("bailingmoe3", layers, EXPERTS | keys, types=Q4_0)
    inner = HEADS * size
    for i in range(0, layers, 2):
        m.attention(i, head=size, kv_heads=HEADS)
        for part in "qkv":
            m.floats(f"blk.{i}.ssm_conv1d_{part}.weight", m.rng.normal(0, 0.5, (inner, 1, 4)))
        for part, rows in [("f_a", inner), ("g_a", inner), ("beta", HEADS)]:
            m.matrix(f"blk.{i}.ssm_{part}", m.width, rows)
        m.floats(f"blk.{i}.ssm_a", m.rng.uniform(0.5, 2, (HEADS, 1)))
        m.floats(f"blk.{i}.ssm_dt.bias", m.rng.normal(-1, 1, inner))
        m.norm(f"blk.{i}.ssm_norm", size)
    m.attention(1, "", value_size)
    if q_rank:
        m.matrix("blk.1.attn_q_a", m.width, q_rank)
        m.norm("blk.1.attn_q_a_norm", q_rank)
    m.matrix("blk.1.attn_q_b" if q_rank else "blk.1.attn_q", q_rank or m.width, HEADS * key_size)
    m.matrix("blk.1.attn_kv_a_mqa", m.width, rank + turned)
    m.norm("blk.1.attn_kv_a_norm", rank)
    m.matrix("blk.1.attn_k_b", key_size - turned, rank, HEADS)
    m.matrix("blk.1.attn_v_b", rank, value_size, HEADS)
    m.matrix("blk.1.attn_gate", m.width, HEADS)
    m.feed_forward(0)
    for i in range(1, layers):
        m.experts(i, 32)
        m.shared_expert(i, 64)
        m.floats(f"blk.{i}.exp_probs_b.bias", m.rng.normal(0, 0.1, 12))
    return m


# BUILDERS has the same weights as floats.
IN_Q4_0 = {
    **{
        f.__name__: f for f in (granite, granitemoe, qwen35moe, lfm2moe, lfm3, spark2_5, cohere2, bailingmoe3)
    },
    "bailingmoe3-plain-q": lambda: bailingmoe3(layers=2, q_rank=0),
}
BUILDERS = {
    "llama": llama,
    "llama-yarn": llama_yarn,
    "llama-experts": llama_experts,
    "llama-types": llama_types,
    "llama-narrow": llama_narrow,
    "smollm3": smollm3,
    "mistral3": mistral3,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen3moe": qwen3moe,
    "qwen35": qwen35,
    "phi3": phi3,
    "phi3-short": lambda: phi3(original_context=4096),
    "gemma3": gemma3,
    "gemma3-27b": lambda: gemma3(layers=62),
    "gemma4": gemma4,
    "gemma4-experts": lambda: gemma4(experts=True),
    "lfm2": lfm2,
    "lfm2-window": lambda: lfm2(window=WINDOW),
    **{name: lambda builder=builder: builder().dequantised() for name, builder in IN_Q4_0.items()},
}


def build(name: str) -> Model:
    return BUILDERS[name]()
