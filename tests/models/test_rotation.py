"""A model with rotated weights (`prism.hadamard`) gives the logits of the one that it came from."""

import numpy as np
import pytest
from models import tiny_models
from models.record import worst_row_error
from models.test_files import GENERATE
from models.test_logits import FLOATS, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("compiled_kernels")

PREFIX = "prism.hadamard."
RUN = 32
USUAL = (
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_qkv",
    "attn_gate",
    "attn_output",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
)


def rotated(name, parts=(*USUAL, "ssm_out", "output", "token_embd"), signed=True, grouped=True):
    """Multiplies by dense matrices, with no fast transform."""
    model = tiny_models.build(name)
    hadamard = np.ones((1, 1))
    while len(hadamard) < RUN:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]]) / 2**0.5
    names = [n for n in model.tensors if n.endswith(".weight") and n.split(".")[-2] in parts]
    widths = list(dict.fromkeys(model.tensors[n][0].shape[-1] for n in names))
    signs = {width: model.rng.choice([-1, 1] if signed else [1], width) for width in widths}
    for n in names:
        weights = model.tensors[n][0]
        width = weights.shape[-1]
        if "ssm_out" in n and grouped:
            key_heads, size = (model.keys[f"{model.arch}.ssm.{k}"] for k in ("group_count", "state_size"))
            weights = weights.reshape(len(weights), -1, key_heads, size).swapaxes(1, 2).reshape(weights.shape)
        model.floats(n, weights * signs[width] @ np.kron(np.eye(width // RUN), hadamard))
    keys = {
        "version": 1,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "block_size": RUN,
        "sign_mode": "explicit" if signed else "identity",
        "weight_names": [n for n in names if n != "token_embd.weight"],
        "gdn_v_grouped": grouped,
    }
    if signed:
        keys |= {"sign_widths": widths, "sign_values": np.concatenate(list(signs.values()))}
    if "token_embd" in parts:
        keys["inverse_weight_names"] = ["token_embd.weight"]
        keys |= {} if "output.weight" in model.tensors else {"version": 2, "tied_output": True}
    model.keys |= {PREFIX + key: value for key, value in keys.items()}
    return model


@pytest.mark.parametrize(
    ("name", "options", "devices"),
    [
        ("qwen35", {}, ["ref", "cpu", "opencl"]),
        ("qwen35", {"parts": ("ssm_out", "ssm_beta", "attn_k"), "grouped": False}, ["cpu"]),
        ("llama", {}, ["ref", "cpu"]),
        ("qwen3", {"signed": False}, ["cpu"]),
    ],
    ids=["tied", "some", "biased", "unsigned"],
)
def test_the_logits_are_those_of_the_plain_model(run, tiny, tmp_path, name, options, devices):  # noqa: F811
    path, expected = rotated(name, **options).write(tmp_path / "m.gguf"), run(tiny(name), "ref")
    for device in devices:
        assert worst_row_error(run(path, device, "-ub", 199), expected) < FLOATS


def test_a_rotated_model_can_be_split_between_devices(run, tiny, tmp_path):  # noqa: F811
    got = run(rotated("qwen35").write(tmp_path / "m.gguf"), "opencl", "-ngl", 3, "-ub", 199)
    assert worst_row_error(got, run(tiny("qwen35"), "ref")) < FLOATS


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("version", 3, "version"),
        ("version", 1, "version"),
        ("version", None, "prism.hadamard."),
        ("tied_output", False, "tied_output"),
        ("transform", "paley", "transform"),
        ("axis", "output", "axis"),
        ("block_size", 48, "block_size"),
        ("block_size", 64, "does not divide"),
        ("sign_mode", "seeded", "sign_mode"),
        ("sign_widths", None, "signs"),
        ("sign_widths", [64], "not as long"),
        ("sign_widths", [288], "lacks the width"),
        ("sign_values", [2] * 288, "1 and -1"),
        ("weight_names", None, "weight_names"),
        ("weight_names", [7], "weight_names"),
        ("weight_names", ["blk.9.attn_q.weight"], "missing"),
        ("weight_names", ["blk.0.attn_norm.weight"], "blk.0.attn_norm.weight"),
        ("weight_names", ["blk.0.ffn_up.weight"], "only some"),
        ("inverse_weight_names", ["blk.0.ffn_up.weight"], "inverse_weight_names"),
        ("permutation", 1, "prism.hadamard.permutation"),
    ],
)
def test_a_rotation_that_cannot_be_obeyed(wyrm, tmp_path, key, value, cause):
    model = rotated("qwen35")
    model.keys[PREFIX + key] = value
    model.keys = {k: v for k, v in model.keys.items() if v is not None}
    assert cause in wyrm.fails("run", model.write(tmp_path / "m.gguf"), *GENERATE)


@pytest.mark.parametrize(
    ("name", "part", "cause"), [("gemma3", "attn_q", "version"), ("qwen3moe", "ffn_up_exps", "ffn_up_exps")]
)
def test_what_has_not_been_checked_is_refused(wyrm, tmp_path, name, part, cause):
    assert cause in wyrm.fails("run", rotated(name, (part,)).write(tmp_path / "m.gguf"), *GENERATE)
