#!/usr/bin/env python3
"""Static estimates, by llvm-mca, for the inner loops of the Arm kernels. They are not measurements.

    cpu_arm_loops.py [--build FOLDER] [--show]

For each loop it prints the accesses to the stack, which are spills, and for each core the share of that
core's own rate of sdot or smmla that the loop keeps up, with its multiply-adds a cycle.
"""

import argparse
import re
import subprocess
from collections import deque
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILERS = ("clang", "gcc")
C_FLAGS = "-D__ANDROID__ -Wframe-larger-than=262144"  # a quarter of a thread's stack on Android
# LLVM 19 gives the X4 the A720's two vector pipes; Neoverse V2, the X3's twin, has the right four.
CORES = ("cortex-a720", "neoverse-v2", "oryon-1")
# Its Oryon lacks some instructions, so others of the same pipes and operands stand in for them.
ORYON_STAND_INS = [
    (r"(prfu?m\t|ldr\tx).*", "ldp x29, x30, [sp]"),
    (r"fcvtl2?\t(\w+).4s, (\w+).*", r"fmul \1.4s, \2.4s, \2.4s"),
    (r"\.4b\[\d\]", ".16b"),
    (r"[su]cvtf\t(\S+), (\S+)", r"fmul \1, \2, \2"),
]
ITERATIONS = 200
MULTIPLY_ADDS = {"sdot": 16, "smmla": 32}
# Tier, function, instruction. Tiles of Q4_K run Q5_K's kernel, and with smmla Q4_0 and Q8_0 run `paired`.
TILE_LOOPS = [
    *(("dotprod", f"multiply_strip_{name}", "sdot") for name in ("Q4_0", "Q8_0", "Q5_K", "Q6_K")),
    *(("i8mm", f"multiply_strip_{name}", "smmla") for name in ("paired", "Q5_1", "Q5_K", "Q6_K")),
]
# These take two tokens straight from the packed weights.
TOKEN_LOOPS = [
    *(("dotprod", f"multiply_{name}", "sdot") for name in ("Q4_0", "Q8_0", "Q4_K", "Q6_K")),
    *(("i8mm", f"multiply_paired_{name}", "sdot") for name in ("Q4_0", "Q8_0")),
]
BRANCH = re.compile(r"(b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+) <")


def output_of(*command: object, text: str | None = None) -> str:
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def cross_build(compiler: str, folder: Path) -> None:
    """Leaves check_kernels, check_cpu and cpu_steps, for 64-bit Arm, in the folder."""
    toolchain = ROOT / "cmake" / f"aarch64-{compiler}.cmake"
    options = ["-DWYRM_KERNELS_ONLY=ON", "-DWYRM_TESTS=ON", "-DWYRM_WERROR=ON"]
    options.append(f"-DCMAKE_C_FLAGS={C_FLAGS}")
    output_of("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "--toolchain", toolchain, *options)
    output_of("cmake", "--build", folder, "--target", "check_kernels", "check_cpu", "cpu_steps")


def shortest_cycle(code: dict[int, str], start: int) -> list[str]:
    paths, seen = deque([[start]]), set()
    while paths:
        path = paths.popleft()
        text = code[path[-1]]
        branch = BRANCH.match(text)
        following = [int(branch[2], 16)] if branch else []
        if text != "ret" and not (branch and branch[1] == "b"):
            following.append(path[-1] + 4)
        if start in following:
            return [code[address] for address in path]
        for address in following:
            if address in code and address not in seen:
                seen.add(address)
                paths.append([*path, address])
    return []


def hot_loop(folder: Path, tier: str, function: str, instruction: str) -> list[str]:
    """The innermost loop round the straight run of code that has the most of the instruction."""
    objects = next(folder.rglob(f"{tier}.c.o"))
    flags = ["--no-show-raw-insn", "--mattr=+dotprod,+i8mm", f"--disassemble-symbols={function}"]
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*)$", output_of("llvm-objdump-19", *flags, objects), re.M)
    code = {int(address, 16): text for address, text in lines}

    best = count = most = 0
    for address, text in code.items():
        count = 0 if BRANCH.match(text) else count + text.startswith(instruction)
        if count > most:
            best, most = address, count

    branches = ((BRANCH.match(text), address) for address, text in code.items())
    spans = [range(int(branch[2], 16), address + 4, 4) for branch, address in branches if branch]
    for span in [*sorted((span for span in spans if best in span), key=len), code]:
        if cycle := shortest_cycle({address: code[address] for address in span}, best):
            return cycle
    raise RuntimeError(f"{function} of {tier} has no loop of {instruction}")


def spills(loop: list[str]) -> int:
    return sum(bool(re.search(r"\[(sp|x29)\b", text)) for text in loop)


def cycles_of_each(loops: list[list[str]], core: str) -> list[float]:
    regions = ("\n".join(["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END"]) for loop in loops)
    text = "top:\n" + re.sub(r"0x[0-9a-f]+ <.*", "top", "\n".join(regions))
    text = re.sub(r"\bbl(r?)\t", r"b\1\t", text)  # it charges a call 100 cycles
    for pattern, replacement in ORYON_STAND_INS if core == "oryon-1" else []:
        text = re.sub(pattern, replacement, text)
    flags = ["-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod,+i8mm", f"-iterations={ITERATIONS}"]
    flags += ["--all-views=false", "--summary-view", "--skip-unsupported-instructions=lack-sched"]
    found = re.findall(r"Total Cycles: +(\d+)", output_of("llvm-mca-19", *flags, text=text))
    assert len(found) == len(loops)
    return [int(total) / ITERATIONS for total in found]


def cycles(loop: list[str], core: str) -> float:
    return cycles_of_each([loop], core)[0]


def rate_of(loop: list[str], instruction: str, core: str) -> float:
    return sum(text.startswith(instruction) for text in loop) / cycles(loop, core)


@cache
def peak_rate(instruction: str, core: str) -> float:
    """Of the instruction alone, into enough registers that none waits for another."""
    return 24 / cycles([f"{instruction} v{i}.4s, v30.16b, v31.16b" for i in range(24)], core)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=ROOT / ".test", help="where to cross-build")
    parser.add_argument("--show", action="store_true", help="print the loops too")
    args = parser.parse_args()
    print(f"| Compiler | Tier | Loop | Spills | {' | '.join(CORES)} |\n|{'---|' * (4 + len(CORES))}")
    for compiler in COMPILERS:
        folder = args.build / f"aarch64-{compiler}"
        cross_build(compiler, folder)
        for tier, function, instruction in TILE_LOOPS + TOKEN_LOOPS:
            loop = hot_loop(folder, tier, function, instruction)
            cells = []
            for core in CORES:
                rate = rate_of(loop, instruction, core)
                share = rate / peak_rate(instruction, core)
                cells.append(f"{share:.0%}, {rate * MULTIPLY_ADDS[instruction]:.0f}")
            print(f"| {compiler} | {tier} | {function} | {spills(loop)} | {' | '.join(cells)} |", flush=True)
            if args.show:
                print("\n".join(loop))


if __name__ == "__main__":
    main()
