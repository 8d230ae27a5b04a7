"""Long fuzzing runs, which add to a kept corpus. docs/testing.md has the commands."""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

sys.path[:1] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ["tests", "tools"]]

from fuzz import seeds  # noqa: E402

SLICE_SECONDS = 240


def fuzz(build: Path, target: str, folder: Path, *options: str) -> subprocess.CompletedProcess:
    """One run of libFuzzer over a folder that seeds.prepare has filled."""
    command = [
        build / f"fuzz_{target}",
        f"-dict={folder}/dictionary",
        f"-artifact_prefix={folder}/findings/",
        f"-max_len={seeds.TARGETS[target][1]}",
        "-malloc_limit_mb=512",
        "-rss_limit_mb=1500",
        "-print_final_stats=1",
        *options,
        folder / "corpus",
        folder / "seeds",
    ]
    environment = {
        "WYRM_FUZZ_FIXTURES": str(folder / "fixtures"),
        "ASAN_OPTIONS": "quarantine_size_mb=16:malloc_context_size=4:detect_stack_use_after_return=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    return subprocess.run(command, env=environment | os.environ, stderr=subprocess.PIPE, errors="replace")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def campaign(build: Path, target: str, folder: Path, seconds: float, timeout: int) -> bool:
    """Fuzzes until the folder's runs add up to `seconds` of CPU time, or one of them finds something."""
    record = folder / "totals.json"
    totals = json.loads(record.read_text()) if record.exists() else {"cpu_seconds": 0, "executions": 0}
    seeds.prepare(target, folder)
    while totals["cpu_seconds"] < seconds:
        before = cpu_seconds()
        length = min(SLICE_SECONDS, round(seconds - totals["cpu_seconds"]) + 10)
        done = fuzz(build, target, folder, f"-max_total_time={length}", f"-timeout={timeout}")
        totals["cpu_seconds"] += round(cpu_seconds() - before)
        totals["executions"] += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", done.stderr)))
        totals["edges"] = max(map(int, re.findall(r" cov: (\d+)", done.stderr)), default=0)
        record.write_text(json.dumps(totals))
        (folder / "log").write_text(done.stderr)
        if done.returncode:
            break
    else:
        print(target, totals, flush=True)
        return True
    print(f"{target}: see {folder}/log and {folder}/findings", flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the sanitized build; the corpus is kept in its fuzz/")
    parser.add_argument("targets", nargs="*", default=list(seeds.TARGETS), help=", ".join(seeds.TARGETS))
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for each, earlier runs included")
    parser.add_argument("--timeout", type=int, default=10, help="seconds after which one input is a finding")
    args = parser.parse_args()
    build = args.build.resolve()
    clean = [campaign(build, t, build / "fuzz" / t, args.seconds, args.timeout) for t in args.targets]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
