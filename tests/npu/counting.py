"""What the shipped DSP library executes and moves, by op, at a published model's shapes.

Packets are counted by qemu, on one worker, in a copy of the library whose qfloat, HMX and DMA instructions
are overwritten in place. Bytes and HMX's tiles are counted by the models of the host build.
"""

import functools
import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import shaped_model
from npu.rig import SHIPPED, Dsp, npu_phone, run_on
from support import BUILD, Wyrm

CACHE_TYPES = {"f16": 1, "q4_0": 2, "q8_0": 8}
USES_FLOATS = re.compile(r"\.(sf|hf|bf|qf16|qf32)\b|vfmv|vcvt")
BIAS_LOAD, PARSE_BITS, NOP, VECTOR_COPY = 0x9200C3FE, 0xC000, 0x7F000000, 0x1E0320E0


@dataclass
class Count:
    """Of one op, which a step runs `times` times."""

    op: str
    rows: int
    times: int
    packets: int
    dma_bytes: int  # past the cache
    cache_bytes: int  # prefetched, brought through it by DMA, or written as results
    hmx_tiles: int  # products of two tiles


@functools.cache
def disassemble(path: Path = SHIPPED) -> str:
    features = "--mattr=+hvxv73,+hvx-length128b,+hvx-qfloat,+hvx-ieee-fp"
    return subprocess.check_output(["llvm-objdump-19", "-d", "--mcpu=hexagonv73", features, path], text=True)


def write_countable(path: Path) -> None:
    """Every packet keeps its place and its length. Code lies in the file at its own address."""
    library = bytearray(SHIPPED.read_bytes())
    for address, word, text in re.findall(r"^ *(\w+):\t(?:\w\w ){3}\w\w\t(\w{8}) (.*)", disassemble(), re.M):
        at, old = int(address, 16), int(word, 16)
        assert struct.unpack_from("<I", library, at) == (old,)
        if USES_FLOATS.search(text):
            struct.pack_into("<I", library, at, VECTOR_COPY | old & (PARSE_BITS | 0x1F1F))
        elif old == BIAS_LOAD or (old and re.search(r"unknown|dmstart|dmwait|release", text)):
            struct.pack_into("<I", library, at, NOP | old & PARSE_BITS)
    path.write_bytes(library)


def count_steps(
    folder: Path,
    shape: str,
    steps: list[tuple[int, int]],
    mix: str = "q4_0",
    tier: str = "hmx",
    cache: str = "f16",
    dma: bool = True,
) -> list[list[Count]]:
    """Each step is its rows and the positions before them."""
    model, library = folder / f"{shape}-{mix}.gguf", folder / "countable.so"
    shaped_model.write_model(shape, mix, model, hollow=True)
    write_countable(library)
    command = [BUILD / "npu_steps", model, tier, CACHE_TYPES[cache], int(dma)]
    command += [number for step in steps for number in step]
    tallies = []
    for dsp in Dsp.SHIPPED, Dsp.NATIVE:
        phone = npu_phone(Wyrm(BUILD / "wyrm", folder / "home"), folder / dsp, dsp)
        phone.env["SIM_DSP_LIBRARY"] = str(library)
        phone.write("journal", "0 begin")
        done = run_on(phone, *command, traits="tally one-unit")
        assert done.returncode == 0, done.stderr
        tallies.append([[int(n, 16) for n in detail.split()] for _, detail in phone.events("tally")])
    model.unlink()
    counts: list[list[Count]] = [[] for _ in steps]
    for line, (packets, *_), (_, moved, cached, tiles) in zip(
        done.stdout.splitlines(), *tallies, strict=True
    ):
        step, op, rows, times, written = line.split()
        counts[int(step)].append(
            Count(op, int(rows), int(times), packets, moved, cached + int(written), tiles)
        )
    return counts
