"""The figures of `wyrm bench`, on simulated devices whose speeds are known and whose clock is virtual."""

import json

import pytest
from support import BUILD, Wyrm

DEVICES = {"WYRM_SIM_CPU": "pp=100,tg=20", "WYRM_SIM_GPU": "pp=80,tg=10", "WYRM_SIM_NPU": "pp=800,tg=25"}
TESTS = ["-p", 64, "-n", 8, "-r", 2]


@pytest.fixture
def bench(tiny_model, tmp_path):
    def run(*flags, code=0, **env):
        program = Wyrm(BUILD / "wyrm_simulated", tmp_path / "home")
        env = DEVICES | {"WYRM_SYSROOT": str(tmp_path)} | env
        return program("bench", tiny_model, *flags, env=env, code=code)

    return run


def test_each_device_and_pair_is_set_against_the_cpu(bench, tmp_path):
    table, bars = bench("--compare", *TESTS, "-dev", "HTP0:cpu").text.split("```")[:2]
    (kept,) = (tmp_path / "home/logs").glob("bench-*.json")
    rows = json.loads(kept.read_text())["rows"]
    assert [row["devices"] for row in rows] == [d for d in ("cpu", "gpu", "npu", "npu:cpu") for _ in "pt"]
    gains = [0, 0, -20, -50, 700, 25, 700, 0]
    assert [row["vs_cpu_percent"] for row in rows] == pytest.approx(gains, rel=0.02, abs=1)
    for row, line in zip(rows, table.strip().splitlines()[2:], strict=True):
        assert f" {row['vs_cpu_percent']:+.1f}% " in line
        assert (row["bytes_per_token"] is None) == bool(row["n_prompt"])
    prompts = bars.split("\n\n")[0].splitlines()[2:]
    assert [line.count("█") for line in prompts] == pytest.approx([5, 4, 40, 40], abs=1)
    assert max(map(len, bench("--compare", *TESTS, COLUMNS="40").text.split("```")[1].splitlines())) < 40


@pytest.mark.parametrize("fault", ["wrong=1", "fail=3"])
def test_a_faulty_device_has_no_speed_and_the_others_do(bench, fault):
    result = bench(
        "--compare", *TESTS, "--json", "-dev", "gpu:cpu", WYRM_SIM_GPU=f"pp=80,tg=10,{fault}", code=1
    )
    assert {row["devices"] for row in json.loads(result.text)} == {"cpu", "npu"}
    assert "gpu was not measured" in result.stderr.splitlines()[-1]


def test_a_named_device_that_is_absent_fails_a_comparison(tiny_model, wyrm):
    program = Wyrm(BUILD / "wyrm_simulated", wyrm.home)
    program("bench", tiny_model, "--compare", *TESTS, "-dev", "cpu")
    assert (
        "npu was not measured"
        in program("bench", tiny_model, "--compare", *TESTS, "-dev", "npu", code=1).stderr
    )


def test_a_pair_is_not_timed_on_its_other_half(bench):
    assert (
        bench("-dev", "cpu:gpu", "-p", 0, "-n", 64, WYRM_SIM_GPU="pp=80,tg=10,fail=40", code=1).stdout == b""
    )


def test_a_sustained_run_shows_a_device_slowing(bench):
    flags = ["-dev", "cpu", "-p", 0, "--sustained", 30, "--json"]
    (row,) = json.loads(bench(*flags, WYRM_SIM_CPU="pp=100,tg=20,heat=20").text)
    first, *_, last = row["timeline"]
    assert (first["ts"], last["ts"], last["seconds"]) == pytest.approx((20, 10, 30), rel=0.03)


def test_rests_after_short_and_long_steps_match_the_duty(bench, tmp_path):
    """At 37.5 C the battery is half way through its band."""
    zone = tmp_path / "sys/class/thermal/thermal_zone0"
    zone.mkdir(parents=True)
    (zone / "type").write_text("battery\n")
    (zone / "temp").write_text("37500\n")
    for power, duty in ("max", 1), ("sustained", 0.525):
        flags = ["-dev", "cpu", "-p", 200, "-n", 100, "-r", 1, "--no-warmup", "--power", power, "--json"]
        speeds = [row["avg_ts"] for row in json.loads(bench(*flags).text)]
        assert speeds == pytest.approx([100 * duty, 20 * duty], rel=0.02)
