#!/usr/bin/env python3
"""Rewrite recorded.json: digests of what outside tokenizers make of the generated vocabularies and texts.

Needs llama-cpp-python 0.3.38 and tokenizers 0.22. Run it from the repository's root as

    PYTHONPATH=tests:tools python tests/text/record.py
"""

import json
import tempfile
from pathlib import Path

import llama_cpp
from tokenizers import Tokenizer

from text import vocabs

# llama.cpp tells upper from lower case only in ASCII, so the models' own patterns are the reference here.
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = {"tekken": ("", r"\p{N}"), "gpt-4o": ("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")}


def hugging_face(kind, path):
    ending, digits = CASED[kind]
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{ending}" for a, b in ("*+", "+*")]
    pattern = "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])
    ids = {token: i for i, token in enumerate(vocabs.metadata(kind)["tokenizer.ggml.tokens"])}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "special"], False)
    # Of overlapping tokens this library takes the leftmost, not the longest, so "<b>" waits for pass two.
    added = [
        {"id": ids[t], "content": t, "normalized": t == "<b>"} for t in vocabs.CONTROL + vocabs.USER_DEFINED
    ]
    description = {
        "version": "1.0",
        "added_tokens": [token | flags for token in added],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
        "model": {
            "type": "BPE",
            "vocab": ids,
            "merges": vocabs.train(True)[1],
            "ignore_merges": kind == "tekken",
        },
    }
    path.write_text(json.dumps(description))
    tokenizer = Tokenizer.from_file(str(path))
    return lambda text: [1] * (kind == "tekken") + tokenizer.encode(text).ids


def reference(kind, path):
    """A function from text to ids, with BOS and special tokens."""
    if kind in CASED:
        return hugging_face(kind, path.with_suffix(".json"))
    model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    return lambda text: model.tokenize(text.encode(), add_bos=True, special=True)


def main():
    recorded = {}
    with tempfile.TemporaryDirectory() as folder:
        for kind in vocabs.KINDS:
            tokenize = reference(kind, vocabs.write(Path(folder) / f"{kind}.gguf", kind))
            recorded[kind] = " ".join(vocabs.digest(tokenize(text)) for text in vocabs.recorded_texts())
    Path(__file__).with_name("recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
