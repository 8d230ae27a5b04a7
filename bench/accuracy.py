#!/usr/bin/env python3
"""Mean KL and top-token agreement of each device against llama.cpp and against `ref`, as a Markdown table.

    PYTHONPATH=tools bench/accuracy.py MODEL.gguf... [--devices cpu,opencl]

Needs llama-cpp-python.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import logits

PROSE = Path(logits.__file__).with_name("prose.txt")
CONTEXT = 1024


def from_wyrm(wyrm: Path, model: Path, device: str, n_tokens: int) -> logits.Logits:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "logits.bin"
        flags = ["-no-cnv", "-n", "0", "-c", str(CONTEXT), "--device", device, "--save-logits", str(saved)]
        subprocess.run([wyrm, "run", model, "-p", PROSE.read_text(), *flags], check=True, capture_output=True)
        return logits.read_saved(saved, n_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--devices", default="cpu,opencl")
    parser.add_argument("--wyrm", type=Path, default=Path("build/wyrm"))
    args = parser.parse_args()

    print("| Model | Tokens | Device | Against llama.cpp | Against `ref` |\n|---|---|---|---|---|")
    for model in args.models:
        tokens = json.loads(subprocess.check_output([args.wyrm, "tokenize", model, "-f", PROSE, "--ids"]))
        peer = logits.from_llama_cpp(model, tokens, CONTEXT)
        ref = from_wyrm(args.wyrm, model, "ref", len(tokens))
        print(f"| {model.stem} | {len(tokens)} | `ref` | {logits.agreement(peer, ref)} | |")
        for device in args.devices.split(","):
            ours = from_wyrm(args.wyrm, model, device, len(tokens))
            print(
                f"| | | `{device}` | {logits.agreement(peer, ours)} | {logits.agreement(ref, ours)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
