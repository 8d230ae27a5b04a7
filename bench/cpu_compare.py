#!/usr/bin/env python3
"""Times wyrm's CPU back end and llama.cpp side by side, and prints Markdown tables.

    cpu_compare.py [--threads N] [--rounds N] [--depths N,...] [--shrink N] [--types q4_0,...] [--tier NAME]

The peer is llama-cpp-python, which pip builds natively. Both engines get the same threads, an f16 cache,
flash attention, steps of 512 tokens and the same random-weight models of Qwen2.5-1.5B's shape. They take
turns, each in a fresh process, and every figure is the median of the rounds.

Reading a deep context would take far longer than the tests that follow it, so each engine reads 64 tokens and
their keys and values are copied to every position. This takes the programs cpu_depth and cpu_reads, which are
built beside wyrm with -DWYRM_TESTS=ON. For a quick look, --shrink N keeps one in N of the layers and of the
vocabulary.
"""

import argparse
import ctypes
import json
import os
import platform
import random
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHAPE = "qwen2.5-1.5b"
STEP, PAGE, CACHE_ROW_BYTES = 512, 64, 512
ENGINES = ("wyrm", "llama.cpp")


@dataclass
class Run:
    speeds: dict[str, float]
    peak_bytes: int
    seconds: float


def repeat_cache(state: bytes, times: int) -> bytes:
    """Lengthens a sequence that llama.cpp saved: a header, the cells, then keys and values by layer."""
    *header, cells = struct.unpack_from("<4I", state)
    at = 16 + 12 * cells
    transposed, layers = struct.unpack_from("<2I", state, at)
    if cells != PAGE or transposed:
        sys.exit("this llama.cpp saves sequences in another form; use llama-cpp-python 0.3.38")
    parts = [struct.pack("<4I", *header, cells * times)]
    parts += [struct.pack("<3I", position, 1, 0) for position in range(cells * times)]
    label = struct.pack("<IQ", 1, CACHE_ROW_BYTES)  # f16
    for _ in range(2 * layers):
        rows = state.index(label, at) + len(label)
        end = rows + cells * CACHE_ROW_BYTES
        parts += [state[at:rows], state[rows:end] * times]
        at = end
    return b"".join(parts)


def run_peer(model: str, threads: int, prompt: int, generate: int, depth: int) -> None:
    """What llama-bench does, with the output of `wyrm bench -o json`."""
    import llama_cpp as llama

    llama.llama_backend_init()
    loaded = llama.llama_model_load_from_file(model.encode(), llama.llama_model_default_params())
    params = llama.llama_context_default_params()
    params.n_ctx = depth + max(prompt, generate)
    params.n_batch = params.n_ubatch = STEP
    params.n_threads = params.n_threads_batch = threads
    params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
    context = llama.llama_init_from_model(loaded, params)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(loaded))

    def read(total: int, step: int) -> float:
        start = time.perf_counter()
        for done in range(0, total, step):
            count = min(step, total - done)
            tokens = (llama.llama_token * count)(*random.choices(range(vocabulary), k=count))
            if llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)) != 0:
                sys.exit("llama_decode failed")
        llama.llama_synchronize(context)
        return total / (time.perf_counter() - start)

    if depth:
        read(PAGE, STEP)
        saved = (ctypes.c_uint8 * llama.llama_state_seq_get_size(context, 0))()
        llama.llama_state_seq_get_data(context, saved, len(saved), 0)
        state = repeat_cache(bytes(saved), depth // PAGE)
        llama.llama_state_seq_set_data(
            context, (ctypes.c_uint8 * len(state)).from_buffer_copy(state), len(state), 0
        )
        if llama.llama_memory_seq_pos_max(llama.llama_get_memory(context), 0) != depth - 1:
            sys.exit("llama.cpp did not take the lengthened cache")
    rows = []
    for n_prompt, n_gen in ((prompt, 0), (0, generate)):
        if n_prompt + n_gen:
            rows.append({"n_gen": n_gen, "avg_ts": read(n_prompt + n_gen, 1 if n_gen else STEP)})
            llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, depth, -1)
    print(json.dumps(rows))


def check_peer() -> None:
    """A peer built without vector kernels would flatter wyrm many times over."""
    import llama_cpp as llama

    features = llama.llama_print_system_info().decode()
    if ("AVX2 = 1" if platform.machine() == "x86_64" else "NEON = 1") not in features:
        sys.exit(f"llama-cpp-python has no vector kernels ({features}); build it with pip on this machine")
    print(f"llama-cpp-python {llama.__version__}: {features}\n")


