"""The OpenCL back end on PoCL: its kernels, its cache of binaries, and what a step costs."""

import json
import re
import subprocess
from pathlib import Path

import logits
import pytest
from models import tiny_models
from models.record import worst_row_error
from support import BUILD, Wyrm

GENERATE = ["-no-cnv", "-p", "ABC", "-n", 3, "--temp", 0, "--device", "opencl", "--no-cache", "--draft", 0]
ADRENO = {"OCL_ICD_VENDORS": str(BUILD / "phone" / "libphone_driver.so")}


def test_every_variant_matches_ref(tmp_path):
    report = Wyrm(BUILD / "check_kernels", tmp_path)("opencl").text
    assert " 0 failed\n" in report and "gemv_fitted" in report and "flash_fitted" in report


def test_limits_and_hostile_values(tmp_path):
    assert "PASSED" in Wyrm(BUILD / "check_opencl", tmp_path)().stderr


def test_half_attention_on_large_and_small_values(tmp_path):
    env = {"OCL_ICD_VENDORS": str(BUILD / "libadreno_shim.so"), "WYRM_PROBE": "0"}
    assert "PASSED" in Wyrm(BUILD / "check_half_attention", tmp_path)(env=env).stderr


@pytest.mark.parametrize(
    ("kernels", "batch"),
    [("specialised", 40), ("gemv_fitted,flash_fitted", 1)],
)
def test_programs_built_for_one_form_or_shape(wyrm, tiny_model, tmp_path, kernels, batch):
    """They are what a GPU runs; PoCL's usual programs read forms and sizes at run time."""

    def saved(*flags):
        prompt = tiny_models.PROMPT[:41]
        path = tmp_path / "logits.bin"
        common = ["-no-cnv", "-p", prompt, "-n", 0, "-ub", batch, "--device", "opencl", "--save-logits", path]
        wyrm("run", tiny_model, *common, *flags)
        return logits.read_saved(path, len(prompt))

    # Sums in another order now and then round an activation the other way.
    assert worst_row_error(saved("--kernels", kernels), saved()) < 0.02


def compiled(result):
    return result.stderr.count("compiled the kernel")


def test_a_second_start_compiles_nothing(wyrm, tiny_model):
    first = wyrm("run", tiny_model, *GENERATE, "-v")
    second = wyrm("run", tiny_model, *GENERATE, "-v")
    assert compiled(first) > 0 and compiled(second) == 0 and first.stdout == second.stdout

    binaries = sorted(wyrm.home.rglob("kernels/*.bin"))
    assert len(binaries) == compiled(first)
    binaries[0].write_bytes(b"")
    binaries[1].write_bytes(binaries[1].read_bytes()[:-100])
    binaries[2].write_bytes(binaries[3].read_bytes())
    mended = wyrm("run", tiny_model, *GENERATE, "-v")
    assert compiled(mended) == 3 and mended.stdout == first.stdout
    assert compiled(wyrm("run", tiny_model, *GENERATE, "-v")) == 0


def test_another_driver_does_not_get_these_binaries(wyrm, tiny_model):
    wyrm("run", tiny_model, *GENERATE, "-ub", 1)
    assert compiled(wyrm("run", tiny_model, *GENERATE, "-ub", 1, "-v", env=ADRENO)) > 0


@pytest.mark.parametrize(("depth", "each_layer"), [(0, 5), (300, 6)])
def test_a_token_takes_few_launches(wyrm, tiny_model, depth, each_layer):
    flags = ["--device", "opencl", "-p", 0, "-n", 1, "-d", depth, "-r", 1, "--profile"]
    profile = wyrm("bench", tiny_model, *flags).stderr
    launches = int(re.search(r"^total +\S+ +\S+ +(\d+)", profile, re.MULTILINE)[1])
    assert launches <= 2 * each_layer + 3  # the head and two passes to choose the token


def test_banning_every_variant_is_refused(wyrm, tiny_model, tmp_path):
    names = Wyrm(BUILD / "check_kernels", tmp_path)("opencl", "--list").text.split()
    banned = ",".join(f"-{name}" for name in names)
    assert "banned" in wyrm.fails("run", tiny_model, *GENERATE, f"--kernels={banned}")


def test_the_file_is_not_kept_beside_the_packed_weights(wyrm, real_model):
    """A row of logits is more than a pipe holds, so the run stands still after its first token."""
    command = [
        wyrm.path,
        "run",
        real_model,
        *map(str, GENERATE),
        "-ub",
        "1",
        "--json",
        "--save-logits",
        "/dev/stdout",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=wyrm.environment()) as running:
        try:
            assert len(running.stdout.read(4)) == 4
            maps = Path(f"/proc/{running.pid}/smaps").read_text()
        finally:
            running.kill()
    resident = re.findall(rf"{re.escape(real_model.name)}\n(?:.*\n)*?Rss: +(\d+)", maps)
    assert resident and sum(map(int, resident)) * 1024 < real_model.stat().st_size / 8


def test_a_step_on_an_adreno_stays_short(wyrm, real_model):
    """A row costs this model 103.5 M multiply-adds, so 0.7 T of them make 105 pages of rows."""
    flags = ["--device", "gpu", "-c", 8192, "-ub", 8192, "-p", 0, "-n", 1, "-r", 1, "--no-warmup", "--json"]
    unchecked = ["--kernels", "gemv_int8,flash"]
    (row,) = json.loads(wyrm("bench", real_model, *flags, *unchecked, env=ADRENO).text)
    assert row["n_ubatch"] == 105 * 64
