#!/usr/bin/env python3
"""Times wyrm's OpenCL back end and llama.cpp's Vulkan back end on the same GPU, and prints Markdown tables.

    PYTHONPATH=tools bench/gpu_compare.py --peer PATH/TO/llama-bench [--wyrm build/wyrm] [--earlier WYRM]

tools/pack_gpu_peer.sh packs the peer. Both get an f16 cache and the same random-weight models, and the peer
has flash attention on. They take turns, each in a fresh process, and every figure is the median of all its
repetitions. --earlier adds a table for another build of wyrm.
"""

import argparse
import json
import os
import statistics
import subprocess
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import shaped_model

MODELS = ["qwen2.5-1.5b:q4_0", "qwen2.5-1.5b:q8_0", "qwen2.5-1.5b:q4_k_m", "qwen2.5-7b:q4_k_m"]
MODELS += ["qwen3-4b:q4_k_m", "qwen3.5-2b:q4_0", "lfm2-1.2b:q4_0", "gemma4-e2b:q4_0"]
MODELS += ["qwen3-30b-a3b:q4_0:12", "qwen3-30b-a3b:q4_k_m:12"]
DEPTH = 8192
NO_MATRIX_CORES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
# What an untuned Adreno starts with, of the variants that another GPU can run.
ADRENO_KERNELS = "gemm_int8,grouped_int8,few_int8,gemv_int8,flash,two_gemm"

Key = tuple[str, bool, int]  # engine, whether it is a prompt, depth


def make_model(folder: Path, name: str) -> Path:
    shape, mix, *layers = name.split(":")
    path = folder / f"{name.replace(':', '-')}.gguf"
    if not path.exists():
        shaped_model.write_model(shape, mix, path.with_suffix(".part"), int(layers[0]) if layers else 0)
        path.with_suffix(".part").rename(path)
    return path


def compare(args: argparse.Namespace, model: Path) -> dict[Key, float]:
    samples: dict[Key, list[float]] = defaultdict(list)

    def measure(engine: str, *command: object, env: dict[str, str] | None = None) -> None:
        words = [*command, "-m", model, "-r", args.repetitions, "-p", 512, "-n", 128, "-o", "json"]
        for row in json.loads(subprocess.check_output(list(map(str, words)), env=os.environ | (env or {}))):
            samples[engine, row["n_prompt"] > 0, row["n_depth"]] += row["samples_ts"]

    ours, peer, depths = ("bench", "--device", "gpu"), (args.peer, "-ngl", 99, "-fa", 1), ("-d", f"0,{DEPTH}")
    for _ in range(args.rounds):
        measure("wyrm", args.wyrm, *ours, *depths)
        measure("peer", *peer, *depths, env=NO_MATRIX_CORES)
        if args.earlier:
            measure("earlier", args.earlier, *ours, *depths)
    measure("cores", *peer)
    measure("adreno", args.wyrm, *ours, "--kernels", ADRENO_KERNELS)
    return {key: statistics.median(values) for key, values in samples.items()}


def pair(speed: dict[Key, float], engine: str, depth: int = 0, against: str = "") -> str:
    if against:
        return " / ".join(f"{speed[engine, p, depth] / speed[against, p, depth]:.2f}" for p in (True, False))
    return " / ".join(f"{speed[engine, p, depth]:.0f}" for p in (True, False))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--wyrm", type=Path, default=Path("build/wyrm"))
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--models", type=Path, default=Path(".test/cache"), help="the folder to keep them in")
    parser.add_argument("--only", nargs="+", default=MODELS, metavar="SHAPE:MIX[:LAYERS]")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repetitions", type=int, default=5)
    args = parser.parse_args()

    args.models.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        models = [made.result() for made in [pool.submit(make_model, args.models, m) for m in args.only]]
    deep = f"at depth {DEPTH}"
    print_heading(
        "Model", "wyrm", "llama.cpp", "Ratio", f"wyrm {deep}", "Ratio", "Matrix cores on", "Adreno's kernels"
    )
    speeds = {}
    for model in models:
        s = speeds[model.stem] = compare(args, model)
        shallow = pair(s, "wyrm"), pair(s, "peer"), pair(s, "wyrm", 0, "peer")
        deeper = pair(s, "wyrm", DEPTH), pair(s, "wyrm", DEPTH, "peer")
        print_row(model.stem, *shallow, *deeper, pair(s, "cores"), pair(s, "adreno"))
    if args.earlier:
        print()
        print_heading("Model", "wyrm against the earlier build", deep)
        for name, s in speeds.items():
            print_row(name, pair(s, "wyrm", 0, "earlier"), pair(s, "wyrm", DEPTH, "earlier"))


if __name__ == "__main__":
    main()
