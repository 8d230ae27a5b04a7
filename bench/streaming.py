#!/usr/bin/env python3
"""Generate from a mixture of experts under a memory limit: streamed, and from the mapped file.

    streaming.py build/wyrm MODEL [--times 3] [--rounds N] [-- FLAGS FOR wyrm run]

The limit is the model's size divided by --times, and is that of a control group made under this process's
own, so it needs the right to make one. The file's pages are dropped before each run. Exits with 1 if
streaming is under 2.5 times as fast as the better way of mapping, or changes the greedy text.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROMPT = "Write a story about a lighthouse keeper who finds a letter."
WAYS = {"streamed": [], "experts mapped": ["-ncmoe", "1000"], "all mapped": ["--no-repack"]}


@dataclass
class Run:
    text: str
    prefill: float
    generation: float
    peak_mib: float
    read_mib: float
    hits: float | None


@contextmanager
def limited_group(limit: int) -> Iterator[Path]:
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own, name = (f"memory{groups['memory']}", "limit_in_bytes") if "memory" in groups else (groups[""], "max")
    group = Path(f"/sys/fs/cgroup/{own}/wyrm-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / f"memory.{name}").write_text(str(limit))
        yield group
    finally:
        group.rmdir()


def generate(wyrm: str, model: Path, flags: list[str], group: Path | None) -> Run:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    command = [
        wyrm,
        "run",
        str(model),
        "-dev",
        "cpu",
        "-p",
        PROMPT,
        "-st",
        "--temp",
        "0",
        "--draft",
        "0",
        "-v",
    ]
    if group:
        command = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs"), *command]
    with (
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as log,
    ):
        process = subprocess.Popen(
            [*command, *flags],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=log,
            env=os.environ | {"WYRM_HOME": home},
        )
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        log.seek(0)
        text, said = out.read(), log.read()
    if status:
        sys.exit(f"the run failed, or was killed at the limit:\n{said}")
    prefill, generation = map(float, re.findall(r"^(?:prompt|reply): \d+ tokens, ([\d.]+) t/s", said, re.M))
    counts = re.search(r"(\d+) experts were found in memory, and (\d+) read", said)
    hits = int(counts[1]) / (int(counts[1]) + int(counts[2])) if counts else None
    return Run(text, prefill, generation, usage.ru_maxrss / 1024, usage.ru_inblock / 2048, hits)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wyrm")
    parser.add_argument("model", type=Path)
    parser.add_argument("--times", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", default="64")
    parser.add_argument("flags", nargs="*")
    args = parser.parse_intermixed_args()
    flags = ["-n", args.tokens, *args.flags]
    limit = int(args.model.stat().st_size / args.times)
    runs: dict[str, list[Run]] = {"no limit": [generate(args.wyrm, args.model, flags, None)]}
    for _ in range(args.rounds):
        for way, own in WAYS.items():
            with limited_group(limit) as group:
                runs.setdefault(way, []).append(generate(args.wyrm, args.model, [*flags, *own], group))

    print(f"under {limit >> 20} MiB   prefill  generation  peak MiB  read MiB  hits")
    speeds = {way: statistics.median(run.generation for run in results) for way, results in runs.items()}
    for way, results in runs.items():
        prefill, last = statistics.median(run.prefill for run in results), results[-1]
        hits = "" if last.hits is None else f"{last.hits:.0%}"
        print(f"{way:16}{prefill:8.1f}{speeds[way]:12.2f}{last.peak_mib:10.0f}{last.read_mib:10.0f}  {hits}")
    gain = speeds["streamed"] / max(speeds["experts mapped"], speeds["all mapped"])
    same = len({run.text for results in runs.values() for run in results}) == 1
    print(f"streaming is {gain:.2f} times as fast; the text is {'the same' if same else 'DIFFERENT'}")
    return 0 if gain >= 2.5 and same else 1


if __name__ == "__main__":
    sys.exit(main())
