"""`wyrm tune`, on simulated devices and on the real CPU."""

import json
import os
import shutil
import signal

import pexpect
import pytest
from cli.screen import lines_left, on_screen
from pytest import approx
from support import PATIENCE

FAST = "pp=2000,tg=200"


def test_tune_finds_every_setting_and_later_runs_use_it(machine):
    devices = {
        "cpu": f"{FAST},cores=8,threads=5,mask={0xF8},batch=128,variant=0.8",
        "gpu": "pp=3000,tg=100,batch=256",
        "npu": "pp=30000,tg=120,variant=1.5",
    }
    found = machine.tune(**devices)
    settings = "threads", "threads_batch", "cpu_mask", "batch", "variant"
    assert [found["cpu"][key] for key in settings] == [5, 5, "f8", 128, "other"]
    assert [found["gpu"][key] for key in settings] == [0, 0, "0", 256, None]
    assert [found["npu"][key] for key in settings] == [0, 0, "0", 0, None]
    cpu = found["cpu"]
    assert (1 / cpu["prompt_token"], 1 / cpu["reply_token"]) == approx((2500, 250), rel=0.02)
    assert {trial["threads"] for trial in cpu["trials"] if trial["subject"] == "threads"} == set(range(1, 9))
    assert all(trial["prompt_far"] > trial["prompt_near"] for trial in cpu["trials"])
    assert machine.report["auto"][0] == {"prompt": 0, "first": "npu", "second": "cpu"}
    assert machine.report["seconds"] < 120

    def rates(*args):
        command = ["bench", machine.model, "-dev", "cpu", "-p", 0, "-n", 4, "-r", 1, "-o", "json", *args]
        return json.loads(machine(*command, **devices).text)[0]["avg_ts"]

    assert rates() == approx(250, rel=0.02)
    assert rates("-t", 5) == approx(200 / 1.2, rel=0.02)
    before = machine.file.read_bytes()
    machine.start(**devices)
    assert machine.file.read_bytes() == before
    assert json.loads(machine("doctor", "--json", **devices).text)["tuning"]["tuned"]


@pytest.mark.parametrize(
    ("reply", "prompt", "stored"),
    [(0xF8, 0xFF, ("f8", "ff")), (0xF8, 0xFC, ("f8", "fc")), (0xF8, 0xF8, ("f8", None))],  # fc is the usual
)
def test_prompts_get_cores_of_their_own(machine, reply, prompt, stored):
    cpu = f"{FAST},cores=8,threads=5,mask={reply},mask_batch={prompt}"
    found = machine.tune("-ub", 64, cpu=cpu)["cpu"]
    assert (found["cpu_mask"], found.get("cpu_mask_batch")) == stored
    command = ["bench", machine.model, "-dev", "cpu", "-p", 64, "-n", 4, "-r", 1, "-ub", 64, "-o", "json"]
    rates = [row["avg_ts"] for row in json.loads(machine(*command, cpu=cpu).text)]
    assert rates == approx([2000, 200], rel=0.03)


@pytest.mark.parametrize("streams", [1, 2, 4])
def test_the_best_streams_and_prefetch_distance_are_found_and_used(machine, streams):
    cpu = f"{FAST},streams={streams}"
    command = ["bench", machine.model, "-dev", "cpu", "-p", 0, "-n", 4, "-r", 1, "-o", "json"]
    assert json.loads(machine(*command, cpu=cpu).text)[0]["avg_ts"] == approx(200 / 1.2, rel=0.02)
    found = machine.tune(cpu=cpu)["cpu"]
    assert (found["streams"], found["prefetch_bytes"]) == (streams, 1024)
    assert json.loads(machine(*command, cpu=cpu).text)[0]["avg_ts"] == approx(200, rel=0.02)


def test_the_cpus_layers_keep_their_streams_beside_a_gpu(machine):
    machine.tune(cpu=f"{FAST},streams=2", gpu=FAST)
    command = ["bench", machine.model, "-dev", "gpu", "-ngl", 1, "-p", 0, "-n", 4, "-r", 1, "-o", "json"]
    particular, indifferent = (
        json.loads(machine(*command, cpu=cpu, gpu=FAST).text)[0]["avg_ts"]
        for cpu in (f"{FAST},streams=2", FAST)
    )
    assert particular == approx(indifferent, rel=0.02)


@pytest.mark.parametrize("best", [2, 4, 6, 8])
def test_the_fastest_wins_whatever_its_turn_while_the_phone_slows(machine, best):
    found = machine.tune("-ub", 64, cpu=f"{FAST},cores=8,threads={best},warming=2")
    assert (found["cpu"]["threads"], found["cpu"]["threads_batch"]) == (best, best)
    assert 1 / found["cpu"]["reply_token"] < 200 / 3, "the slowdown was too small to show anything"


