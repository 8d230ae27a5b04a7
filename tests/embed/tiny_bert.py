"""Tiny BERT repositories, as sentence-transformers and cross-encoders publish them."""

import json
import string
from dataclasses import dataclass, field

import numpy as np
from hub.checkpoints import safetensors

WIDTH, POSITIONS = 64, 160
CONTROL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = [
    *string.ascii_letters,
    *string.digits,
    *"éÉïıß中文こんはжукЖУКσςΣ▁½😀\u0301\u0307\u0940\u0939\u1112\u1161\u11ab한",
]
WORDS = [
    "the",
    "The",
    "them",
    "there",
    "cafe",
    "café",
    "na",
    "un",
    "camel",
    "##aff",
    "##able",
    "##ive",
    "##re",
]
PIECES = [*CONTROL, *string.punctuation, *"¿—。", *LETTERS, *(f"##{c}" for c in LETTERS), *WORDS]


def template(*items):
    kinds = {"A": "Sequence", "B": "Sequence"}
    return [{kinds.get(name, "SpecialToken"): {"id": name, "type_id": kind}} for name, kind in items]


def make_tokenizer(**normalizer) -> dict:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    single = template(("[CLS]", 0), ("A", 0), ("[SEP]", 0))
    usual = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(CONTROL)],
        "normalizer": {"type": "BertNormalizer", **usual, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": single + template(("B", 1), ("[SEP]", 1)),
            "special_tokens": {t: {"id": t, "ids": [CONTROL.index(t)], "tokens": [t]} for t in CONTROL[2:4]},
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: i for i, piece in enumerate(PIECES)},
        },
    }


def make_weights(config: dict, ranks: bool) -> dict[str, np.ndarray]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    layer = {f"attention.self.{part}": (width, width) for part in ("query", "key", "value")}
    layer |= {"attention.output.dense": (width, width), "attention.output.LayerNorm": (width,)}
    layer |= {
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": (width,),
    }
    tables = {"word": config["vocab_size"], "position": config["max_position_embeddings"], "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings": (rows, width) for name, rows in tables.items()}
    shapes |= {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"encoder.layer.{i}.{name}": shape for name, shape in layer.items()}
    if ranks:
        shapes = {f"bert.{name}": shape for name, shape in shapes.items()} | {"classifier": (1, width)}
    random, weights = np.random.RandomState(1), {}
    for name, shape in shapes.items():
        mean, spread = (1, 0.2) if "Norm" in name else (0, shape[-1] ** -0.5)
        weights[f"{name}.weight"] = random.normal(mean, spread, shape)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return {name: values.astype(np.float16).astype(np.float32) for name, values in weights.items()}


def with_position_ids(header: dict):
    header["embeddings.position_ids"] = {"dtype": "I64", "shape": [1, 1], "data_offsets": [0, 8]}


@dataclass
class Bert:
    pooling: str | None = "mean_tokens"  # None makes a reranker
    tokenizer: dict = field(default_factory=make_tokenizer)

    def __post_init__(self):
        self.config = {
            "model_type": "bert",
            "architectures": ["BertModel" if self.pooling else "BertForSequenceClassification"],
            "hidden_act": "gelu",
            "hidden_size": WIDTH,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "vocab_size": len(PIECES) + 4,
            "max_position_embeddings": POSITIONS,
            "layer_norm_eps": 1e-3,
            "id2label": {"0": "LABEL_0"},
        }
        self.weights = make_weights(self.config, not self.pooling)
        self.documents = {"config.json": self.config, "tokenizer.json": self.tokenizer}
        if self.pooling:
            self.documents["modules.json"] = [
                {"path": path, "type": f"sentence_transformers.models.{kind}"}
                for path, kind in [
                    ("", "Transformer"),
                    ("1_Pooling", "Pooling"),
                    ("2_Normalize", "Normalize"),
                ]
            ]
            modes = {"pooling_mode_mean_tokens": False, f"pooling_mode_{self.pooling}": True}
            self.documents["1_Pooling/config.json"] = modes

    def files(self) -> dict[str, bytes]:
        files = {name: json.dumps(value).encode() for name, value in self.documents.items()}
        return files | {"model.safetensors": safetensors(self.weights, "F32", with_position_ids)}
