"""Small generated vocabularies of every kind, awkward texts for them, and the driver that loads them."""

import functools
import json
import random
import struct
import subprocess
import zlib
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import shaped_model
from support import BUILD

BOS, SPECIAL, EOS = 1, 2, 4
PRE_TOKENIZERS = [
    "llama-bpe", "lfm2", "smaug-bpe", "qwen2", "qwen35", "smollm", "gpt-2", "tekken", "gpt-4o", "falcon",
    "default", "tiny_aya", "glm4", "minicpm5", "bailingmoe2", "spark2_5",
]  # fmt: skip
KINDS = [*PRE_TOKENIZERS, "spm", "gemma3", "phi3", "gemma4"]
CONTROL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "[CALL]", "<|end|>"]
USER_DEFINED = ["<tool_call>", "</tool_call>", '<|"|>', "<b>", "b><i>>", "\t\t", "\t\t\t"]
PIECES = [
    "the", "The", "HTTPServer", "camelCase", "don't", "DON'T", "I'll", "'re", "'", "x", "naïve",
    "E\u0301e\u0301", "Привет", "ЖУКжук", "中文", "こんにちは", "हिन्दी", "ǅx", "ʰ", "😀", "👩\u200d💻",
    "ภาษาไทย", "ÉCOLEécole", "1", "22", "3333", "1234567", "٣٤", "½", "Ⅷ", "3.14", ".", ",", "...", "!?",
    "/", "//", "$", "+=", "`", "_", " ", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ",
    "\u00a0", "\u3000", "\u2028", "\x85", "\u180e", "\x1c", "\x0b", "\x7f", '{"', '":', '",', '"}', "[", "]",
    "\\", "true", "null", "-", "0",
]  # fmt: skip


def texts(count, seed=1, pieces=PIECES):
    rng = random.Random(seed)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 30))) for _ in range(count)]


def recorded_texts():
    """Those without special tokens come first, and are also what the vocabularies are trained on."""
    with_special = texts(10, seed=2, pieces=PIECES[::4] + CONTROL + USER_DEFINED + ["<b><i>>", " \n"])
    return texts(40) + ["x" + text for text in with_special] + [" the The camelCase\n\n\n\nx", ""]


def digest(ids):
    return f"{zlib.crc32(json.dumps(list(ids)).encode()):08x}"


@functools.cache
def byte_characters():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [b for b in range(256) if b not in printable]
    return [chr(b if b in printable else 256 + others.index(b)) for b in range(256)]


@functools.cache
def train(byte_level):
    """Merges that ignore every boundary, so that a text split in the wrong place gets different tokens."""
    if byte_level:
        words = [[byte_characters()[b] for b in text.encode()] for text in texts(40)]
    else:
        words = [list(text.replace(" ", "▁").replace("😀", "")) for text in texts(40)]
    alphabet = byte_characters() if byte_level else sorted({c for word in words for c in word})
    merges = []
    while len(merges) < 600:
        counts = Counter(pair for word in words for pair in pairwise(word))
        batch = [pair for pair, _ in counts.most_common(20)]
        merges += batch
        for word in words:
            for i in range(len(word) - 2, -1, -1):
                if tuple(word[i : i + 2]) in batch:
                    word[i : i + 2] = [word[i] + word[i + 1]]
    # Only a tokenizer that looks for whole pieces first can reach the last ones.
    unreachable = ["Ġ" + word for word in PIECES[:4]] if byte_level else ["\n\n\n", "\n\n\n\n"]
    tokens = dict.fromkeys([*alphabet, *(a + b for a, b in merges), *unreachable])
    return [token for token in tokens if token not in USER_DEFINED], merges


def metadata(kind):
    byte_level = kind not in ("spm", "gemma3", "phi3", "gemma4")
    normal, merges = train(byte_level)
    named_bytes = [] if byte_level else [f"<0x{b:02X}>" for b in range(256)]
    groups = [
        (CONTROL[:1], 2),
        (CONTROL[1:], 3),
        (USER_DEFINED, 4),
        (named_bytes, 6),
        (normal, 1),
        (["[PAD0]"], 5),
    ]
    keys = {
        "model": "gpt2" if byte_level else "gemma4" if kind == "gemma4" else "llama",
        "tokens": [token for tokens, _ in groups for token in tokens],
        "token_type": np.array([number for tokens, number in groups for _ in tokens]),
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if keys["model"] == "llama":
        keys["scores"] = 100 - np.arange(len(keys["tokens"])) // 3  # with ties, and of both signs
    else:
        keys["merges"] = [f"{a} {b}" for a, b in merges]
    if byte_level:
        keys["pre"] = kind
    if kind == "gemma3":
        keys["add_space_prefix"] = False
    general = {"general.architecture": "llama", "general.name": "Phi-3 test" if kind == "phi3" else "test"}
    return general | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def write(path: Path, kind, **changes):
    """A file without weights. A change to None removes that tokenizer key."""
    keys = metadata(kind) | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    entries = [(key, *shaped_model.encode(value)) for key, value in keys.items() if value is not None]
    data = b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries))
    data += b"".join(shaped_model.encode(key)[1] + struct.pack("<I", t) + body for key, t, body in entries)
    path.write_bytes(data + bytes(-len(data) % 32))
    return path


@contextmanager
def driver(path):
    """Gives a function that sends its keyword arguments as a request and returns the reply."""
    with subprocess.Popen(
        [BUILD / "text_driver", path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def ask(**request):
            process.stdin.write(json.dumps(request).encode())
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0
