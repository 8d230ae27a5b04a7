"""The probe that `auto` makes once, on simulated devices."""

import json

import pytest
from models import tiny_models
from pytest import approx
from support import BUILD, Wyrm

GPU = "pp=600,tg=40,pp_half=2000,tg_half=4000,load=3"


def edit(machine, change):
    stored = json.loads(machine.file.read_text())
    for record in stored["speeds"]:
        change(record)
    machine.file.write_text(json.dumps(stored))


def test_the_probe_recovers_each_speed_and_runs_once(machine):
    devices = {"cpu": "pp=100,tg=20,mapped=1.5,load=2", "gpu": f"{GPU},launch=0.004,move=0.05"}
    machine.start(**devices, npu="pp=1200,tg=30")
    speeds = machine.stored()
    expected = {"cpu": (100, 20), "mapped": (100 / 1.5, 20 / 1.5), "npu": (1200, 30)}
    for name, (pp, tg) in expected.items():
        assert (1 / speeds[name]["prompt_token"], 1 / speeds[name]["reply_token"]) == approx(
            (pp, tg), rel=0.01
        )
    gpu = speeds["gpu"]
    assert (gpu["reply_token"], gpu["reply_depth"]) == approx((0.004 + 1 / 40, 1 / 40 / 4000), rel=0.01)
    assert (gpu["prompt_step"], gpu["prompt_token"]) == approx((0.004, 1 / 600), rel=0.02)
    assert gpu["prompt_depth"] == approx(1 / 600 / 2000, rel=0.01)
    assert (gpu["load"], speeds["cpu"]["load"], speeds["mapped"]["load"]) == approx((3, 2, 0), abs=0.01)
    model = tiny_models.build("qwen2")
    token_bytes = model.layers * 2 * tiny_models.KV_HEADS * tiny_models.HEAD * 2
    assert (gpu["read_byte"], gpu["write_byte"]) == approx(2 * (0.05 / 1000 / token_bytes,), rel=0.01)
    assert not any(speed["tuned"] for speed in speeds.values())

    before = machine.file.read_bytes()
    machine.start(**devices, npu="pp=1200,tg=30")
    assert machine.file.read_bytes() == before
    assert sum(machine.counts()[name]["steps"] for name in ("cpu", "gpu", "npu")) == 1


def test_a_lone_or_named_device_is_not_probed(machine):
    machine.start()
    machine.start("--device", "gpu", gpu=GPU)
    assert not machine.file.exists()


@pytest.mark.parametrize(
    "name, layers",
    [("qwen2", 1), ("qwen3moe", 1), ("gemma3", 2), ("lfm2", 2), ("qwen35", 2), ("gemma4", 4)],
)
def test_a_layer_of_each_kind_stands_for_the_model(machine, tmp_path, name, layers):
    model = tiny_models.build(name)
    model.set({"context_length": 512})
    timer = Wyrm(BUILD / "time_sample", machine.phone.wyrm.home)
    speed = json.loads(timer(model.write(tmp_path / "m.gguf"), env=machine.environment(gpu=GPU)).text)
    assert speed["layers"] == layers
    assert speed["load"] == approx(3, rel=0.01)
    if name == "qwen3moe":  # the simulation charges for every expert
        return
    assert (1 / speed["prompt_token"], 1 / speed["reply_token"]) == approx((600, 40), rel=0.01)
    if not name.startswith("gemma"):  # nor does it know of windows
        assert speed["reply_depth"] == approx(1 / 40 / 4000, rel=0.01)
        assert speed["prompt_depth"] == approx(1 / 600 / 2000, rel=0.01)


def test_speeds_go_by_shape_cache_types_and_threads(machine, tmp_path):
    def records_after(*args):
        machine.start(*args, gpu=GPU)
        return len(json.loads(machine.file.read_text())["speeds"])

    assert records_after() == 3
    model = tiny_models.build("qwen2")
    model.norm("output_norm")
    machine.model = model.write(tmp_path / "fine-tune.gguf")
    assert records_after("-ngl", 2) == 3
    assert records_after("-t", 1) == 5
    assert records_after("-ctk", "q8_0") == 8
    model = tiny_models.build("qwen3")
    model.set({"context_length": 128})
    machine.model = model.write(tmp_path / "other.gguf")
    assert records_after() == 11


def test_the_cpu_takes_its_share_of_a_partly_offloaded_model(machine):
    timer = Wyrm(BUILD / "time_sample", machine.phone.wyrm.home)
    speed = json.loads(timer(machine.model, 1, env=machine.environment(cpu="pp=100,tg=10", gpu=GPU)).text)
    sizes = {
        name: data.size for name, (data, _) in tiny_models.build("qwen2").tensors.items() if data.ndim > 1
    }
    head = sizes["token_embd.weight"] / sum(sizes.values())
    assert speed["reply_token"] == approx(head / 40 + (1 - head) / 10, rel=0.01)
    assert speed["prompt_token"] == approx(1 / 100, rel=0.01)


@pytest.mark.parametrize("fault", ["fail=1", "fail=60", "nan=60", "wrong=1"])
def test_a_failure_is_remembered_for_a_day(machine, fault):
    assert "using the CPU" in machine.start(gpu=f"{GPU},{fault}").stderr
    assert "error" in machine.stored()["gpu"] and "reply_token" not in machine.stored()["gpu"]
    assert 1 / machine.stored()["cpu"]["reply_token"] == approx(20, rel=0.01)
    assert "using the CPU" in machine.start(gpu=GPU).stderr
    assert machine.counts()["gpu"]["calls"] == 0
    edit(machine, lambda record: record.update(time=record["time"] - 24 * 3600))
    assert "warning" not in machine.start(gpu=GPU).stderr
    assert "error" not in machine.stored()["gpu"]


def test_verify_forgets_a_failure(machine):
    machine.start(gpu="fail=1")
    machine("verify", "--device", "cpu", "--case", "head capped")
    assert set(machine.stored()) == {"cpu", "mapped"}


def test_with_little_memory_the_devices_are_probed_in_turn(machine):
    machine.phone.write("proc/meminfo", "MemTotal: 12 kB\nMemAvailable: 12 kB")
    machine.start(gpu=GPU, code=1)
    assert 1 / machine.stored()["gpu"]["reply_token"] == approx(40, rel=0.01)


def test_what_a_model_loses_to_a_mapping_window_is_timed(machine):
    timer = Wyrm(BUILD / "time_sample", machine.phone.wyrm.home)
    speed = json.loads(timer(machine.model, env=machine.environment(gpu=f"{GPU},window=0.8,remap=0.1")).text)
    assert speed["reply_token"] == approx(1 / 40 + 0.2 * 0.1, rel=0.03)
