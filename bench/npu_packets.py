#!/usr/bin/env python3
"""Counts what the shipped Hexagon kernels do at a model's shapes, and estimates a speed from that.

PYTHONPATH=tools:tests bench/npu_packets.py qwen2.5-1.5b [--step ROWS@DEPTH]...

Nothing is timed. Needs a build with WYRM_TESTS; tests/npu/counting.py has the method.
"""

import argparse
import tempfile
from pathlib import Path

import shaped_model
from npu.counting import CACHE_TYPES, Count, count_steps

# An 8 Gen 3 (v75), from published measurements.
CLOCK, CYCLES_A_PACKET, FOUR_THREADS = 1.5e9, 2, 3.09
HMX_FLOPS, DMA_BYTES, CACHE_BYTES = 12e12, 46e9, 26e9
OP_SECONDS, CALL_SECONDS = 5e-6, 300e-6
ASSUMPTIONS = (
    f"Estimates assume {CLOCK / 1e9} GHz, {CYCLES_A_PACKET} cycles a packet with no other stall, "
    f"{FOUR_THREADS} times one thread's speed from four,\nHMX at {HMX_FLOPS / 1e12:g} TFLOPS on one of them, "
    f"{DMA_BYTES / 1e9:g} GB/s by DMA and {CACHE_BYTES / 1e9:g} through the cache, "
    f"{OP_SECONDS * 1e6:g} us an op and {CALL_SECONDS * 1e6:g} us a step.\n"
    "The higher speed has each op's vector work, HMX and memory overlap fully, and the lower not at all."
)


def seconds(count: Count) -> tuple[float, float]:
    """With everything overlapped, and with nothing."""
    vectors = count.packets * CYCLES_A_PACKET / CLOCK / FOUR_THREADS
    hmx = count.hmx_tiles * 2 * 32**3 / HMX_FLOPS
    memory = count.dma_bytes / DMA_BYTES + count.cache_bytes / CACHE_BYTES
    return OP_SECONDS + max(vectors + hmx / FOUR_THREADS, hmx, memory), OP_SECONDS + vectors + hmx + memory


def report(rows: int, depth: int, counts: list[Count]) -> None:
    print(f"\n{rows} rows at depth {depth}")
    print("op            rows times     packets  DMA MB cache MB HMX tiles      us")
    for c in counts:
        print(
            f"{c.op:<13}{c.rows:>5}{c.times:>6}{c.packets:>12,}{c.dma_bytes / 1e6:>8.2f}"
            f"{c.cache_bytes / 1e6:>9.2f}{c.hmx_tiles:>10,}{seconds(c)[0] * 1e6:>8.0f}"
        )
    high, low = (rows / (CALL_SECONDS + sum(c.times * seconds(c)[i] for c in counts)) for i in (0, 1))
    packets = sum(c.times * c.packets for c in counts)
    dma, cached = sum(c.times * c.dma_bytes for c in counts), sum(c.times * c.cache_bytes for c in counts)
    print(f"step: {packets / 1e6:.1f} M packets, {dma / 1e6:.0f} MB by DMA, {cached / 1e6:.0f} MB cached")
    print(f"estimate: {low:.1f} to {high:.1f} tokens a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=shaped_model.SHAPES)
    parser.add_argument("--step", action="append", help="default: 512@0, 1@64 and 1@4096")
    parser.add_argument("--mix", default="q4_0", choices=shaped_model.FILE_TYPES)
    parser.add_argument("--tier", default="hmx", choices=["integer", "qfloat", "hmx"])
    parser.add_argument("--cache", default="f16", choices=CACHE_TYPES)
    parser.add_argument("--no-dma", action="store_true", help="as if the firmware withheld it")
    args = parser.parse_args()
    steps = [(int(s.split("@")[0]), int(s.split("@")[1])) for s in args.step or ["512@0", "1@64", "1@4096"]]
    with tempfile.TemporaryDirectory() as folder:
        counted = count_steps(
            Path(folder), args.shape, steps, args.mix, args.tier, args.cache, not args.no_dma
        )
    for (rows, depth), counts in zip(steps, counted, strict=True):
        report(rows, depth, counts)
    print(f"\n{ASSUMPTIONS}")


if __name__ == "__main__":
    main()
