"""Every back end's logits against llama.cpp's recorded ones, and against each other."""

import json

import logits
import numpy as np
import pytest
from models import record, tiny_models
from models.record import worst_row_error

pytestmark = pytest.mark.usefixtures("compiled_kernels")

RECORDED = np.load(record.RECORDED)
DEVICES = ["ref", "cpu", "opencl"]

# The limit on a row's relative error. Keys and values are halves, which round one way or the other after the
# least difference, and llama.cpp takes GELU from a table of halves: together about 0.001, or 0.003 through
# 62 layers.
FLOATS = 0.005


@pytest.fixture
def run(wyrm, tmp_path):
    def saved_logits(model, device, *flags, prompt=("-p", tiny_models.PROMPT), n_tokens=None):
        path = tmp_path / "logits.bin"
        wyrm(
            "run",
            model,
            "-no-cnv",
            *prompt,
            "-n",
            0,
            "-c",
            record.CONTEXT,
            "--device",
            device,
            "--save-logits",
            path,
            *flags,
        )
        return logits.read_saved(path, n_tokens or len(tiny_models.PROMPT))

    return saved_logits


def limit(name):
    """For a fast path against ref: with quantised weights, about what int8 activations cost llama.cpp."""
    return max(FLOATS, 1.25 * RECORDED[f"{name} int8 cost"])


@pytest.mark.parametrize("name", record.NAMES)
def test_a_model_matches_llama_cpp(run, tmp_path, name):
    """The 200 tokens pass the sliding window, four pages and five batch boundaries."""
    record.write_model(name, tmp_path / "model.gguf")
    rows = {device: run(tmp_path / "model.gguf", device, "-ub", 37) for device in DEVICES}
    assert worst_row_error(record.sketch(rows["ref"]), RECORDED[name]) < FLOATS
    assert worst_row_error(rows["cpu"], rows["ref"]) < limit(name)
    assert worst_row_error(rows["opencl"], rows["ref"]) < limit(name)


@pytest.mark.parametrize("name", tiny_models.IN_Q4_0)
def test_a_model_matches_in_q4_0(run, tmp_path, name):
    """By the median row, since the worst is one that int8 activations have sent to another expert."""
    path = tiny_models.IN_Q4_0[name]().write(tmp_path / "model.gguf")
    # The other models' Q4_0 matrices give OpenCL nothing new to do, only more to compile.
    devices = DEVICES if name == "bailingmoe3" else ["ref", "cpu"]
    rows = {device: run(path, device, "-ub", 37) for device in devices}
    assert worst_row_error(record.sketch(rows["ref"]), RECORDED[name]) < FLOATS
    # transformers, which LFM3 is recorded from, rounds no activations: its nearest kin stands in.
    cost = RECORDED[f"{name.replace('lfm3', 'lfm2moe')} Q4_0 cost"]
    for device in devices[1:]:
        assert np.median(record.row_errors(rows[device], rows["ref"])) < 1.25 * cost


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["llama", "llama-types", "qwen3moe", "qwen35", "gemma4", "lfm2-window"])
def test_single_tokens_and_batches_agree(run, tiny, name, device):
    single, batched = run(tiny(name), device, "-ub", 1), run(tiny(name), device)
    if device == "opencl":  # its kernels for one row and for many round differently
        assert worst_row_error(single, batched) < limit(name)
    else:
        assert np.array_equal(single, batched)


@pytest.mark.parametrize("name", ["llama-types", "qwen3moe", "qwen35", "gemma4"])
def test_the_thread_count_changes_no_bit(run, tiny, name):
    one = run(tiny(name), "cpu", "-t", 1, "-tb", 1, "-ub", 37)
    assert np.array_equal(one, run(tiny(name), "cpu", "-t", 3, "-tb", 3, "-ub", 37))


@pytest.mark.parametrize("name", ["llama-types", "llama-narrow", "qwen3moe"])
def test_weights_can_stay_in_the_file(run, tiny, name):
    assert np.array_equal(run(tiny(name), "cpu", "--no-repack"), run(tiny(name), "cpu"))


@pytest.mark.parametrize(
    ("name", "layers"),
    [("llama", 1), ("llama", 2), ("qwen35", 3), ("gemma4", 3), ("gemma4", 5), ("cohere2", 3)],
)
def test_layers_can_be_split_between_devices(run, tiny, name, layers):
    got = record.sketch(run(tiny(name), "opencl", "-ngl", layers, "-ub", 37))
    assert worst_row_error(got, RECORDED[name]) < FLOATS


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("flash", ["on", "off"])
@pytest.mark.parametrize(
    ("keys", "values"), [("q8_0", "q8_0"), ("q8_0", "f16"), ("f16", "q4_0"), ("q4_0", "q4_0")]
)
def test_a_quantised_cache_costs_no_more_than_on_ref(run, tiny, keys, values, flash, device):
    flags = ["-ctk", keys, "-ctv", values, "-ub", 37]
    exact = run(tiny("qwen3"), "ref")
    cost = logits.agreement(exact, run(tiny("qwen3"), "ref", *flags)).mean_kl
    got = run(tiny("qwen3"), device, *flags, "-fa", flash, "-ngl", 2)
    assert 0 < logits.agreement(exact, got).mean_kl < 2 * cost


def coarse_kl(rows):
    """From llama.cpp's distribution, over its best successors and all the others as one."""
    theirs = np.exp(RECORDED["real_logprobs"].astype(np.float64))
    ours = np.exp(np.take_along_axis(logits.log_softmax(rows), RECORDED["real_best"].astype(int), axis=1))
    theirs, ours = (np.c_[p, np.maximum(1 - p.sum(axis=1), 1e-9)] for p in (theirs, ours))
    return (theirs * np.log(theirs / ours)).sum(axis=1).mean()


def test_the_real_model_matches_llama_cpp(wyrm, run, real_model):
    tokens = json.loads(wyrm("tokenize", real_model, "-f", record.PROSE, "--ids").text)
    assert tokens == RECORDED["real_tokens"].tolist()
    text = record.PROSE.read_text()
    rows = {d: run(real_model, d, prompt=("-p", text), n_tokens=len(tokens)) for d in DEVICES}
    # llama.cpp's distance from ref is what int8 activations cost; the fast paths may cost as much.
    int8_cost = coarse_kl(rows["ref"])
    assert int8_cost < 0.003
    for device in DEVICES:
        assert (rows[device].argmax(axis=1) == RECORDED["real_best"][:, 0]).mean() > 0.93
        assert logits.agreement(rows["ref"], rows[device]).mean_kl < 1.5 * int8_cost


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_the_real_model_answers(wyrm, real_model, device):
    flags = ["-no-cnv", "-n", 2, "--temp", 0, "--no-display-prompt", "--device", device]
    assert wyrm("run", real_model, "-p", "The capital of France is", *flags).text.startswith(" Paris")
