"""Tiny projector files as llama.cpp's converter writes them, with seeded weights, and their text models.

model, projector = write_pair("idefics3", folder)
"""

from pathlib import Path

import numpy as np
from models import tiny_models

from gguf import GGMLQuantizationType as Type

PATCH, LAYERS, TEXT_WIDTH = 4, 2, tiny_models.WIDTH
MEAN, STD = [0.48, 0.46, 0.41], [0.27, 0.26, 0.28]


class Projector(tiny_models.Model):
    def __init__(self, kind, keys, width=64, heads=2, hidden=96, types=(Type.F16,)):
        self.arch, self.layers, self.width, self.types = "clip", LAYERS, width, types
        self.heads, self.hidden = heads, hidden
        self.rng = np.random.RandomState(len(kind))
        self.tensors = {}
        self.keys = {"clip.projector_type": kind, "clip.has_vision_encoder": True, "clip.use_gelu": True}
        shared = {
            "block_count": LAYERS,
            "embedding_length": width,
            "feed_forward_length": hidden,
            "projection_dim": TEXT_WIDTH,
            "attention.head_count": heads,
            "attention.layer_norm_epsilon": 1e-6,
            "patch_size": PATCH,
            "image_size": 32,
            "image_mean": MEAN,
            "image_std": STD,
        }
        self.set({f"vision.{key}": value for key, value in (shared | keys).items()})
        self.filters("v.patch_embd.weight")

    def filters(self, name):
        self.floats(name, self.rng.normal(0, 0.5 / PATCH, (self.width, 3, PATCH, PATCH)))

    def layer_norm(self, name, size=None):
        self.norm(name, size)
        self.floats(f"{name}.bias", self.rng.normal(0, 0.3, size or self.width))

    def siglip(self, side, parts=("q", "k", "v")):
        self.floats("v.patch_embd.bias", self.rng.normal(0, 0.3, self.width))
        self.floats("v.position_embd.weight", self.rng.normal(0, 1, (side * side, self.width)))
        for layer in (f"v.blk.{i}" for i in range(LAYERS)):
            self.layer_norm(f"{layer}.ln1")
            for part in parts:
                self.matrix(f"{layer}.attn_{part}", self.width, len(part) * self.width, bias=True, gain=1.3)
            self.matrix(f"{layer}.attn_out", self.width, self.width, bias=True, gain=2)
            self.layer_norm(f"{layer}.ln2")
            self.matrix(f"{layer}.ffn_up", self.width, self.hidden, bias=True)
            self.matrix(f"{layer}.ffn_down", self.hidden, self.width, bias=True)
        self.layer_norm("v.post_ln")

    def clamped(self, name, cols, rows, input_limit):
        """Bounds that a good share of the values meet. Queries and keys clamp their input alike."""
        self.matrix(name, cols, rows)
        high = self.rng.uniform(1, 2)
        limits = {"input_min": -input_limit, "input_max": 1.2 * input_limit, "output_min": -0.8 * high}
        for key, value in (limits | {"output_max": np.inf if "attn_v" in name else high}).items():
            self.floats(f"{name}.{key}", [value])


def idefics3(**shape):
    p = Projector("idefics3", {"projector.scale_factor": 2, "preproc_image_size": 128}, **shape)
    p.siglip(8)
    p.matrix("mm.model.fc", 4 * p.width, TEXT_WIDTH)
    return p


def gemma3():
    """With heads of 72 and a feed-forward that fills no block, as the published ones have."""
    p = Projector("gemma3", {"image_size": 64}, width=72, heads=1, hidden=112)
    p.siglip(16)
    p.norm("mm.soft_emb_norm")
    p.matrix("mm.input_projection", TEXT_WIDTH, p.width)
    return p


