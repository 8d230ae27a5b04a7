"""Q1_0, Q2_0 and PQ2_0, which the `gguf` package cannot unpack."""

import hashlib

import numpy as np
import pytest
from models import tiny_models
from models.record import worst_row_error
from models.test_files import GENERATE
from models.test_logits import run  # noqa: F401
from models.test_types import dump

import gguf

pytestmark = pytest.mark.usefixtures("compiled_kernels")

Q1_0, Q2_0, PQ2_0 = 41, 42, 142
SIZES = {Q1_0: (128, 18), Q2_0: (64, 18), PQ2_0: (128, 34)}
# MD5 of what dequantize_row_q1_0 and dequantize_row_q2_0 of llama.cpp b11549 make of sample(kind).
FROM_GGML = {Q1_0: "663732089f466b9f9800d6ebbd48f742", Q2_0: "2c2e26fa32a238d18be49935ad2441b2"}
# Its logits for the model in Q1_0 and Q2_0 are this far from ref's, for rounding activations to int8.
INT8_COST = 0.034


@pytest.fixture(autouse=True)
def _known_to_the_writer(monkeypatch):
    for kind, size in SIZES.items():
        monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, size)


def random_blocks(rng, kind, rows, cols, sizes):
    length, block_bytes = SIZES[kind]
    blocks = rng.randint(0, 256, (rows, cols // length, block_bytes), dtype=np.uint8)
    scales = sizes * rng.uniform(0.5, 1.5, blocks.shape[:2]) * rng.choice([-1, 1], blocks.shape[:2])
    blocks[..., :2] = scales.astype("<f2")[..., None].view(np.uint8)
    return blocks.reshape(rows, -1)


def sample(kind):
    """Its rows go from subnormal scales to large ones."""
    return random_blocks(np.random.RandomState(kind), kind, 33, 768, 2.0 ** np.arange(-22, 11)[:, None])


def as_q2_0(data):
    """A PQ2_0 block is two of Q2_0 with one scale."""
    blocks = data.reshape(len(data), -1, 34)
    return blocks[..., [*range(18), 0, 1, *range(18, 34)]].reshape(len(data), -1)


@pytest.mark.parametrize("kind", FROM_GGML)
def test_unpacking_matches_ggml(tmp_path, kind):
    weights = np.frombuffer(dump(tmp_path, sample(kind), kind), "<f4") + np.float32(0)  # so that -0 is 0
    assert hashlib.md5(weights.tobytes()).hexdigest() == FROM_GGML[kind]


def test_pq2_0_is_q2_0_in_longer_blocks(tmp_path):
    assert dump(tmp_path, sample(PQ2_0), PQ2_0) == dump(tmp_path, as_q2_0(sample(PQ2_0)), Q2_0)


def low_bit_model(*kinds):
    model = tiny_models.Model("qwen3", 2, {"feed_forward_length": 640}, width=256).plain_layers(qk_norm=1.0)
    matrices = [name for name, (data, _) in model.tensors.items() if data.ndim == 2]
    for i, name in enumerate(matrices):
        (rows, cols), kind = model.tensors[name][0].shape, kinds[i % len(kinds)]
        model.tensors[name] = (random_blocks(model.rng, kind, rows, cols, cols**-0.5), kind)
    return model


def test_every_back_end_runs_them(run, tmp_path):  # noqa: F811
    path = low_bit_model(Q1_0, Q2_0, PQ2_0).write(tmp_path / "m.gguf")
    exact, cpu = run(path, "ref"), run(path, "cpu", "-ub", 37)
    assert np.array_equal(cpu, run(path, "cpu", "-ub", 1, "--no-repack"))
    for got in [cpu, run(path, "opencl", "-ub", 99), run(path, "opencl", "-ub", 1)]:
        assert worst_row_error(got, exact) < 1.25 * INT8_COST


def test_the_publishers_first_files_say_q2_0_for_pq2_0(wyrm, tmp_path, monkeypatch):
    model = low_bit_model(PQ2_0)
    expected = wyrm("run", model.write(tmp_path / "new.gguf"), *GENERATE).stdout
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, Q2_0, SIZES[PQ2_0])
    model.tensors = {
        name: (data, Q2_0 if kind == PQ2_0 else kind) for name, (data, kind) in model.tensors.items()
    }
    assert wyrm("run", model.write(tmp_path / "old.gguf"), *GENERATE).stdout == expected
