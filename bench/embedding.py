#!/usr/bin/env python3
"""Times `wyrm embed` and llama.cpp's llama-embedding on the same passages, and prints a Markdown table.

    embedding.py LLAMA_EMBEDDING MODEL.gguf... [--passages N] [--threads N] [--rounds N] [--wyrm PATH]

Passages are 20 to 120 words of prose. Each figure is a whole process, and the median of rounds in which the
two take turns. wyrm prints every vector, and llama.cpp only a few values of each. llama.cpp gets the fastest
of its settings, as found on a twentieth of the passages. Build it natively, or it will flatter wyrm.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_SETTINGS = [
    f"-fa {fused} -c {rows} -b {rows} -ub {rows}" for fused in ("on", "off") for rows in (256, 512)
]


def write_passages(path: Path, count: int) -> Path:
    words, rng = (ROOT / "tools/prose.txt").read_text().split() * 2, random.Random(1)
    starts = [rng.randrange(len(words) // 2) for _ in range(count)]
    path.write_text("\n".join(" ".join(words[at : at + rng.randint(20, 120)]) for at in starts))
    return path


def timed(command: list[object]) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done


def compare(args: argparse.Namespace, model: Path, passages: Path, sample: Path) -> str:
    ours = [args.wyrm, "embed", model, "-f", passages, "-t", args.threads, "-dev", "cpu", "--json"]
    peer = [args.peer, "-m", model, "-t", args.threads, "--no-warmup"]
    best = min(PEER_SETTINGS, key=lambda flags: timed([*peer, "-f", sample, *flags.split()])[0])
    rounds = [(timed(ours), timed([*peer, "-f", passages, *best.split()])) for _ in range(args.rounds)]
    our_seconds, their_seconds = (statistics.median(run[side][0] for run in rounds) for side in (0, 1))
    our_tokens = json.loads(rounds[0][0][1].stdout)["usage"]["total_tokens"]
    their_tokens = sum(map(int, re.findall(r"batch_decode: n_tokens = (\d+)", rounds[0][1][1].stderr)))
    return (
        f"| {model.name} | {our_tokens}; {their_tokens} | {our_seconds:.2f} | {their_seconds:.2f} "
        f"| {their_seconds / our_seconds:.2f} | `{best}` |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wyrm", type=Path, default=ROOT / "build/wyrm")
    args = parser.parse_args()
    print("| Model | Tokens that each read | wyrm, s | llama.cpp, s | Ratio | llama.cpp's settings |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        passages = write_passages(Path(folder) / "passages", args.passages)
        sample = write_passages(Path(folder) / "sample", max(args.passages // 20, 10))
        for model in args.models:
            print(compare(args, model, passages, sample), flush=True)


if __name__ == "__main__":
    main()
