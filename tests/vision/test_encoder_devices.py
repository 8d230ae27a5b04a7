"""Where an encoder runs, and what it does when interrupted, short of memory or failed by its device."""

import json

import numpy as np
import pytest
from images.pictures import picture
from models.record import worst_row_error
from npu.rig import MODELLED
from placement.test_placement import environment
from support import BUILD, Wyrm
from vision.encoding import encode, encoder_of


@pytest.fixture
def image(tmp_path):
    picture().save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.fixture
def simulate(wyrm, pair, image, tmp_path):
    """Encodes the image twice. The result has each device's counts too."""

    def run(devices, device="auto", **env):
        env |= environment(devices) | {"WYRM_SIM_REPORT": str(tmp_path / "report.json")}
        program = Wyrm(BUILD / "encode_image_simulated", wyrm.home)
        got = encode(program, pair("idefics3"), image, image, device=device, max_rows=16, env=env)
        got.counts = json.loads((tmp_path / "report.json").read_text())
        return got

    return run


@pytest.mark.parametrize(("gpu", "npu", "best"), [(900, 300, "gpu"), (300, 900, "npu"), (20, 30, "cpu")])
def test_the_fastest_device_is_measured_once(simulate, gpu, npu, best):
    devices = {"cpu": "pp=100,tg=1e4", "gpu": f"pp={gpu},tg=1e4", "npu": f"pp={npu},tg=1e4"}
    first, second = simulate(devices), simulate(devices)
    assert first.log.count("timing the encoder") == 3 and "timing" not in second.log
    assert all(f"image encoder on {best}" in got.log for got in (first, second))
    assert [name for name in ("gpu", "npu") if second.counts[name]["calls"]] == [best] * (best != "cpu")


def test_a_device_that_computes_wrongly_is_passed_over(simulate):
    got = simulate({"gpu": "pp=900,wrong=1"})
    assert "using the CPU" in got.log and "image encoder on cpu" in got.log


@pytest.mark.parametrize("fault", ["fail", "nan"])
def test_the_cpu_takes_over_at_any_call(simulate, fault):
    gpu = "pp=900,tg=1e4,work=3e6"
    simulate({"gpu": gpu})
    want = simulate({"gpu": gpu})
    assert want.counts["gpu"]["steps"] > 2 and "CPU" not in want.log
    for call in range(1, want.counts["gpu"]["calls"] + 1):
        got = simulate({"gpu": f"{gpu},{fault}={call}"})
        assert np.array_equal(got.rows, want.rows)
        assert got.log.count("the CPU takes over the encoder") + got.log.count("using the CPU") == 1


def test_a_named_device_that_fails_is_an_error(simulate):
    calls = [simulate({"gpu": ""}, "gpu").counts["gpu"]["calls"] for _ in range(2)]
    with pytest.raises(AssertionError, match="simulated fault"):
        simulate({"gpu": f"fail={calls[1]}"}, "gpu")


def test_an_encoding_can_be_interrupted_between_any_two_blocks(simulate):
    want = simulate({})
    assert want.images[0]["looks"] == 2
    for look in range(1, 7):  # the patches, four blocks, and the merger
        got = simulate({"cpu": "work=1"}, INTERRUPT_AT=str(look))
        assert (got.images[0]["interruptions"], got.images[0]["looks"]) == (1, look + 6)
        assert np.array_equal(got.rows, want.rows)


def test_memory_is_claimed_for_the_budget_or_else_for_the_image(wyrm, pair, image, with_free):
    def run(mib, max_rows):
        return encode(encoder_of(wyrm), pair("gemma4v"), image, max_rows=max_rows, env=with_free(mib)).rows

    assert np.array_equal(run(3, 12), run(1000, 12))
    with pytest.raises(AssertionError, match=r"encoder needs \d+ MiB .* holds 3; lower --image-max-tokens"):
        run(3, 280)


def test_a_larger_tile_than_the_last_is_encoded_as_it_is_alone(wyrm, pair, image, tmp_path):
    picture(200, 110).save(tmp_path / "large.png")
    together, alone = (
        encode(encoder_of(wyrm), pair("qwen3vl_merger"), *inputs, tmp_path / "large.png", max_rows=400).rows
        for inputs in ([image], [])
    )
    assert len(alone) > 256 and np.array_equal(together[-len(alone) :], alone)


@pytest.mark.parametrize("name", ["gemma3", "gemma4v", "lfm3vl"])
@pytest.mark.parametrize("device", ["opencl", "npu"])
def test_an_accelerator_gives_the_cpus_rows(wyrm, compiled_kernels, request, pair, image, device, name):
    if device == "npu" and not MODELLED.exists():
        pytest.skip("this build has no NPU library; install clang-19 and lld-19")
    env = request.getfixturevalue("make_phone")().env if device == "npu" else None
    got, want = (
        encode(encoder_of(wyrm), pair(name), image, device=d, max_rows=20, env=env) for d in (device, "cpu")
    )
    assert f"image encoder on {device}" in got.log and worst_row_error(got.rows, want.rows) < 3e-3