def gemma4v(clamps=True):
    """With clamps, as E2B has; or as the large models, with a standardisation instead."""
    p = Projector("gemma4v", {"image_mean": [0.0] * 3, "image_std": [1.0] * 3})
    del p.keys["clip.use_gelu"]
    p.keys["clip.vision.projector_type"] = p.keys.pop("clip.projector_type")
    p.floats("v.position_embd.weight", p.rng.normal(0, 0.7, (2, 900, p.width)))
    shapes = {f"attn_{part}": (p.width, p.width) for part in ("q", "k", "v", "out")}
    shapes |= {
        "ffn_gate": (p.width, p.hidden),
        "ffn_up": (p.width, p.hidden),
        "ffn_down": (p.hidden, p.width),
    }
    for layer in (f"v.blk.{i}" for i in range(LAYERS)):
        for norm in ("ln1", "attn_post_norm", "ln2", "ffn_post_norm"):
            p.norm(f"{layer}.{norm}")
        for part in "qk":
            p.norm(f"{layer}.attn_{part}_norm", p.width // p.heads, 0.5)
        for name, shape in shapes.items():
            if clamps:
                p.clamped(
                    f"{layer}.{name}", *shape, {"attn_v": 2, "attn_out": 0.5, "ffn_down": 0.5}.get(name, 1.5)
                )
            else:
                p.matrix(f"{layer}.{name}", *shape)
    if not clamps:
        p.floats("v.std_bias", p.rng.normal(0, 4, p.width))
        p.floats("v.std_scale", p.rng.uniform(0.5, 1.5, p.width))
    p.matrix("mm.input_projection", p.width, TEXT_WIDTH)
    return p


def qwen3vl_merger():
    p = Projector("qwen3vl_merger", {"spatial_merge_size": 2, "is_deepstack_layers": [False] * LAYERS})
    p.filters("v.patch_embd.weight.1")
    p.siglip(12, ["qkv"])
    p.matrix("mm.0", 4 * p.width, 4 * p.width, bias=True, gain=2)
    p.matrix("mm.2", 4 * p.width, TEXT_WIDTH, bias=True)
    return p


def lfm2():
    p = Projector("lfm2", {"projector.scale_factor": 2}, width=32, heads=1, hidden=64)
    p.keys["clip.vision.projection_dim"] = 2 * TEXT_WIDTH
    p.siglip(16)
    p.layer_norm("mm.input_norm", 4 * p.width)
    p.matrix("mm.1", 4 * p.width, 96, bias=True, gain=2)
    p.matrix("mm.2", 96, 2 * TEXT_WIDTH, bias=True)
    return p


def lfm3vl():
    """A layer of convolution, and then one of attention."""
    keys = {"spatial_merge_size": 2, "attention.head_count_kv": 2, "image_resize_algo": "bilinear"}
    p = Projector("lfm3vl", keys | {"image_min_pixels": 30 * 64, "image_max_pixels": 200 * 64}, heads=4)
    p.keys["clip.use_silu"] = p.keys.pop("clip.use_gelu")
    p.filters("v.patch_embd.weight.1")
    p.norm("v.embedding_norm")
    p.matrix("v.blk.0.conv2d_in_proj", p.width, 3 * p.width)
    p.floats("v.blk.0.conv2d_spatial.weight", p.rng.normal(0, 0.3, (p.width, 1, 3, 3)))
    p.matrix("v.blk.0.conv2d_out_proj", p.width, p.width)
    for part, rows in ("q", p.width), ("k", p.width // 2), ("v", p.width // 2), ("out", p.width):
        p.matrix(f"v.blk.1.attn_{part}", p.width, rows, gain=2)
    for part in "qk":
        p.norm(f"v.blk.1.attn_{part}_norm", p.width // p.heads, 1.3)
    for layer in (f"v.blk.{i}" for i in range(LAYERS)):
        p.norm(f"{layer}.ln1")
        p.norm(f"{layer}.ln2")
        p.matrix(f"{layer}.ffn_gate", p.width, p.hidden)
        p.matrix(f"{layer}.ffn_up", p.width, p.hidden)
        p.matrix(f"{layer}.ffn_down", p.hidden, p.width)
    p.layer_norm("mm.input_norm")
    p.matrix("mm.0", 4 * p.width, 96, bias=True, gain=2)
    p.matrix("mm.2", 96, TEXT_WIDTH, bias=True)
    return p


QWEN = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
GRID = [(row, column) for row in (1, 2) for column in (1, 2)]
GEMMA4 = ["<|image>", "<image|>", "<|image|>"]
# For each: its builder, its tiny text model, and the special tokens which that is given.
PAIRS = {
    "idefics3": (
        idefics3,
        "llama",
        ["<fake_token_around_image>", "<global-img>", "<image>", *(f"<row_{r}_col_{c}>" for r, c in GRID)],
    ),
    "gemma3": (gemma3, "gemma3", ["<start_of_image>", "<end_of_image>", "<image_soft_token>"]),
    "gemma4v": (gemma4v, "gemma4", GEMMA4),
    "gemma4v-large": (lambda: gemma4v(clamps=False), "gemma4-experts", GEMMA4),
    "qwen3vl_merger": (qwen3vl_merger, "qwen35", QWEN),
    "lfm3vl": (lfm3vl, "lfm3", QWEN),
    "lfm2": (
        lfm2,
        "lfm2",
        [
            "<|image_start|>",
            "<|image_end|>",
            "<|img_thumbnail|>",
            "<image>",
            *(f"<|img_row_{r}_col_{c}|>" for r, c in GRID),
        ],
    ),
}


def build(name: str) -> Projector:
    return PAIRS[name][0]()


def text_model(name: str) -> tiny_models.Model:
    """The markers take the place of the filler words."""
    _, base, markers = PAIRS[name]
    model = tiny_models.build(base)
    tokens, kinds = model.keys["tokenizer.ggml.tokens"], model.keys["tokenizer.ggml.token_type"]
    first = tokens.index("\u0120w0")
    tokens[first : first + len(markers)] = markers
    kinds[first : first + len(markers)] = 3
    return model


def write_pair(name: str, folder: Path) -> tuple[Path, Path]:
    return text_model(name).write(folder / f"{name}.gguf"), build(name).write(folder / f"mmproj-{name}.gguf")
