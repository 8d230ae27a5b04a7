"""The logits of prediction heads, against those recorded from transformers."""

import numpy as np
import pytest
from draft import drafters, record
from models import tiny_models
from models.record import row_errors, sketch, worst_row_error
from models.test_logits import FLOATS
from npu.rig import Dsp, npu_phone
from support import BUILD, SANITIZED, Wyrm

RECORDED = np.load(record.RECORDED)
# After these the sequence starts again, in pages that the head has used before.
AGAIN = 2


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("heads")
    qwen = drafters.qwen35_with_head()
    whole = qwen.write(folder / "whole.gguf")
    head = drafters.split_off_head(qwen).write(folder / "head.gguf")
    return {
        "qwen35": (whole, "-"),
        "qwen35 apart": (qwen.write(folder / "headless.gguf"), head),
        "qwen35moe": (tiny("qwen35moe"), "-"),
        "gemma4": (tiny("gemma4"), drafters.assistant().write(folder / "assistant.gguf")),
    }


@pytest.fixture
def guesses(files, tmp_path):
    def of(name, device, head_device, vocabulary=0, env=None):
        program = Wyrm(
            (BUILD if {device, head_device} - {"ref", "cpu"} else SANITIZED) / "head_logits",
            tmp_path / "home",
        )
        lengths = [*drafters.LENGTHS, *drafters.LENGTHS[AGAIN:]]
        result = program(*files[name], device, head_device, vocabulary, tiny_models.PROMPT, *lengths, env=env)
        return np.frombuffer(result.stdout, np.float32).reshape(-1, tiny_models.VOCABULARY)

    return of


def recorded(name):
    rows = RECORDED[name.split()[0]]
    return np.concatenate([rows, rows[AGAIN * drafters.GUESSES :]])


@pytest.mark.parametrize("device", ["ref", "cpu"])
@pytest.mark.parametrize("name", ["qwen35", "qwen35 apart", "gemma4"])
def test_a_head_matches_transformers(guesses, name, device):
    assert worst_row_error(sketch(guesses(name, device, device)), recorded(name)) < FLOATS


@pytest.mark.parametrize("name", ["qwen35", "gemma4"])
def test_on_another_device_than_its_model(guesses, name, compiled_kernels):
    on_cpu = guesses(name, "opencl", "cpu")
    assert worst_row_error(sketch(on_cpu), recorded(name)) < FLOATS
    listed = guesses(name, "cpu", "opencl")
    assert (np.nanargmax(listed, axis=1) == on_cpu.argmax(axis=1)).all()
    assert worst_row_error(np.where(np.isnan(listed), on_cpu, listed), on_cpu) < FLOATS


@pytest.mark.parametrize("name", ["qwen35", "gemma4"])
def test_on_the_npu(guesses, wyrm, tmp_path, name):
    """Its products are in halves, which the recurrent layers magnify."""
    if not (BUILD / "npu/libnpu_driver.so").exists():
        pytest.skip("this build has no stand-in NPU")
    env = npu_phone(wyrm, tmp_path / "phone", Dsp.NATIVE).env
    on_cpu = guesses(name, "npu", "cpu", env=env)
    assert np.median(row_errors(sketch(on_cpu), recorded(name))) < FLOATS
    listed = guesses(name, "npu", "npu", env=env)
    assert np.median(row_errors(np.where(np.isnan(listed), on_cpu, listed), on_cpu)) < FLOATS


def test_a_head_with_experts(guesses):
    on_ref, on_cpu = (guesses("qwen35moe", "ref", device) for device in ("ref", "cpu"))
    assert np.median(abs(on_cpu - on_ref)) < 0.02 * on_ref.std()


def test_a_reduced_vocabulary(guesses):
    whole, reduced = (guesses("qwen35", "cpu", "cpu", vocabulary) for vocabulary in (0, 300))
    assert (reduced[:, :300] == whole[:, :300]).all() and np.isnan(reduced[:, 300:]).all()
