#!/usr/bin/env python3
"""Grow a byte-level vocabulary to Gemma 4's size, for timing: large_vocab.py MODEL.gguf OUT.gguf"""

import random
import sys

import gguf

TOKENS, MERGES = 262_144, 514_906


def main() -> None:
    source, target = sys.argv[1:]
    fields = gguf.GGUFReader(source).fields
    tokens, types, merges = (
        fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type", "merges")
    )
    rng = random.Random(1)
    common, grown = tokens[300:20_000], dict.fromkeys(tokens)
    while len(merges) < MERGES:
        left, right = rng.choices(common, k=2)
        merges.append(f"{left} {right}")
        if len(grown) < TOKENS:
            grown[left + right] = None
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(list(grown))
    writer.add_token_types(types + [1] * (len(grown) - len(types)))
    writer.add_token_merges(merges)
    writer.add_eos_token_id(fields["tokenizer.ggml.eos_token_id"].contents())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
