"""What Mesa's Adreno compiler makes of whole layers. The budgets leave about a sixth for another compiler."""

import adreno_compiler
import adreno_counts
import pytest
import shaped_model
from filelock import FileLock
from support import BUILD, CACHE

PROMPT, ONE, FOUR = (512, 1024), (1, 1024), (4, 1024)


@pytest.fixture
def count(tmp_path, monkeypatch):
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "mesa.lock"):
        adreno_compiler.unpack(CACHE / "mesa")

    def steps(name, mix, layers, model, wanted, *first):
        shape = shaped_model.SHAPES[name]
        monkeypatch.setitem(shaped_model.SHAPES, name, (*shape[:7], 1024, shape[8]))
        shaped_model.write_model(name, mix, tmp_path / "model.gguf", layers, hollow=True)
        counted = adreno_counts.count_steps(BUILD, CACHE, tmp_path / "model.gguf", model, wanted, first)
        assert not {x.launch.kernel for step in counted for x in step if x.kernel.private_bytes}
        return counted

    return steps


def slots(step):
    """In millions."""
    return sum(x.slots for x in step) / 1e6


def dearest(step, kernel, measure=lambda hot: hot.slots):
    """For each multiply-add in the hot loop, among the forms that the model's layers have."""
    layers = [x for x in step if x.launch.kernel == kernel and x.macs > 2e6]
    return max(measure(x.kernel.hot) / x.kernel.hot.macs for x in layers)


@pytest.mark.parametrize(
    ("model", "mix", "gemm", "gemv", "prompt", "token"),
    [
        (750, "q4_0", 0.48, 2.0, 19500, 395),
        (750, "q4_k_m", 0.58, 3.4, 21500, 500),
        (750, "q8_0", 0.48, 2.0, 19500, 390),
        (830, "q4_0", 0.51, 2.0, 21000, 485),
    ],
)
def test_two_layers_of_qwen2_5(count, model, mix, gemm, gemv, prompt, token):
    many, one, four = count("qwen2.5-1.5b", mix, 2, model, [PROMPT, ONE, FOUR])
    assert dearest(many, "gemm") < gemm and dearest(many, "gemm", lambda hot: hot.local_bytes) <= 0.625
    assert dearest(one, "gemv") < gemv and min(x.waves for x in one if x.launch.kernel == "gemv") >= 8
    assert slots(four) < 2 * slots(one)
    assert slots(many) < prompt and slots(one) < token


@pytest.mark.parametrize(
    ("variant", "kernel", "budget", "prompt"),
    [
        ("gemm_wave_int8", "gemm_wave_int8", 0.41, 18500),
        ("gemm_wave", "gemm_wave", 1.1, 37500),
        ("gemm_int8_long", "gemm", 0.46, 19000),
    ],
)
def test_the_rest_of_the_race(count, variant, kernel, budget, prompt):
    (many,) = count("qwen2.5-1.5b", "q4_0", 2, 750, [PROMPT], variant)
    assert dearest(many, kernel) < budget and slots(many) < prompt


@pytest.mark.parametrize(
    ("name", "layers", "prompt", "token"), [("qwen3.5-2b", 4, 58000, 820), ("gemma4-e2b", 5, 56000, 865)]
)
def test_delta_nets_and_wide_heads(count, name, layers, prompt, token):
    many, one = count(name, "q4_0", layers, 750, [PROMPT, ONE])
    assert min(x.waves for x in one if x.launch.kernel == "gemv") >= 8
    assert slots(many) < prompt and slots(one) < token


@pytest.mark.parametrize(
    ("variant", "budget", "local", "prompt"),
    [("grouped_int8", 0.51, 0.63, 38500), ("grouped_int8_tall", 0.51, 0.32, 38000)],
)
def test_experts_in_batches(count, variant, budget, local, prompt):
    (many,) = count("qwen3-30b-a3b", "q4_0", 2, 750, [PROMPT], variant)
    assert dearest(many, "grouped") < budget and dearest(many, "grouped", lambda hot: hot.local_bytes) < local
    assert slots(many) < prompt
