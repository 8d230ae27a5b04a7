#!/usr/bin/env python3
"""Estimates, not measurements, for whole steps on the Arm tiers: of the rows that generation and drafts run.

    cpu_arm_steps.py [--shape NAME] [--mix NAME] [--tier NAME] [--rows 1,2,3,4,128] [--depth N]

QEMU counts how often the kernels execute each block of instructions, in real layers and a slice of the output
head. llvm-mca gives each block's cycles as if it were a loop, with every load from the first-level cache.
"""

import argparse
import math
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cpu_arm_loops
import shaped_model
from cpu_arm_loops import CORES, output_of

# Six fast cores at 3 GHz, of which a step keeps 85% busy, and what an 8 Gen 3's cores read from memory.
CYCLES_A_SECOND = 6 * 3e9 * 0.85
BYTES_A_SECOND = 45e9
# The fewest layers that hold each kind, and the rows of the head that are counted.
LAYERS = {"qwen3.5-2b": 4, "gemma3-1b": 6, "gemma4-e2b": 10, "lfm2-1.2b": 3}
VOCABULARY = 4096
RARE = 1e-4  # blocks with less of a step's instructions are taken at two instructions a cycle


@dataclass
class Step:
    blocks: dict[tuple[str, ...], int]  # and how often each ran
    functions: Counter[str]  # instructions

    def cycles(self, core: str) -> float:
        total = sum(self.functions.values())
        common = [block for block, count in self.blocks.items() if count * len(block) >= RARE * total]
        rare = total - sum(self.blocks[block] * len(block) for block in common)
        each = cpu_arm_loops.cycles_of_each([list(block) for block in common], core)
        return rare / 2 + sum(self.blocks[block] * cycles for block, cycles in zip(common, each, strict=True))


def trace(program: Path, *words: object) -> list[Step]:
    """The steps that cpu_steps takes with these arguments."""
    flags = ["--no-show-raw-insn", "--mattr=+dotprod,+i8mm,+fullfp16", "-d"]
    listing = re.findall(
        r"^ *([0-9a-f]+):\s+(.*?)(?: *//.*)?$", output_of("llvm-objdump-19", *flags, program), re.M
    )
    code = {int(address, 16): text for address, text in listing}
    emulator = ["qemu-aarch64", "-cpu", "max,sve=off,sme=off", "-d", "in_asm,exec,nochain"]
    lengths: Counter[int] = Counter()
    runs: list[Counter[bytes]] = []
    counting, first = False, 0
    with subprocess.Popen([*emulator, str(program), *map(str, words)], stderr=subprocess.PIPE) as child:
        assert child.stderr
        for line in child.stderr:
            if line.startswith(b"Trace"):
                if line.endswith(b" cpu_submit\n") and not counting:
                    runs.append(Counter())
                counting = (counting or line.endswith(b" cpu_submit\n")) and not line.endswith(
                    b" cpu_reserve\n"
                )
                if counting:
                    runs[-1][line] += 1
            elif line.startswith(b"IN:"):
                first = 0
            elif line.startswith(b"0x"):
                first = first or int(line.split(b":")[0], 16)
                lengths[first] = max(lengths[first], (int(line.split(b":")[0], 16) - first) // 4 + 1)
    if child.returncode != 0:
        raise RuntimeError(f"{program} failed with {words}")
    steps = [Step(Counter(), Counter()) for _ in runs]
    for step, run in zip(steps, runs, strict=True):
        for line, count in run.items():
            start = int(line.split(b"/")[1], 16)
            step.blocks[tuple(code[start + 4 * i] for i in range(lengths[start]))] += count
            step.functions[line.split(b"]")[1].strip().decode()] += count * lengths[start]
    return steps


def weights_of(shape: shaped_model.Shape, mix: str) -> tuple[int, float]:
    """How many the layers have, and the bytes that a step reads."""
    model = shaped_model.Model(shape, mix)
    shaped_model.ARCHITECTURES[model.arch](model)
    head = "token_embd.weight" if shape[8] else "output.weight"
    read = [
        (name, math.prod(dims), kind) for name, dims, kind in model.tensors if name == head or "blk." in name
    ]
    sizes = {kind: size / count for kind, (_, count, size, _) in shaped_model.TYPES.items()}
    in_layers = sum(count for name, count, _ in read if name != head)
    return in_layers, sum(count * sizes.get(kind, 4) for _, count, kind in read)


def write_sample(name: str, mix: str, path: Path) -> shaped_model.Shape:
    whole = shaped_model.SHAPES[name]
    sample = shaped_model.SHAPES["sample"] = (
        whole[0],
        LAYERS.get(name, 1),
        *whole[2:7],
        VOCABULARY,
        whole[8],
    )
    shaped_model.write_model("sample", mix, path)
    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", choices=shaped_model.SHAPES, default="qwen2.5-1.5b")
    parser.add_argument("--mix", choices=shaped_model.FILE_TYPES, default="q4_0")
    parser.add_argument("--tier", choices=["neon", "dotprod", "i8mm"], default="i8mm")
    parser.add_argument(
        "--rows", default="1,2,3,4,128", help="steps of over 16 are prompts, without the head"
    )
    parser.add_argument("--depth", type=int, default=64)
    parser.add_argument(
        "--build", type=Path, default=cpu_arm_loops.ROOT / ".test", help="where to cross-build"
    )
    args = parser.parse_args()
    folder, rows, whole = (
        args.build / "aarch64-clang",
        list(map(int, args.rows.split(","))),
        shaped_model.SHAPES[args.shape],
    )
    cpu_arm_loops.cross_build("clang", folder)
    with tempfile.NamedTemporaryFile() as file:
        sample = write_sample(args.shape, args.mix, Path(file.name))
        layers = trace(folder / "cpu_steps", file.name, args.tier, "layers", args.depth, *rows)
        heads = trace(folder / "cpu_steps", file.name, args.tier, "head", 0, *(min(n, 16) for n in rows))
    (weights, size), (counted, _) = weights_of(whole, args.mix), weights_of(sample, args.mix)
    print(f"Estimates for {args.shape} in {args.mix} on {args.tier}, at depth {args.depth}.")
    print(f"Millions of cycles a step, and rows a second at {CYCLES_A_SECOND:.3g} cycles a second in all,")
    print(f"unless reading {size / 1e6:.0f} MB at {BYTES_A_SECOND / 1e9:.0f} GB/s takes longer (*).\n")
    print(f"| Rows | {' | '.join(CORES)} | Most instructions in |")
    print(f"|{'---|' * (2 + len(CORES))}")
    for n, layer, head in zip(rows, layers, heads, strict=True):
        cells = []
        for core in CORES:
            cycles = (
                layer.cycles(core) * weights / counted + (n <= 16) * head.cycles(core) * whole[7] / VOCABULARY
            )
            computing, reading = cycles / CYCLES_A_SECOND, size / BYTES_A_SECOND
            cells.append(
                f"{cycles / 1e6:.0f}, {n / max(computing, reading):.0f}{'*' * (reading > computing)}"
            )
        total = sum(layer.functions.values())
        busiest = ", ".join(f"{name} {count / total:.0%}" for name, count in layer.functions.most_common(3))
        print(f"| {n} | {' | '.join(cells)} | {busiest} |", flush=True)


if __name__ == "__main__":
    main()
