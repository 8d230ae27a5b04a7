"""State moves between real back ends, and a reply survives a simulated device's fault."""

import itertools

import numpy as np
import pytest
from models import record, tiny_models
from models.test_logits import limit, worst_row_error
from support import BUILD, SANITIZED, Wyrm

KINDS = ["llama", "gemma4", "qwen35", "lfm2-window"]  # dense, sliding, and recurrent in both ways


def replies(program: Wyrm, model, device: str, prompt=70, **options) -> np.ndarray:
    result = program(model, device, prompt, **options)
    assert (int(result.stderr.split()[0]) > 0) == (":" in device)
    return np.frombuffer(result.stdout, np.float32).reshape(-1, tiny_models.VOCABULARY)


def check_pairs(wyrm, model, name, pairs):
    program = Wyrm(BUILD / "hand_over", wyrm.home)
    expected = replies(program, model, "ref")
    for pair in pairs:
        assert worst_row_error(replies(program, model, pair), expected) < limit(name), pair


@pytest.mark.parametrize("name", [name for name in tiny_models.BUILDERS if name in record.NAMES])
def test_every_architecture_is_handed_over(wyrm, tiny, name):
    check_pairs(wyrm, tiny(name), name, ["cpu:ref", "ref:cpu"])


@pytest.mark.parametrize("name", KINDS[:3])
def test_opencl_hands_over_both_ways(wyrm, tiny, compiled_kernels, name):
    pairs = itertools.chain(*((f"opencl:{other}", f"{other}:opencl") for other in ["cpu", "ref"]))
    check_pairs(wyrm, tiny(name), name, pairs if name == "llama" else ["opencl:cpu"])


@pytest.mark.parametrize("name", KINDS)
def test_a_fault_in_any_call_changes_no_logit(tiny, tmp_path, name):
    build = SANITIZED if name == "lfm2-window" else BUILD
    assert "PASSED" in Wyrm(build / "check_recovery", tmp_path)(tiny(name)).stderr


@pytest.mark.parametrize("name", KINDS)
def test_a_scheduler_reads_again_in_ordinary_steps(tiny, tmp_path, name):
    build = SANITIZED if name == "llama" else BUILD
    assert "PASSED" in Wyrm(build / "check_takeover", tmp_path)(tiny(name)).stderr


def test_each_request_is_routed(tiny, tmp_path):
    assert "PASSED" in Wyrm(SANITIZED / "check_routes", tmp_path)(tiny("llama")).stderr
