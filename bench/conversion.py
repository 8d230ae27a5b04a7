"""How closely a converted model follows its checkpoint: wyrm's and llama.cpp's logits and tokens against a
NumPy forward pass and Hugging Face's tokenizer. Needs huggingface_hub, tokenizers and llama-cpp-python.

PYTHONPATH=tools python bench/conversion.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import checkpoint_reference as reference
import numpy as np
from huggingface_hub import snapshot_download
from llama_cpp import Llama
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
TEXT = (
    "The harbour froze in the winter of 1947, and for 12 weeks no ship could leave. The café by the quay "
    "stayed open; its owner didn't mind, since the sailors had nowhere else to go.\n\n"
    "def mean(values):\n    total = 0\n    for value in values:\n        total += value\n"
    "    return total / len(values)\n\nWater boils at 100 °C at sea level, and at a lower temperature on a "
    "mountain, because the air there presses on it less."
)


def wyrm(*args: object) -> str:
    command = [str(ROOT / "build" / "wyrm"), *map(str, args)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, errors="replace").stdout


def compare(folder: Path, model: str) -> None:
    tokens = list(Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(TEXT).ids)
    weights: dict[str, reference.Array] = {}
    for shard in folder.glob("*.safetensors"):
        weights |= reference.read_safetensors(shard)
    expected = reference.logits(json.loads((folder / "config.json").read_text()), weights, tokens)

    def report(name: str, its_tokens: list[int], got: reference.Array) -> None:
        agreement = (got.argmax(-1) == expected.argmax(-1)).mean()
        print(f"{name}: {len(tokens)} tokens, the same: {its_tokens == tokens}; ", end="")
        print(f"mean KL {reference.mean_kl(expected, got):.5f}, same top token {agreement:.1%}")

    with tempfile.NamedTemporaryFile() as saved:
        wyrm("run", model, "-q", "-dev", "ref", "-no-cnv", "-p", TEXT, "-n", 1, "--save-logits", saved.name)
        got = np.fromfile(saved.name, np.float32).reshape(expected.shape)
    report("wyrm (ref)", json.loads(wyrm("tokenize", model, "-p", TEXT, "--ids")), got)
    peer = Llama(model, logits_all=True, verbose=False, n_threads=1, n_threads_batch=1)
    peer.eval(tokens)
    report("llama.cpp", peer.tokenize(TEXT.encode()), peer.scores[: len(tokens)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", metavar="OWNER/REPO")
    repo = parser.parse_args().repo
    wanted = ["config.json", "tokenizer.json", "model*.safetensors"]
    compare(Path(snapshot_download(repo, allow_patterns=wanted)), wyrm("pull", repo).strip())