def run(args: argparse.Namespace, engine: str, model: Path, prompt: int, generate: int, depth: int) -> Run:
    if engine == "wyrm" and depth:
        command = [args.wyrm.with_name("cpu_depth"), model, args.threads, STEP, prompt, generate, depth]
        command += args.tier
    elif engine == "wyrm":
        command = [args.wyrm, "bench", model, "-dev", "cpu", "-t", args.threads, "-ub", STEP, "-r", 1]
        command += ["-p", prompt, "-n", generate, "--no-warmup", "-o", "json"]
        command += ["--kernels", *args.tier] if args.tier else []
    else:
        command = [sys.executable, __file__, "--peer", model, args.threads, prompt, generate, depth]
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(map(str, command))}")
    speeds = {"tg" if row["n_gen"] else "pp": row["avg_ts"] for row in json.loads(output)}
    print(f"{engine} {model.name} depth {depth}: {speeds}", file=sys.stderr)
    return Run(speeds, usage.ru_maxrss * 1024, time.perf_counter() - start)


def alternate(args: argparse.Namespace, model: Path, *test: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {engine: [] for engine in ENGINES}
    for number in range(args.rounds):
        for engine in reversed(ENGINES) if number % 2 else ENGINES:
            runs[engine].append(run(args, engine, model, *test))
    return runs


def model_for(folder: Path, mix: str, shrink: int) -> Path:
    path = folder / (f"1.5b-{mix}.gguf" if shrink == 1 else f"1.5b-{mix}-shrunk-{shrink}.gguf")
    if not path.exists():
        sys.path.append(str(ROOT / "tools"))
        import shaped_model

        arch, layers, width, hidden, heads, kv_heads, head, vocabulary, tied = shaped_model.SHAPES[SHAPE]
        shrunk = (arch, layers // shrink, width, hidden, heads, kv_heads, head, vocabulary // shrink, tied)
        shaped_model.SHAPES["shrunk"] = shrunk
        folder.mkdir(parents=True, exist_ok=True)
        shaped_model.write_model("shrunk", mix, path)
    with path.open("rb") as file:  # into the page cache
        while file.read(1 << 24):
            pass
    return path


def print_row(mix: str, test: str, runs: dict[str, list[Run]], figure: Callable[[Run], float]) -> None:
    cells, medians = [], []
    for engine in ENGINES:
        values = [figure(one) for one in runs[engine]]
        medians.append(statistics.median(values))
        cells.append(f"{medians[-1]:.4g} ({min(values):.4g}-{max(values):.4g})")
    print(f"| {mix.upper()} | {test} | {' | '.join(cells)} | {medians[0] / medians[1]:.2f} |", flush=True)


def compare(args: argparse.Namespace, mix: str) -> None:
    shrink = args.shrink
    model = model_for(args.models, mix, shrink)
    for depth in map(int, args.depths.split(",")):
        runs = alternate(args, model, args.prompt, args.generate, depth)
        note = (f" at depth {depth}" if depth else "") + (f", 1/{shrink} model" if shrink > 1 else "")
        print_row(mix, f"pp{args.prompt}{note}", runs, lambda one: one.speeds["pp"])
        print_row(mix, f"tg{args.generate}{note}", runs, lambda one: one.speeds["tg"])
        if shrink == 1 and not depth:
            note = f"peak MB, for a file of {model.stat().st_size / 1e6:.0f}"
            print_row(mix, note, runs, lambda one: one.peak_bytes / 1e6)
            print_row(mix, "first token, s", alternate(args, model, 1, 0, 0), lambda one: one.seconds)
            reads = [args.wyrm.with_name("cpu_reads"), model, str(args.threads), *args.tier]
            share = subprocess.check_output(reads, text=True).strip()
            print(f"| {mix.upper()} | tg, of a plain read | {share} | | |", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        run_peer(sys.argv[2], *map(int, sys.argv[3:]))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wyrm", type=Path, default=ROOT / "build" / "wyrm")
    parser.add_argument("--models", type=Path, default=ROOT / ".test" / "cache", help="made here if absent")
    parser.add_argument("--types", default="q4_0,q8_0,q4_k_m")
    parser.add_argument(
        "--tier", nargs=1, default=[], help="of wyrm's kernels, to match a peer that was built for less"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--depths", default="0,4096", help=f"multiples of {PAGE}")
    parser.add_argument("--shrink", type=int, default=1, choices=(1, 2, 4, 7, 14, 28))
    args = parser.parse_args()
    check_peer()
    print(f"| Type | Test, {args.threads} threads | wyrm | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for mix in args.types.split(","):
        compare(args, mix)


if __name__ == "__main__":
    main()
