"""A tiny checkpoint in SmolVLM's layout, made of a text checkpoint and a tiny projector's weights."""

import json

import numpy as np
from hub.checkpoints import Checkpoint
from vision.tiny_projectors import MEAN, PATCH, STD, Projector

VISION = "model.vision_model."
# In order, parts of the projector's names and what the checkpoint has for them.
NAMES = {
    "v.blk": VISION + "encoder.layers",
    "v.patch_embd": VISION + "embeddings.patch_embedding",
    "v.position_embd": VISION + "embeddings.position_embedding",
    "v.post_ln": VISION + "post_layernorm",
    "mm.model.fc": "model.connector.modality_projection.proj",
    ".ln": ".layer_norm",
    **{f"attn_{part}.": f"self_attn.{part}_proj." for part in ("q", "k", "v", "out")},
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}


def files(text: Checkpoint, projector: Projector, **preprocessor) -> dict[str, bytes]:
    """Changes `text`."""
    text.weights = {name.replace("model.", "model.text_model."): data for name, data in text.weights.items()}
    for name, (data, _) in projector.tensors.items():
        for ours, theirs in NAMES.items():
            name = name.replace(ours, theirs)
        text.weights[name] = data.astype(np.float32)
    last = NAMES["mm.model.fc"] + ".weight"
    text.weights[last] = text.weights[last][: text.config["hidden_size"]]
    vision = {
        "hidden_size": projector.width,
        "intermediate_size": projector.hidden,
        "num_hidden_layers": projector.layers,
        "num_attention_heads": projector.heads,
        "patch_size": PATCH,
        "image_size": 32,
    }
    text.config = {"model_type": "idefics3", "text_config": text.config, "vision_config": vision}
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    settings = {"image_mean": MEAN, "image_std": STD, **sizes, **preprocessor}
    return text.files() | {"preprocessor_config.json": json.dumps(settings).encode()}
