"""Tiny GGUF files of the embedding and reranking architectures that `pull` does not convert."""

from pathlib import Path

import numpy as np
from embed.tiny_bert import CONTROL, PIECES, Bert
from models.tiny_models import HIDDEN, PROMPT, VOCABULARY, WIDTH, WINDOW, Model

RECORDED = Path(__file__).with_name("recorded.npz")
# From one token to several windows, and ending on either side of the edge of a page.
TEXTS = [
    "A",
    "the unaffable cafe, there",
    PROMPT[:97],
    PROMPT[3:65],
    PROMPT[5:68],
    PROMPT[7:71],
    PROMPT[:65],
    "B9",
]
QUERY = "the cafe?"
BERTS = {"bert mean": Bert(), "bert cls": Bert("cls_token"), "bert rank": Bert(None)}
MEAN, LAST, RANK = 1, 3, 4


def nomic_bert():
    keys = {"attention.head_count": 2, "attention.head_count_kv": 2, "attention.layer_norm_epsilon": 1e-3}
    m = Model("nomic-bert", 2, keys | {"attention.causal": False, "pooling_type": MEAN}, tied=True)
    pieces = [p if p in CONTROL else p[2:] if p.startswith("##") else f"▁{p}" for p in PIECES]
    m.keys = {key: value for key, value in m.keys.items() if not key.startswith("tokenizer.")}
    vocabulary = {
        "model": "bert",
        "tokens": pieces + [f"▁w{i}" for i in range(VOCABULARY - len(pieces))],
        "token_type": [3] * len(CONTROL) + [1] * (VOCABULARY - len(CONTROL)),
        "token_type_count": 2,
    } | {f"{role}_token_id": i for i, role in enumerate(["padding", "unknown", "bos", "seperator", "mask"])}
    m.keys |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    m.matrix("token_types", WIDTH, 2)
    norms = ["token_embd_norm"]
    for i in range(m.layers):
        m.attention(i, "fused", heads=2, kv_heads=2)
        m.feed_forward(i)
        norms += [f"blk.{i}.attn_output_norm", f"blk.{i}.layer_output_norm"]
    m.tensors = {name: tensor for name, tensor in m.tensors.items() if "_norm" not in name}
    for name in norms:
        m.norm(name)
        m.floats(f"{name}.bias", m.rng.normal(0, 0.1, WIDTH))
    return m


def gemma_embedding():
    keys = {"attention.sliding_window": WINDOW, "rope.freq_base_swa": 100.0, "attention.causal": False}
    keys |= {"dense_2_feat_in": WIDTH, "dense_2_feat_out": HIDDEN, "dense_3_feat_in": HIDDEN}
    m = Model("gemma-embedding", 7, keys | {"dense_3_feat_out": WIDTH, "pooling_type": MEAN}, tied=True)
    m.keys |= {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.add_eos_token": True}
    m.plain_layers(qk_norm=1.0)
    for i in range(m.layers):
        m.norm(f"blk.{i}.post_attention_norm")
        m.norm(f"blk.{i}.post_ffw_norm")
    m.matrix("dense_2", WIDTH, HIDDEN)
    m.matrix("dense_3", HIDDEN, WIDTH)
    return m


def qwen3(**keys):
    m = Model("qwen3", 2, {"pooling_type": LAST} | keys, tied=True).plain_layers(qk_norm=1.0)
    m.keys["tokenizer.ggml.add_eos_token"] = True
    return m


def qwen3_reranker():
    m = qwen3(pooling_type=RANK, **{"classifier.output_labels": ["yes", "no"]})
    del m.keys["tokenizer.ggml.add_eos_token"]
    m.keys["tokenizer.chat_template.rerank"] = "<|im_start|>Query: {query}\nText: {document}<|im_end|>\n"
    m.matrix("cls.output", WIDTH, 2)
    return m


BUILDERS = {
    "nomic-bert": nomic_bert,
    "gemma-embedding": gemma_embedding,
    "qwen3": qwen3,
    "qwen3 both ways": lambda: qwen3(pooling_type=MEAN, **{"attention.causal": False}),
    "qwen3 rank": qwen3_reranker,
}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
