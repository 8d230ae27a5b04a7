"""Embeddings on OpenCL and on the simulated NPU."""

import numpy as np
import pytest
from embed.tiny_encoders import RECORDED, TEXTS
from npu.conftest import make_phone  # noqa: F401
from npu.rig import MODELLED

EXPECTED = np.load(RECORDED)


def least_cosine(result, name):
    return (np.loadtxt(result.text.splitlines()) * EXPECTED[name]).sum(1).min()


@pytest.mark.parametrize("name", ["bert mean", "gemma-embedding"])
def test_opencl(wyrm, compiled_kernels, encoder, name):
    result = wyrm("embed", encoder(name), *TEXTS, "-dev", "opencl", "-c", 128, "-lv", 3)
    assert " on opencl " in result.stderr and least_cosine(result, name) > 0.9999


@pytest.mark.skipif(not MODELLED.exists(), reason="this build has no NPU library")
@pytest.mark.parametrize("name", ["bert mean", "gemma-embedding"])
def test_the_npu(make_phone, encoder, name):  # noqa: F811
    result = make_phone()("embed", encoder(name), *TEXTS, "-dev", "npu", "-c", 128, "-lv", 3)
    assert " on npu " in result.stderr and least_cosine(result, name) > 0.9999
