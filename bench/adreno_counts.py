#!/usr/bin/env python3
"""Counts what Mesa's Adreno compiler makes of the kernels that a model launches, and estimates speeds.

    PYTHONPATH=tools bench/adreno_counts.py qwen2.5-1.5b:q4_0 [--steps 512@0,1@4096] [--first VARIANT]

It needs a build with tests (take_steps, check_kernels, adreno_shim). Nothing here is a measurement.

A slot is one instruction, or one idle cycle, of one lane; arithmetic on halves counts half. Registers hold
four floats. A kernel's hot loops are those that are largely multiplications, and run as often as the
launch's multiply-adds (MACs) require. All its other code counts once, with both sides of each branch.

A launch is taken to last as long as the slowest of its slots, its bytes from memory and its bytes from local
memory, plus a gap. Waiting for loads is not counted, and Qualcomm's compiler is not Mesa's.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from math import comb, prod
from pathlib import Path

import adreno_compiler
import adreno_programs
import shaped_model
from adreno_programs import Launch, Program

ROOT = Path(__file__).resolve().parent.parent
GAP_SECONDS = 8e-6
LOCAL_BYTES_PER_SLOT = 0.5  # 128 bytes a clock for 256 lanes; no measurement is published
BUSY_SHARE = 0.8
SHARED_BYTES = 32 << 10  # the local memory of one core


@dataclass
class Chip:
    slots: float  # a second: lanes times the clock
    bytes: float  # a second, as the best engines sustain in generation
    broadcasts: bool  # whether a wave reads one local address at the price of one lane

    def __str__(self) -> str:
        local = f"{LOCAL_BYTES_PER_SLOT} local bytes a slot{', broadcasts apart' if self.broadcasts else ''}"
        slots = f"{self.slots / 1e12:.2f} T slots a second, {BUSY_SHARE:.0%} of them used"
        return f"{slots}; {self.bytes / 1e9:.0f} GB/s; {local}; {GAP_SECONDS * 1e6:.0f} us a launch."


CHIPS = {730: Chip(1024 * 0.82e9, 38e9, False), 750: Chip(1536 * 0.9e9, 55e9, False)}
CHIPS[830] = Chip(1536 * 1.1e9, 56e9, True)


@dataclass
class Code:
    slots: float = 0
    other_slots: float = 0  # those between branches where little is multiplied
    idle: int = 0
    macs: int = 0
    local_bytes: int = 0


@dataclass
class Kernel:
    arguments: list[str]
    registers: int
    waves: int  # that the registers allow
    width: int  # of a wave
    local_bytes: int
    private_bytes: int
    hot: Code
    rest: Code
    text: str


def count(lines: list[str]) -> Code:
    bytewise = any("dp4acc" in line for line in lines)
    code, at_branch = Code(), Code()
    for line in lines:
        found = re.fullmatch(r"((?:\(\w+\) ?)*)([a-z][\w.]*)( .*)?", line)
        if not found:
            continue
        flags, name, operands = found[1], found[2], found[3] or ""
        repeats, nops = (
            int(n[1]) if (n := re.search(rf"{word}(\d)", flags)) else 0 for word in ("rpt", "nop")
        )
        halves = re.fullmatch(r"(mad\.f16|mul\.f|add\.f)", name) and not re.search(r"\br\d", operands)
        code.slots += (1 + repeats) * (0.5 if halves else 1) + nops
        code.idle += nops + (1 + repeats if name == "nop" else 0)
        if name.startswith("dp4acc" if bytewise else ("mad.f", "mul.f")):
            code.macs += (1 + repeats) * (4 if bytewise else 1)
        if name.startswith("ldl."):
            code.local_bytes += int(operands.split()[-1]) * int(name[5:]) // 8
        if "#l" in operands or line is lines[-1]:
            code.other_slots += code.slots - at_branch.slots if code.macs - at_branch.macs < 32 else 0
            at_branch = replace(code)
    return code


def split_hot(lines: list[str]) -> tuple[Code, Code]:
    """A loop runs from a label to the last branch back to it, less the loops inside it."""
    labels = {line[:-1]: at for at, line in enumerate(lines) if re.fullmatch(r"l\d+:", line)}
    targets = (
        (labels[found[1]], at) for at, line in enumerate(lines) if (found := re.search(r"#(l\d+)", line))
    )
    loops = {start: end for start, end in targets if start < end}
    parts = defaultdict(list)
    for at, line in enumerate(lines):
        parts[max((start for start, end in loops.items() if start <= at <= end), default=-1)].append(line)
    counts = {start: count(part) for start, part in parts.items() if start >= 0}
    most = max((code.macs for code in counts.values()), default=0)
    prices = {start: code.slots / code.macs for start, code in counts.items() if 3 * code.macs > most}
    hot = {start for start, price in prices.items() if price < 2.5 * min(prices.values())}
    return (
        count([line for start in hot for line in parts[start]]),
        count([line for start in parts.keys() - hot for line in parts[start]]),
    )


@cache
def parse(listing: str, name: str) -> Kernel:
    def number(pattern: str, text: str) -> int:
        return int(([0, *re.findall(pattern, text, re.M)])[-1])

    signature = next(line for line in listing.splitlines() if f"@{name}(" in line)
    memory = re.findall(r"^memory (\w+) (\d+) (\d+)", listing, re.M)
    texts = re.split(r"^(?=Native code)", listing, flags=re.M)[1:]
    text, (_, private, local) = next(x for x in zip(texts, memory, strict=True) if x[1][0] == name)
    # The preamble runs once for the whole launch.
    lines = re.split(r"shpe\n|^Native.*\n", text.split("; CL: outputs")[-2], flags=re.M)[-1].splitlines()
    end = max(at for at, line in enumerate(lines) if re.fullmatch(r"(\(\w+\))*end", line))
    hot, rest = split_hot(lines[:end])
    if name == "gemm_wave_int8":  # whose dots adreno_compiler.py has disguised
        hot.macs = 32 * 32
    return Kernel(
        re.findall(r"%([\w.]+)[,)]", signature),
        number(r"(\d+) full", text),
        number(r"(\d+) max_waves", text),
        64 << number(r"(\d+) double_threadsize", text),
        int(local),
        int(private),
        hot,
        rest,
        "\n".join(lines[:end]),
    )


def weight_bytes(form: int) -> float:
    """Of one weight, as kernels/shared.h packs it."""
    bits = (form & 63) + (form >> 6 & 3)
    return bits / 8 + (
        0 if bits > 8 else (2.5 if form & 0x200 else 4 if form & 0x900 else 2) / (32 << (form >> 13))
    )


@dataclass
class Counted:
    launch: Launch
    kernel: Kernel
    macs: float = 0  # padding included
    bytes: float = 0
    repeats: int = 1  # of the hot loops, where there are no MACs to go by
    short_trips: float = 0  # further trips round them, on which the multiplications are skipped

    def argument(self, name: str, word: int = 0) -> int:
        return self.launch.arguments[self.kernel.arguments.index(name)][word]

    def step_rows(self) -> list[int]:
        """Their positions."""
        step, view = self.launch.step, 4 * self.argument("view")
        return [step[view + 4 * row + 5] for row in range(step[view])]

    def tiles_of_routes(self, size: int) -> float:
        """For `group_routes`: how many are expected, if every row chooses its experts at random."""
        rows, experts = len(self.step_rows()), self.launch.groups[0]
        p = self.argument("used") / experts
        return experts * sum(
            comb(rows, n) * p**n * (1 - p) ** (rows - n) * -(-n // size) for n in range(rows + 1)
        )

    def size_up(self, peers: int, before: "Counted") -> None:
        """`peers` launches share this one's work."""
        x, defined = self.launch, self.launch.program.defined
        if x.kernel == "gemv":
            tokens, cols = x.groups[0] * defined("TOKENS"), self.argument("more", 12)
            weights = x.groups[1] * (8 << self.argument("tile_shift")) * cols
            self.macs, self.bytes = tokens * weights, x.groups[0] * weights * weight_bytes(defined("FORM"))
        elif x.kernel == "grouped":
            weights, tokens = self.argument("panels") * 64 * self.argument("cols"), defined("TOKENS")
            tiles, padded = (before.tiles_of_routes(size) for size in (tokens, 8 // defined("ROWS")))
            self.macs = padded * 8 // defined("ROWS") * weights
            self.bytes = tiles * weights * weight_bytes(defined("FORM"))
            self.short_trips = (tiles * tokens * weights - self.macs) / self.kernel.hot.macs
        elif x.kernel.startswith("gemm"):
            rows, cols = defined("ROWS", 32 if defined("SLOTS") else 8), self.argument("cols")
            self.macs = prod(x.groups) * x.lanes * defined("TOKENS", 1) * rows * cols / defined("K_WAVES", 1)
            weights = x.groups[1] * (64 if x.kernel == "gemm_half" else rows) * cols
            self.bytes = weights * (weight_bytes(defined("FORM")) if x.kernel == "gemm" else self.expanded())
        elif x.kernel.startswith("expand"):
            self.bytes = (
                x.groups[1] * 64 * self.argument("cols") * (weight_bytes(defined("FORM")) + self.expanded())
            )
        elif x.kernel.startswith("stage"):
            together = self.argument("together") if x.kernel == "stage" else 1
            self.bytes = x.groups[0] * together * self.argument("cols") * 5.5
            self.repeats = 8 if defined("INT8") and self.argument("whole") else 1  # the search for a scale
        elif "window" in self.kernel.arguments:
            seen = [min(position + 1, self.argument("window")) for position in self.step_rows()]
            size, scores = defined("HEAD_SIZE"), sum(seen) * self.argument("heads") / peers
            cache_bytes = max(seen) * self.argument("kv_heads") * size * 4 / peers
            self.macs, self.bytes = {
                "flash": (2 * scores * size, cache_bytes),
                "cut_squares": (0, 2 * cache_bytes),
            }.get(x.kernel, (scores * size, cache_bytes / 2 + scores * 2.25))
        elif x.kernel.startswith("delta"):
            state = x.groups[1] * defined("SIZE") ** 2
            self.macs, self.bytes = 4 * state * len(self.step_rows()), 8 * state

    def expanded(self) -> float:
        """Bytes of an expanded weight."""
        return 1.25 if self.launch.program.defined("INT8") else 2

    @property
    def trips(self) -> float:
        """Round the hot loops, summed over lanes."""
        each = self.kernel.hot.macs
        return self.macs / each if self.macs and each else self.lanes * self.repeats

    @property
    def lanes(self) -> int:
        return prod(self.launch.groups) * self.launch.lanes

    @property
    def slots(self) -> float:
        hot = self.kernel.hot
        return (
            self.trips * hot.slots + self.short_trips * hot.other_slots + self.lanes * self.kernel.rest.slots
        )

    @property
    def waves(self) -> int:
        """That a core holds, of the kernel's own width."""
        groups = SHARED_BYTES // max(self.kernel.local_bytes, 1)
        slots = self.launch.program.defined("SLOTS", self.kernel.waves)
        return min(self.kernel.waves, slots, groups * -(-self.launch.lanes // self.kernel.width))

    def seconds(self, chip: Chip) -> float:
        free = chip.broadcasts and self.launch.kernel in ("gemm", "grouped")
        local = 0 if free else self.trips * self.kernel.hot.local_bytes / LOCAL_BYTES_PER_SLOT
        return max(max(self.slots / BUSY_SHARE, local) / chip.slots, self.bytes / chip.bytes) + GAP_SECONDS


def count_steps(
    build: Path,
    cache: Path,
    gguf: Path,
    model: int,
    steps: list[tuple[int, int]],
    first: tuple[str, ...] = (),
) -> list[list[Counted]]:
    listed = adreno_programs.steps(build, gguf, model, steps, first)
    listings = adreno_compiler.listings(cache, model, {x.program for step in listed for x in step})
    counted = [[Counted(x, parse(listings[x.program], x.kernel)) for x in step] for step in listed]
    for step in counted:
        # Attention in chunks launches each kernel several times between one product and the next.
        runs: list[list[Counted]] = [[]]
        for x in step:
            runs += [[]] if x.launch.kernel.startswith("gem") else []
            runs[-1].append(x)
        for run in runs:
            for i, x in enumerate(run):
                x.size_up(sum(other.launch.kernel == x.launch.kernel for other in run), run[i - 1])
    return counted


def name_of(kernel: str, program: Program) -> str:
    forms = {
        0x4001: "Q1_0",
        0x2002: "Q2_0",
        0x4002: "PQ2_0",
        4: "Q4_0",
        8: "Q8_0",
        0x104: "Q4_1",
        0x304: "Q4_K",
        0x344: "Q5_K",
        0x684: "Q6_K",
        16: "F16",
        32: "F32",
    }
    found = dict.fromkeys(program.defined(name) for name in ("FORM", "OTHER_FORM"))
    words = [forms.get(form, str(form)) for form in found if form]
    words += [f"{program.defined('HEAD_SIZE')} wide"] if program.defined("HEAD_SIZE") else []
    words += [f"x{program.defined('TOKENS')}"] if program.defined("TOKENS") > 1 else []
    return " ".join([kernel, *words])


def report(step: list[Counted], chip: Chip, rows: int, show: str) -> None:
    print(
        "| Kernel | Launches | Registers | Waves | Spilled | Hot slots a MAC (idle) | Local bytes a MAC | ",
        end="",
    )
    print("All slots a MAC | M slots | ms |\n" + "|---" * 10 + "|")
    kinds = defaultdict(list)
    for x in step:
        kinds[x.launch.kernel, x.launch.program].append(x)
    for (kernel, program), same in kinds.items():
        k, macs, slots = same[0].kernel, sum(x.macs for x in same), sum(x.slots for x in same)
        cells = [
            name_of(kernel, program),
            len(same),
            k.registers,
            f"{min(x.waves for x in same)} of {k.width}",
        ]
        cells.append(k.private_bytes)
        if macs and k.hot.macs:
            cells.append(f"{k.hot.slots / k.hot.macs:.2f} ({k.hot.idle / k.hot.macs:.2f})")
            cells += [f"{k.hot.local_bytes / k.hot.macs:.2f}", f"{slots / macs:.2f}"]
        else:
            cells += ["", "", ""]
        cells += [f"{slots / 1e6:.1f}", f"{sum(x.seconds(chip) for x in same) * 1e3:.2f}"]
        print(f"| {' | '.join(map(str, cells))} |")
        if kernel == show:
            print(k.text)
    seconds = sum(x.seconds(chip) for x in step)
    total = f"{len(step)} launches, {sum(x.slots for x in step) / 1e6:.0f} M slots"
    print(f"\n{total}: an estimated {seconds * 1e3:.1f} ms, or {rows / seconds:.0f} tokens a second\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a GGUF file, or SHAPE:MIX as tools/shaped_model.py names them")
    parser.add_argument("--layers", type=int, default=0, help="of a shape, in place of all")
    parser.add_argument("--adreno", default="730,750,830")
    parser.add_argument("--steps", default="512@0,1@0,4@0", help="rows, and the depth that they follow")
    parser.add_argument("--first", default="", help="variants to take in place of the usual ones")
    parser.add_argument("--show", default="", help="a kernel whose code is to be printed")
    parser.add_argument("--build", type=Path, default=ROOT / ".test/release")
    parser.add_argument("--cache", type=Path, default=ROOT / ".test/cache", help="where Mesa is unpacked")
    args = parser.parse_args()
    steps = [(int(rows), int(depth)) for rows, depth in (step.split("@") for step in args.steps.split(","))]
    first = tuple(filter(None, args.first.split(",")))
    with tempfile.TemporaryDirectory() as folder:
        gguf, (shape, _, mix) = Path(args.model), args.model.partition(":")
        if shape in shaped_model.SHAPES:
            gguf = Path(folder, "model.gguf")
            shaped_model.write_model(shape, mix or "q4_0", gguf, args.layers, hollow=True)
        for model in map(int, args.adreno.split(",")):
            print(f"# Adreno {model}\n\nAssumed: {CHIPS[model]}\n")
            counted = count_steps(args.build, args.cache, gguf, model, steps, first)
            for (rows, depth), step in zip(steps, counted, strict=True):
                print(f"## {rows} rows at depth {depth}\n")
                report(step, CHIPS[model], rows, args.show)


if __name__ == "__main__":
    main()
