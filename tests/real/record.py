#!/usr/bin/env python3
"""Rewrite recorded.npz: what transformers makes of the real checkpoints, in float32.

Needs torch and transformers 5.17, and 9 GB of downloads unless FOLDER holds each checkpoint under its
repository's name. Run it from the repository's root as

    PYTHONPATH=tests:tools python tests/real/record.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from real.samples import AWKWARD, RECORDING, REPOSITORIES, TEXT
from transformers import AutoModelForCausalLM, AutoTokenizer

from text import vocabs

BEST = 32


def in_float32(model):
    """Widens one layer at a time, which loses nothing and halves the memory."""
    for part in model.model.embed_tokens, model.model.norm, model.lm_head:
        part.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda layer, _: layer.float() and None)
        layer.register_forward_hook(lambda layer, *_: layer.bfloat16() and None)
    return model


def record(source):
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(TEXT).input_ids
    model = in_float32(AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16))
    with torch.no_grad():
        best = model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1).topk(BEST)
    assert best.values.dtype == torch.float32
    return {
        "ids": ids,
        "digests": [vocabs.digest(tokenizer(text).input_ids) for text in AWKWARD],
        "best": best.indices.int().numpy(),
        "log_probabilities": best.values.numpy(),
    }


def main():
    recorded = {}
    for name, repository in REPOSITORIES.items():
        source = Path(sys.argv[1]) / repository.split("/")[1] if sys.argv[1:] else repository
        recorded |= {f"{name} {key}": value for key, value in record(source).items()}
    np.savez_compressed(RECORDING, **recorded)


if __name__ == "__main__":
    main()
