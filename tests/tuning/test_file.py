"""The tuning file: its released format, damage, later formats and two writers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import BUILD, output

RELEASED = Path(__file__).with_name("speeds-1.json")
GPU = "pp=600,tg=40"


def store(machine, text: str) -> None:
    machine.file.parent.mkdir(parents=True, exist_ok=True)
    machine.file.write_text(text)


def records(machine) -> list[dict]:
    return json.loads(machine.file.read_text())["speeds"]


def test_a_file_of_format_1_opens_whole(machine):
    store(machine, RELEASED.read_text())
    released = records(machine)
    assert "ignoring" not in machine.start(gpu=GPU).stderr
    assert len(records(machine)) == len(released) + 3 and records(machine)[:-3] == released


def test_keys_are_those_that_format_1_was_released_with(tiny):
    """Another key would leave the stored speeds of every such model unused."""
    released = {
        "llama-types": "a45e259f60482652",
        "qwen3moe": "58577c500e7e2b11",
        "qwen35": "83e43b3dc0f17de4",
        "lfm2-window": "d46b71d415090779",
        "gemma4": "15577ef64c7eca65",
        "gemma4-experts": "5a1a064ba1b69d28",
    }
    assert output(BUILD / "print_keys", *map(tiny, released)).split() == list(released.values())


@pytest.mark.parametrize(
    "key, value",
    [
        ("reply_token", -1),
        ("prompt_token", 1e300),
        ("prompt_depth", None),
        ("threads", 100000),
        ("threads", 1.5),
        ("batch", -64),
        ("cpu_mask", "1ffffffffffffffff"),
        ("cpu_mask_batch", 3),
        ("variant", "-avx2,\x1b"),
        ("time", -(2**63)),
    ],
)
def test_a_damaged_record_is_measured_again_and_the_rest_stay(machine, key, value):
    machine.start(gpu=GPU)
    gpu, cpu, mapped = records(machine)
    store(machine, json.dumps({"format": 1, "speeds": [gpu, cpu | {key: value}, mapped]}))
    assert "speeds.json': it is damaged" in machine.start(gpu=GPU).stderr
    assert records(machine)[:2] == [gpu, mapped] and machine.stored()["cpu"]["key"] == cpu["key"]


@pytest.mark.parametrize("settings", [{"threads": 9}, {"cpu_mask": "ff00"}, {"cpu_mask_batch": "ff00"}])
def test_cores_that_the_machine_lacks_are_ignored(machine, settings):
    machine.start(cpu="cores=8", gpu=GPU)
    gpu, cpu, mapped = records(machine)
    store(machine, json.dumps({"format": 1, "speeds": [gpu, cpu | settings | {"variant": "gone"}, mapped]}))
    assert "does not have" in machine.start("--device", "cpu", cpu="cores=8").stderr


@pytest.mark.parametrize(
    "text",
    ["", '{"format": 1, "speeds": [{"load": NaN}]}', '{"format": 1, "spee', "[" * 5000, " " * (2 << 20)],
    ids=["empty", "nan", "cut", "deep", "long"],
)
def test_a_damaged_file_is_replaced(machine, text):
    store(machine, text)
    assert "ignoring stored speeds" in machine.start(gpu=GPU).stderr
    assert len(records(machine)) == 3


def test_a_later_format_is_left_alone(machine):
    later = '{"format": 2, "devices": {}}'
    store(machine, later)
    assert "later wyrm" in machine.start(gpu=GPU).stderr
    assert "later wyrm" in machine("tune", machine.model, code=1).stderr
    assert machine.counts()["cpu"]["calls"] == 0
    assert "later wyrm" in machine("doctor").text
    assert machine.file.read_text() == later


def test_a_full_file_loses_probes_before_tuning(machine):
    record = json.loads(RELEASED.read_text())["speeds"][0]
    old = [record | {"key": f"{i:x}", "tuned": i < 100} for i in range(256)]
    store(machine, json.dumps({"format": 1, "speeds": old}))
    machine.start(gpu=GPU)
    assert records(machine)[:-3] == old[:100] + old[103:]


def test_processes_that_store_at_once_lose_nothing(machine, clock, monkeypatch):
    """The date stands still, since a process waits only five seconds of it for its turn."""
    for name, value in clock.given_to({"HELD_DATE": str(int(time.time()))}).items():
        monkeypatch.setenv(name, value)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda threads: machine.start("-t", threads, gpu=GPU), range(1, 5)))
    assert len(records(machine)) == 1 + 2 * 4
