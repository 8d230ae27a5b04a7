"""Blocks are unpacked and packed exactly as the `gguf` package does it."""

import numpy as np
import pytest
from models import tiny_models
from models.tiny_models import Type
from support import BUILD, Wyrm

import gguf


def dump(tmp_path, data, kind, *target):
    model = tiny_models.Model("llama", 1, {})
    model.tensors = {"sample": (data, kind)}
    return Wyrm(BUILD / "dump_tensor", tmp_path)(
        model.write(tmp_path / "sample.gguf"), "sample", *target
    ).stdout


@pytest.mark.parametrize("size", [1, 1e-4], ids=["normal", "subnormal"])
@pytest.mark.parametrize("kind", tiny_models.TYPES, ids=lambda kind: kind.name)
def test_unpacking(tmp_path, kind, size):
    data = tiny_models.random_weights(np.random.RandomState(kind), kind, (33, 768), size)
    got = np.frombuffer(dump(tmp_path, data, kind), "<f4")
    assert np.array_equal(got, gguf.quants.dequantize(data, kind).ravel())
    assert got.any()


@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0, Type.Q4_0], ids=lambda kind: kind.name)
def test_packing(tmp_path, kind):
    values = (np.random.RandomState(1).normal(0, 1, (40, 256)) * np.logspace(-7, 3, 40)[:, None]).astype(
        "<f4"
    )
    values[0] = 0
    assert dump(tmp_path, values, Type.F32, int(kind)) == gguf.quants.quantize(values, kind).tobytes()