@pytest.mark.parametrize("faster", ["npu", "gpu"])
def test_a_small_lead_between_devices_survives_the_slowdown(machine, faster):
    devices = {name: "pp=2000,tg=200,warming=2" for name in ("npu", "gpu")}
    found = machine.tune("-ub", 128, cpu="warming=2", **devices | {faster: "pp=2100,tg=210,warming=2"})
    slower = found["gpu" if faster == "npu" else "npu"]
    for key in "prompt_token", "reply_token":
        assert slower[key] / found[faster][key] == approx(1.05, abs=0.02)


def test_among_equals_the_fewest_threads_and_the_usual_settings_stand(machine):
    cpu = machine.tune(cpu=f"{FAST},cores=8,variant=0.99")["cpu"]
    assert (cpu["threads"], cpu["cpu_mask"], cpu["batch"], cpu["variant"]) == (1, "0", 0, None)


def test_settings_that_were_given_are_not_searched(machine):
    found = machine.tune("-t", 2, "-ub", 256, "--kernels", "other", cpu=f"{FAST},cores=8,variant=2")
    assert found["cpu"]["trials"] == [] and 1 / found["cpu"]["reply_token"] == approx(100, rel=0.02)


@pytest.mark.parametrize("seconds", [30, 120])
def test_a_slow_phone_gets_fewer_candidates_in_the_same_time(machine, seconds):
    slow = {"cpu": "pp=200,tg=40,cores=8,threads=5,variant=2", "gpu": "pp=150,tg=25", "npu": "pp=2000,tg=40"}
    cpu = machine.tune("--seconds", seconds, **slow)["cpu"]
    assert machine.counts()["seconds"] < 1.1 * seconds
    counts = {trial["threads"] for trial in cpu["trials"] if trial["subject"] == "threads"}
    assert 2 <= len(counts) < 8 and cpu["threads"] == 5


def test_what_fails_its_checks_gets_no_speed(machine):
    devices = {"cpu": f"{FAST},variant=0.5,bad_variant=1", "gpu": f"{FAST},wrong=1", "npu": f"{FAST},wrong=1"}
    table = machine("tune", machine.model, "-ub", 64, **devices).text
    assert "gpu        failed: " in table and "npu        failed: " in table and "  other failed: " in table
    assert "a chat or a server         cpu\n" in table
    stored = machine.stored()
    assert stored["cpu"]["variant"] is None and "error" in stored["gpu"] and "error" in stored["npu"]
    assert machine("tune", machine.model, "--device", "gpu", code=1, **devices).stdout == b""


def test_bad_arguments_are_refused(wyrm, short_model):
    assert "wyrm pull" in wyrm.fails("tune", code=2)
    assert "nothing to tune" in wyrm.fails("tune", short_model, "--device", "ref", code=2)
    assert "no device 'tpu'" in wyrm.fails("tune", short_model, "--device", "cpu:tpu")
    assert "no kernel variant" in wyrm.fails("tune", short_model, "--kernels", "typo", "-dev", "cpu", code=2)
    assert not (wyrm.home / "tuning" / "speeds.json").exists()


def test_without_a_model_the_latest_is_tuned_on_the_real_cpu(wyrm, short_model):
    (wyrm.home / "models").mkdir(parents=True)
    for name, read, written in ("a", 1000, 1000), ("b", 3000, 500), ("c", 2000, 2000):
        os.utime(shutil.copy(short_model, wyrm.home / "models" / f"{name}.gguf"), (read, written))
    assert "no; run 'wyrm tune MODEL'" in wyrm("doctor").text
    result = wyrm("tune", "--seconds", 1, "-ub", 32)
    assert "measuring b," in result.stderr and "cpu mapped" in result.text
    assert "cpu    tuned  qwen2" in wyrm("doctor").text


def test_ctrl_c_ends_the_progress_bar_and_stores_nothing(machine):
    """The simulated CPU raises the signal itself, in a certain call."""
    wyrm = machine.phone.wyrm
    env = wyrm.environment(
        machine.environment(cpu=f"die=300,signal={signal.SIGINT.value}") | {"TERM": "xterm"}
    )
    child = pexpect.spawn(str(wyrm.path), ["tune", str(machine.model)], env=env, timeout=PATIENCE)
    child.expect(r"Tuning \[[= ]+\] +\d+% CPU")
    child.expect("interrupted; no speeds were stored")
    child.expect(pexpect.EOF)
    assert child.wait() == 1 and list((wyrm.home / "tuning").iterdir()) == []


def test_the_report_fits_a_phones_screen(machine):
    env = machine.environment(cpu=f"{FAST},mask={0xF8},variant=0.8", npu="pp=30000,tg=120")
    lines = lines_left(on_screen(machine.phone.wyrm, "tune", machine.model, env=env))
    assert max(map(len, lines)) <= 45 and "--kernels other" in " ".join(" ".join(lines).split())
