"""The published test vectors of two real vocabularies."""

import json

import pytest


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_published_vectors(wyrm, outside_data, name):
    vocab = outside_data / "vocab" / f"ggml-vocab-{name}.gguf"
    texts = vocab.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = vocab.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, ids in zip(texts, expected, strict=True):
        result = wyrm("tokenize", vocab, "--ids", "--no-bos", "--no-parse-special", stdin=text)
        assert json.loads(result.text) == [int(i) for i in ids.split()], text
