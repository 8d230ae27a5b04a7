#!/usr/bin/env python3
"""Times wyrm's OpenCL back end and llama.cpp's Vulkan back end on the same GPU, and prints Markdown tables.

    PYTHONPATH=tools bench/gpu_compare.py --peer PATH/TO/llama-bench [--wyrm build/wyrm] [--models FOLDER]

tools/pack_gpu_peer.sh packs the peer. Both get an f16 cache, flash attention and the same random-weight
models. They take turns, each in a fresh process, and every figure is the median of all its repetitions.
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

MODELS = [
    ("qwen2.5-1.5b", "q4_0"),
    ("qwen2.5-1.5b", "q8_0"),
    ("qwen2.5-1.5b", "q4_k_m"),
    ("qwen2.5-7b", "q4_k_m"),
]
DEPTH = 8192
NO_MATRIX_CORES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
# What an untuned Adreno starts with.
ADRENO_KERNELS = "gemm_int8,few_int8,gemv_int8,flash,two_gemm"

Samples = dict[tuple[str, str], list[float]]  # by engine and test


def make_model(folder: Path, shape: str, mix: str) -> Path:
    path = folder / f"{shape}-{mix}.gguf"
    if not path.exists():
        shaped_model.write_model(shape, mix, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def measure(samples: Samples, engine: str, command: list[str], extra: dict[str, str] | None = None) -> None:
    output = subprocess.check_output([*command, "-o", "json"], env={**os.environ, **(extra or {})})
    for row in json.loads(output):
        test = "pp" if row["n_prompt"] else "deep" if row["n_depth"] else "tg"
        samples[engine, test] += row["samples_ts"]


def compare(args: argparse.Namespace, model: Path) -> dict[tuple[str, str], float]:
    common = ["-m", str(model), "-r", str(args.repetitions), "-p", "512", "-n", "128"]
    ours = [str(args.wyrm), "bench", "--device", "gpu", *common]
    peer = [str(args.peer), "-ngl", "99", "-fa", "1", *common]
    samples: Samples = defaultdict(list)
    for _ in range(args.rounds):
        measure(samples, "wyrm", [*ours, "-p", "0", "-d", f"0,{DEPTH}"])
        measure(samples, "wyrm", [*ours, "-n", "0"])
        measure(samples, "peer", peer, NO_MATRIX_CORES)
    measure(samples, "cores", peer)
    measure(samples, "adreno", [*ours, "--kernels", ADRENO_KERNELS])
    return {key: statistics.median(values) for key, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--wyrm", type=Path, default=Path("build/wyrm"))
    parser.add_argument("--models", type=Path, default=Path(".test/cache"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repetitions", type=int, default=5)
    args = parser.parse_args()

    args.models.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        models = [made.result() for made in [pool.submit(make_model, args.models, *m) for m in MODELS]]
    print(
        "| Model | wyrm | llama.cpp, matrix cores off | on | Ratio | "
        f"tg128 at depth {DEPTH} | Adreno's default kernels |\n|---|---|---|---|---|---|---|"
    )
    for model in models:
        speed = compare(args, model)
        pair = {engine: f"{speed[engine, 'pp']:.0f} / {speed[engine, 'tg']:.0f}" for engine, _ in speed}
        prompt_ratio = speed["wyrm", "pp"] / speed["peer", "pp"]
        token_ratio = speed["wyrm", "tg"] / max(speed["peer", "tg"], speed["cores", "tg"])
        deep = speed["wyrm", "deep"]
        print(
            f"| {model.stem} | {pair['wyrm']} | {pair['peer']} | {pair['cores']} | "
            f"{prompt_ratio:.2f} / {token_ratio:.2f} | {deep:.0f} ({deep / speed['wyrm', 'tg']:.0%}) | "
            f"{pair['adreno']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
