"""Tiny Hugging Face repositories with random weights and working tokenizers."""

import json
import struct
from dataclasses import dataclass, field

import numpy as np
from text.vocabs import byte_characters

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<s>", "<|im_start|>", "<|im_end|>", "<stop>"]
VOCAB_SIZE = 288


def make_tokenizer(kind: str) -> dict:
    """`kind` is what GGUF calls the pre-tokenizer, or "spm"."""
    space = "▁" if kind == "spm" else "Ġ"
    merges = [
        ["h", "e"],
        [space, "t"],
        [f"{space}t", "he"],
        ["t", "h"],
        ["1", "2"],
        ["12", "3"],
        ["123", "4"],
    ]
    singles = (
        ["<unk>", *(f"<0x{b:02X}>" for b in range(256)), *"▁the1234"] if kind == "spm" else byte_characters()
    )
    tokens = singles + ["".join(pair) for pair in merges]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": len(tokens) + i, "content": text, "special": text in SPECIAL, **flags}
        for i, text in enumerate([*SPECIAL, "<think>"])
    ]
    model = {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": merges}
    tokenizer = {"version": "1.0", "added_tokens": added, "model": model}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    if kind == "spm":
        model |= {"byte_fallback": True, "unk_token": "<unk>"}
        replace = {"type": "Replace", "pattern": {"String": " "}, "content": space}
        tokenizer["normalizer"] = {
            "type": "Sequence",
            "normalizers": [{"type": "Prepend", "prepend": space}, replace],
        }
    elif kind == "smollm":
        steps = [{"type": "Digits", "individual_digits": True}, byte_level | {"use_regex": True}]
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    else:
        pattern = WORDS.replace("DIGITS", r"\p{N}" if kind == "qwen2" else r"\p{N}{1,3}")
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        if kind == "dbrx":
            split |= {"behavior": "Removed", "invert": True}
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, byte_level]}
    if kind == "qwen2":
        tokenizer["normalizer"] = {"type": "NFC"}
        model["merges"] = [" ".join(pair) for pair in merges]
    if kind in ("llama-bpe", "spm"):
        model["ignore_merges"] = kind == "llama-bpe"
        single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
        pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
        bos = {"<s>": {"id": "<s>", "ids": [len(tokens)], "tokens": ["<s>"]}}
        template = {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": bos}
        tokenizer["post_processor"] = {"type": "Sequence", "processors": [template]}
    return tokenizer


def make_weights(config: dict) -> dict[str, np.ndarray]:
    width, inner, head_len = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head_len, config["num_key_value_heads"] * head_len
    layer = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.o_proj.weight": (width, queries),
    }
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.router.layer.weight"] = (experts, width)
        layer["block_sparse_moe.input_linear.weight"] = (experts, 2 * inner, width)
        layer["block_sparse_moe.output_linear.weight"] = (experts, width, inner)
    else:
        layer["mlp.gate_proj.weight"] = layer["mlp.up_proj.weight"] = (inner, width)
        layer["mlp.down_proj.weight"] = (width, inner)
    for which, rows in ("q", queries), ("k", keys), ("v", keys):
        layer[f"self_attn.{which}_proj.weight"] = (rows, width)
        if config["model_type"] == "qwen2" or config.get("attention_bias"):
            layer[f"self_attn.{which}_proj.bias"] = (rows,)
        if config["model_type"] == "qwen3" and which != "v":
            layer[f"self_attn.{which}_norm.weight"] = (head_len,)
    shapes = {"model.embed_tokens.weight": (VOCAB_SIZE, width), "model.norm.weight": (width,)}
    shapes["lm_head.weight"] = (VOCAB_SIZE, width)  # some tied checkpoints store it too
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(1)
    weights = {}
    for name, shape in shapes.items():
        values = (
            random.normal(1, 0.2, shape) if "norm" in name else random.normal(0, shape[-1] ** -0.5, shape)
        )
        exact_in_every_type = values.astype(np.float16).astype(np.float32).view(np.uint32) & 0xFFFF0000
        weights[name] = exact_in_every_type.view(np.float32)
    return weights


def safetensors(weights: dict[str, np.ndarray], dtype: str, edit=lambda header: None) -> bytes:
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        stored = {
            "F32": values,
            "F16": values.astype(np.float16),
            "BF16": (values.view("<u4") >> 16).astype("<u2"),
        }
        end = len(data) + stored[dtype].nbytes
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), end]}
        data += stored[dtype].tobytes()
    edit(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@dataclass
class Checkpoint:
    family: str = "llama"
    pre: str = "smollm"
    dtype: str = "BF16"
    shards: int = 1
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        self.config = {
            "model_type": self.family,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 4 if self.family == "qwen3" else 2,
            "num_key_value_heads": 2 if self.family != "qwen2" else 1,
            "head_dim": 32,
            "vocab_size": VOCAB_SIZE,
            "max_position_embeddings": 512,
            "rms_norm_eps": 1e-5,
            "rope_theta": 500.0,
            "tie_word_embeddings": False,
            **self.settings,
        }
        self.tokenizer = make_tokenizer(self.pre)
        self.ids = self.tokenizer["model"]["vocab"] | {
            t["content"]: t["id"] for t in self.tokenizer["added_tokens"]
        }
        self.weights = make_weights(self.config)

    def files(self) -> dict[str, bytes]:
        documents = {
            "config.json": self.config,
            "tokenizer.json": self.tokenizer,
            "tokenizer_config.json": {
                "bos_token": {"content": "<s>"},
                "eos_token": "<|im_end|>",
                "chat_template": TEMPLATE,
                "model_max_length": 10**30,
            },
            "generation_config.json": {
                "eos_token_id": [self.ids["<|im_end|>"], self.ids["<stop>"]],
                "temperature": 0.5,
                "top_k": 20,
                "top_p": 0.75,
                "repetition_penalty": 1.25,
            },
        }
        names = [f"model-{i + 1}-of-{self.shards}.safetensors" for i in range(self.shards)]
        if self.shards == 1:
            names = ["model.safetensors"]
        places = {tensor: names[i % self.shards] for i, tensor in enumerate(self.weights)}
        if self.shards > 1:
            documents["model.safetensors.index.json"] = {"weight_map": places}
        files = {name: json.dumps(value).encode() for name, value in documents.items()}
        for name in names:
            files[name] = safetensors(
                {k: v for k, v in self.weights.items() if places[k] == name}, self.dtype
            )
        return files
