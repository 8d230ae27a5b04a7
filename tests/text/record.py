#!/usr/bin/env python3
"""Rewrite recorded.json: digests of what outside tokenizers make of the generated vocabularies and texts.

Needs llama-cpp-python 0.3.38 and tokenizers 0.22. Run it from the repository's root as

    PYTHONPATH=tests:tools python tests/text/record.py
"""

import json
import re
import string
import tempfile
from pathlib import Path

import llama_cpp
from tokenizers import Tokenizer

from text import vocabs

UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION, LEAD, SPACES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?", r"\s+(?!\S)|\s+"


def words(digits):
    return rf"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{SPACES}"


def cased_words(ending, digits):
    cased = [f"{LEAD}{UPPER}{a}{LOWER}{b}{ending}" for a, b in ("*+", "+*")]
    return "|".join([*cased, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+", SPACES])


# The models' own patterns. llama.cpp tells upper from lower case only in ASCII, and lacks the latest.
PATTERNS = {
    "tekken": [cased_words("", r"\p{N}")],
    "gpt-4o": [cased_words(f"{CONTRACTION}?", r"\p{N}{1,3}")],
    "tiny_aya": [r"\d{1,3}(?=(?:\d{3})*\b)", cased_words(f"{CONTRACTION}?", r"\p{N}{1,3}")],
    "glm4": [words(r"\p{N}{1,3}")],
    "minicpm5": [r"\p{N}{1,3}", words(r"\p{N}+")],
    "bailingmoe2": [
        rf"'(?i:[sdmt]|ll|ve|re)|{LEAD}+\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]++[\r\n]*|\s*[\r\n]|{SPACES}"
    ],
    "spark2_5": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        f"[{re.escape(string.punctuation)}][A-Za-z]+|"
        rf"[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+|[\r\n]|{SPACES}",
        r"\p{N}",
    ],
}


def hugging_face(kind, path):
    ids = {token: i for i, token in enumerate(vocabs.metadata(kind)["tokenizer.ggml.tokens"])}
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in PATTERNS[kind]
    ]
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "special"], False)
    # Of overlapping tokens this library takes the leftmost, not the longest, so "<b>" waits for pass two.
    added = [
        {"id": ids[t], "content": t, "normalized": t == "<b>"} for t in vocabs.CONTROL + vocabs.USER_DEFINED
    ]
    description = {
        "version": "1.0",
        "added_tokens": [token | flags for token in added],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "model": {
            "type": "BPE",
            "vocab": ids,
            "merges": vocabs.train(True)[1],
            "ignore_merges": kind in ("tekken", "glm4", "minicpm5"),
        },
    }
    path.write_text(json.dumps(description))
    tokenizer = Tokenizer.from_file(str(path))
    return lambda text: [1] * (kind == "tekken") + tokenizer.encode(text).ids


def reference(kind, path):
    """A function from text to ids, with BOS and special tokens."""
    if kind in PATTERNS:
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
