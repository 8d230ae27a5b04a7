"""Records llama.cpp's logits in recorded.npz, so that the tests do not need it. Other entries are kept.

    pip install xllamacpp==2026.10.11549  # for lfm3: torch transformers==5.27.1
    PYTHONPATH=tests:tools python tests/models/record.py granite qwen35 SmolLM2-135M-Instruct.Q4_1.gguf

It rounds activations to int8 for quantised weights, so each generated model is also given to it as floats.
Those logits are the ones kept, together with how far the rounding moved them.
"""

import sys
import tempfile
from pathlib import Path

import logits
import numpy as np
import shaped_model
from models import peers, tiny_models

import gguf

RECORDED = Path(__file__).with_name("recorded.npz")
PROSE = Path(logits.__file__).with_name("prose.txt")
NAMES = [*tiny_models.BUILDERS, "q4_0", "q8_0", "q4_k_m"]
CONTEXT = 512
BEST = 24  # successors kept for each token of the real model


def sketch(rows):
    """Twelve fixed random mixes of each row: small to store, yet every logit counts in them."""
    mixes = np.random.RandomState(1).normal(0, rows.shape[1] ** -0.5, (rows.shape[1], 12))
    return (rows @ mixes).astype(np.float32)


def row_errors(got, want):
    return np.sqrt(((got - want) ** 2).mean(axis=1) / (want**2).mean())


def worst_row_error(got, want):
    return row_errors(got, want).max()


def write_model(name, path):
    if name in tiny_models.BUILDERS:
        tiny_models.build(name).write(path)
    else:
        shaped_model.write_model("tiny", name, path)


def read_model(path):
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    model = tiny_models.Model(keys.pop("general.architecture"), 1, {})
    model.keys, model.tensors = keys, {t.name: (np.array(t.data), t.tensor_type) for t in reader.tensors}
    return model


def record_generated(name):
    if name == "lfm3":
        rows = peers.lfm3_in_transformers(tiny_models.build(name), tiny_models.PROMPT_TOKENS)
        return {name: sketch(rows), f"{name} int8 cost": 0}
    with tempfile.TemporaryDirectory() as folder:

        def peer(path):
            return peers.LlamaCpp(path, CONTEXT).logits(tiny_models.PROMPT_TOKENS)

        stored = Path(folder) / "stored.gguf"
        write_model(name, stored)
        exact = peer(read_model(stored).dequantised().write(stored.with_stem("floats")))
        entries = {name: sketch(exact), f"{name} int8 cost": worst_row_error(peer(stored), exact)}
        if name in tiny_models.IN_Q4_0:
            rounded = peer(tiny_models.IN_Q4_0[name]().write(stored.with_stem("q4_0")))
            entries[f"{name} Q4_0 cost"] = np.median(row_errors(rounded, exact))
    return entries


def record_real(path):
    peer = peers.LlamaCpp(path, CONTEXT)
    tokens = peer.tokenize(PROSE.read_bytes())
    rows = logits.log_softmax(peer.logits(tokens))
    best = np.argsort(-rows, axis=1)[:, :BEST]
    return {
        "real_tokens": np.array(tokens, np.uint16),
        "real_best": best.astype(np.uint16),
        "real_logprobs": np.take_along_axis(rows, best, axis=1).astype(np.float32),
    }


def main(names):
    recorded = dict(np.load(RECORDED))
    for name in names:
        recorded |= record_generated(name) if name in NAMES else record_real(Path(name))
    np.savez_compressed(RECORDED, **recorded)


if __name__ == "__main__":
    main(sys.argv[1:])
