"""The CPU back end on this machine's own tiers."""

import os
import subprocess
from pathlib import Path

import pytest
from support import BUILD, SANITIZED, Wyrm

CORES = sorted(os.sched_getaffinity(0))
two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
GENERATE = ["-dev", "cpu", "-no-cnv", "-p", "AB", "--seed", 1, "--ignore-eos", "-c", 4096]


@pytest.mark.parametrize(
    ("build", "flags"),
    [(BUILD, []), (BUILD, ["--no-repack"]), (SANITIZED, ["--default"])],
    ids=["packed", "mapped", "sanitized"],
)
def test_kernels_match_ref(build, flags, tmp_path):
    result = Wyrm(build / "check_kernels", tmp_path)("cpu", "--quiet", *flags, code=None)
    assert result.code == 0 and "skipped" not in result.text, result.text


@pytest.mark.parametrize("build", [BUILD, SANITIZED], ids=["release", "sanitized"])
def test_bits_never_vary_and_extremes_never_overflow(build, tmp_path):
    result = Wyrm(build / "check_cpu", tmp_path)(code=None)
    assert result.code == 0, result.text


def start(wyrm, model, *flags):
    """Returns once it is generating."""
    command = [wyrm.path, "run", model, *GENERATE, "--no-display-prompt", *flags]
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=wyrm.environment(), bufsize=0
    )
    return child, child.stdout.read(1)


def threads_of(child):
    return [int(task.name) for task in Path(f"/proc/{child.pid}/task").iterdir()]


@two_cores
def test_losing_cores_in_mid_run_changes_no_token(wyrm, tiny_model):
    child, first = start(wyrm, tiny_model, "-n", 1500, "-t", 8, "--poll", 100)
    with child:
        for thread in threads_of(child):
            os.sched_setaffinity(thread, CORES[:1])
        text = first + child.stdout.read()
    assert child.returncode == 0
    assert text == wyrm("run", tiny_model, *GENERATE, "--no-display-prompt", "-n", 1500, "-t", 1).stdout


@two_cores
def test_threads_follow_the_mask_and_never_outnumber_the_cores(wyrm, tiny_model):
    def threads(*flags):
        test = ["-dev", "cpu", "-p", 4, "-n", 0, "-r", 1, "-o", "csv"]
        names, values = wyrm("bench", tiny_model, *test, *flags).text.replace('"', "").splitlines()
        row = dict(zip(names.split(","), values.split(","), strict=True))
        return int(row["n_threads"]), int(row["n_threads_batch"])

    assert threads("-t", 1, "-tb", 2, "--cpu-strict", 1, "--poll", 0) == (1, 2)
    assert threads("-t", 2, "-C", hex(1 << CORES[1])) == (1, 1)
    assert threads("-t", 2, "-Cb", hex(1 << CORES[1])) == (2, 1)
    assert threads("-t", 2, "-C", hex(1 << CORES[0]), "-Cb", hex(1 << CORES[0] | 1 << CORES[1])) == (1, 2)
    assert threads("-t", 200) == (len(CORES), len(CORES))
