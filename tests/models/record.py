"""Records llama.cpp's logits in recorded.npz, so that the tests need not compile it.

    pip install llama-cpp-python
    PYTHONPATH=tests:tools python tests/models/record.py SmolLM2-135M-Instruct.Q4_1.gguf

It rounds activations to int8 for quantised weights, so each generated model is also given to it as floats.
Those logits are the ones kept, together with how far the rounding moved them.
"""

import sys
import tempfile
from pathlib import Path

import logits
import numpy as np
import shaped_model
from models import tiny_models

import gguf

RECORDED = Path(__file__).with_name("recorded.npz")
PROSE = Path(logits.__file__).with_name("prose.txt")
NAMES = [*tiny_models.BUILDERS, *shaped_model.FILE_TYPES]
CONTEXT = 512
BEST = 24  # successors kept for each token of the real model


def sketch(rows):
    """Twelve fixed random mixes of each row: small to store, yet every logit counts in them."""
    mixes = np.random.RandomState(1).normal(0, rows.shape[1] ** -0.5, (rows.shape[1], 12))
    return (rows @ mixes).astype(np.float32)


def worst_row_error(got, want):
    return np.sqrt(((got - want) ** 2).mean(axis=1) / (want**2).mean()).max()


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


def main(real_model):
    import llama_cpp

    recorded = {"version": np.array(llama_cpp.__version__)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for name in NAMES:
            write_model(name, path)
            as_stored = logits.from_llama_cpp(path, tiny_models.PROMPT_TOKENS, CONTEXT)
            read_model(path).dequantised().write(path)
            as_floats = logits.from_llama_cpp(path, tiny_models.PROMPT_TOKENS, CONTEXT)
            recorded[name] = sketch(as_floats)
            recorded[f"{name} int8 cost"] = worst_row_error(as_stored, as_floats)
    tokens = llama_cpp.Llama(str(real_model), vocab_only=True, verbose=False).tokenize(PROSE.read_bytes())
    rows = logits.log_softmax(logits.from_llama_cpp(real_model, tokens, CONTEXT))
    best = np.argsort(-rows, axis=1)[:, :BEST]
    recorded["real_tokens"] = np.array(tokens, np.uint16)
    recorded["real_best"] = best.astype(np.uint16)
    recorded["real_logprobs"] = np.take_along_axis(rows, best, axis=1).astype(np.float32)
    np.savez_compressed(RECORDED, **recorded)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
