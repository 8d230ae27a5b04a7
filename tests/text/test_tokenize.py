"""The tokenizers against recordings of outside ones, on any bytes, and through `wyrm tokenize`."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from text import vocabs

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


@pytest.mark.parametrize("kind", vocabs.KINDS)
def test_ids_match_the_recording_and_no_byte_is_lost(tmp_path, kind):
    rng = random.Random(1)
    stray = [
        b"\0",
        b"\x80",
        b"\xc0\xaf",
        b"\xe2\x96",
        b"\xed\xa0\x80",
        b"\xf4\x90\x80\x80",
        b"\xff",
        b"<0x41>",
    ]
    pieces = (
        [piece.encode() for piece in vocabs.PIECES[::3] if piece != "\t"] + stray * 2 + [b"</s>", b"[PAD0]"]
    )
    with vocabs.driver(vocabs.write(tmp_path / "vocab.gguf", kind)) as ask:
        for text, digest in zip(vocabs.recorded_texts(), RECORDED[kind].split(), strict=True):
            ids = ask(tokenize=list(text.encode()), flags=vocabs.BOS | vocabs.SPECIAL)["ids"]
            assert vocabs.digest(ids) == digest, text
        for text in [bytes(range(256))] + [b"".join(rng.choices(pieces, k=20)) for _ in range(30)]:
            assert bytes(ask(tokenize=list(text))["decoded"]) == text


def test_the_recordings_tell_the_tokenizers_apart():
    assert RECORDED["lfm2"] == RECORDED["llama-bpe"] and RECORDED["bailingmoe2"] == RECORDED["qwen2"]
    assert len(set(RECORDED.values())) == len(vocabs.KINDS) - 2


@pytest.mark.parametrize("kind", ["gpt-4o", "tiny_aya", "spark2_5", "spm", "gemma4"])
def test_long_runs_finish(wyrm, tmp_path, kind):
    """Quadratic work on any one of these runs would take minutes."""
    text = "".join(run * (200_000 // len(run)) for run in ["the", " ", "3", "x", "3", "\n", "\t", "A", "<s>"])
    result = wyrm("tokenize", vocabs.write(tmp_path / "vocab.gguf", kind), "--ids", stdin=text.encode())
    assert result.text.count(" 1,") + result.text.endswith(" 1]\n") == 200_000 // 3


def test_flags(wyrm, tmp_path):
    vocab = vocabs.write(tmp_path / "vocab.gguf", "llama-bpe")
    file = tmp_path / "text"
    file.write_bytes(b"\xef\xbb\xbf\\n\r\n")

    def ids(*args, **options):
        return json.loads(wyrm("tokenize", "-m", vocab, "--ids", *args, **options).text)

    assert wyrm("tokenize", vocab, "--ids", "-p", "<|im_start|><b>").text == "[1, 3, 11]\n"
    assert ids("-p", "<s><|im_start|>") == ids("--stdin", stdin=b"<|im_start|>") == [1, 3]
    assert ids("--no-bos", "-p", "") == []
    assert ids("--stdin", "-p", "b", "-p", "c", stdin=b"a") == ids("a\n\nb\n\nc")
    plain = ids("--no-bos", "--no-parse-special", "-p", "<|im_start|><b>")
    assert 3 not in plain and plain[-1] == 11
    assert ids("-f", file) == ids("-p", "\ufeff\\\\n\\r\\n") == ids("--no-escape", "\ufeff\\n\r\n")
    result = wyrm("tokenize", vocab, "--show-count", stdin=b"\x1b\xff")
    assert result.text == "     1 -> '<s>'\n    42 -> '\\x1B'\n   270 -> '\\xFF'\n"
    assert result.stderr == "Total number of tokens: 3\n"
    assert "absent" in wyrm.fails("tokenize", vocab, "-f", tmp_path / "absent")
    assert "two texts" in wyrm.fails("tokenize", vocab, "a", "-p", "b", code=2)


def test_a_byte_without_a_token_is_reported(wyrm, real_model):
    result = wyrm("tokenize", real_model, "--ids", stdin=b"Hello\x04 world")
    assert result.text == "[19556, 905]\n"
    assert "no token for 1 of the text's bytes" in result.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "holds no tokenizer"),
        ({"model": "t5"}, "the tokenizer 't5'"),
        ({"pre": "qwen"}, "the pre-tokenizer 'qwen'"),
        ({"pre": 3}, "tokenizer.ggml.pre"),
        ({"tokens": None}, "tokenizer.ggml.tokens is missing"),
        ({"tokens": np.arange(3)}, "not a list of strings"),
        ({"tokens": []}, "vocabulary is empty"),
        ({"tokens": ["a" * 5000]}, "too long"),
        ({"merges": None}, "tokenizer.ggml.merges is missing"),
        ({"token_type": np.arange(3)}, "lacks an integer for each token"),
        ({"scores": np.arange(3)}, "lacks a number for each token"),
        ({"bos_token_id": "one"}, "bos_token_id"),
        ({"suppress_tokens": ["a"]}, "not a list of integers"),
    ],
)
def test_a_bad_vocabulary_is_refused(wyrm, tmp_path, changes, message):
    assert message in wyrm.fails(
        "tokenize", vocabs.write(tmp_path / "vocab.gguf", "qwen2", **changes), "text"
    )


def test_an_odd_vocabulary_still_works(wyrm, tmp_path):
    odd = {
        "tokens": ["", "a", "a", "b", "", "aa"],
        "token_type": np.array([4, 1, 3, 1, 99, 1]),
        "bos_token_id": 99,
    }
    vocab = vocabs.write(
        tmp_path / "vocab.gguf", "llama-bpe", merges=["", " ", "ab", "a b", "a a", "a a"], **odd
    )
    assert wyrm("tokenize", vocab, "--ids", "aaab").text == "[5, 1, 3]\n"
