#!/usr/bin/env python3
"""Rewrite recorded_sampling.json: what llama.cpp's samplers make of sampling_cases.py.

Run it from the repository's root, with the path of llama.cpp's library:

    PYTHONPATH=tests:tools python tests/text/record_sampling.py libllama.so
"""

import json
import sys
import tempfile
from ctypes import CDLL, POINTER, Structure, byref, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t
from ctypes import c_void_p as pointer
from pathlib import Path

from text import sampling_cases as cases
from text import vocabs

llama = CDLL(sys.argv[1])


class Candidate(Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class Candidates(Structure):
    _fields_ = (("data", POINTER(Candidate)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ModelParams(Structure):
    _fields_ = (
        *((name, pointer) for name in ("devices", "overrides")),
        *((name, c_int32) for name in ("layers", "split_mode", "main_gpu")),
        *((name, pointer) for name in ("split", "progress", "user", "keys")),
        ("vocab_only", c_bool),
        ("rest", c_bool * 15),
    )


def new(name, *arguments):
    function = getattr(llama, f"llama_{name}")
    function.restype = pointer
    return pointer(function(*arguments))


def chain(vocab, s):
    """In the order of llama.cpp's own programs."""
    f, one = (lambda *keys: [c_float(s[key]) for key in keys]), c_size_t(1)
    breakers = (
        (c_char_p * 8)(*(text.encode() for text in s["dry_breakers"])),
        c_size_t(len(s["dry_breakers"])),
    )
    mirostat = f("mirostat_tau", "mirostat_eta")
    if s["mirostat"] == 1:
        links = [("temp", *f("temperature")), ("mirostat", len(cases.TOKENS), 1, *mirostat, 100)]
    elif s["mirostat"] == 2:
        links = [("temp", *f("temperature")), ("mirostat_v2", 1, *mirostat)]
    else:
        dry = *f("dry_multiplier", "dry_base"), s["dry_allowed_length"], s["dry_last_n"], *breakers
        links = [
            ("penalties", s["repeat_last_n"], *f("repeat_penalty"), c_float(0), c_float(0)),
            ("dry", vocab, 4096, *dry),
            ("top_n_sigma", *f("top_n_sigma")),
            ("top_k", s["top_k"]),
            ("typical", *f("typical_p"), one),
            ("top_p", *f("top_p"), one),
            ("min_p", *f("min_p"), one),
            ("xtc", *f("xtc_probability", "xtc_threshold"), one, 1),
            ("temp_ext", *f("temperature", "dynatemp_range", "dynatemp_exponent")),
            ("dist", 1),
        ]
    return [new(f"sampler_init_{name}", *arguments) for name, *arguments in links]


def record(vocab, settings):
    samplers, steps = chain(vocab, settings), []

    def accept(token):
        for sampler in samplers:
            llama.llama_sampler_accept(sampler, token)

    for token in cases.HISTORY:
        accept(token)
    for step, token in enumerate(cases.REST):
        data = (Candidate * len(cases.TOKENS))(*(Candidate(*pair) for pair in enumerate(cases.logits(step))))
        left = Candidates(data, len(data), -1, False)
        for sampler in samplers:
            llama.llama_sampler_apply(sampler, byref(left))
        chosen = left.data[left.selected].id if settings["mirostat"] else token  # it learns from its own draw
        steps.append([chosen, *cases.summary([(c.id, c.p) for c in left.data[: left.size]])])
        accept(chosen)
    return steps


def main():
    llama.llama_model_default_params.restype = ModelParams
    params = llama.llama_model_default_params()
    params.vocab_only = True
    with tempfile.TemporaryDirectory() as folder:
        path = vocabs.write(Path(folder) / "vocab.gguf", "qwen2")
        vocab = new("model_get_vocab", new("model_load_from_file", bytes(path), params))
    lines = [
        f"{json.dumps(name)}: {json.dumps(record(vocab, cases.OFF | settings), separators=',:')}"
        for name, settings in cases.CASES.items()
    ]
    Path(__file__).with_name("recorded_sampling.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
