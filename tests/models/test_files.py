"""Model files as people have them, and the one line that a bad one earns."""

import shutil
import struct

import numpy as np
import pytest
from models import tiny_models
from models.tiny_models import Type

import gguf

GENERATE = ["-no-cnv", "-p", "AB", "-n", 8, "--temp", 0, "--ignore-eos", "--device", "ref"]


def test_a_split_model_gives_the_same_text(wyrm, tiny, tmp_path):
    first = tiny_models.build("qwen3").write(tmp_path / "m.gguf", tensors_per_file=9)
    assert first.name == "m-00001-of-00003.gguf"
    assert wyrm("run", first, *GENERATE).stdout == wyrm("run", tiny("qwen3"), *GENERATE).stdout

    second, third = tmp_path / "m-00002-of-00003.gguf", tmp_path / "m-00003-of-00003.gguf"
    assert "-00001-of-00003.gguf" in wyrm.fails("run", second, *GENERATE)
    shutil.copy(second, third)
    assert "not part 3" in wyrm.fails("run", first, *GENERATE)
    second.unlink()
    assert second.name in wyrm.fails("run", first, *GENERATE)


def test_a_file_needs_no_suffix(wyrm, tiny, tmp_path):
    blob = shutil.copy(tiny("qwen3"), tmp_path / "sha256-模型 1")
    assert wyrm("run", blob, *GENERATE).stdout == wyrm("run", tiny("qwen3"), *GENERATE).stdout


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"<!DOCTYPE html>" + data, "not a GGUF file"),
        (lambda data: data[:6], "truncated"),
        (lambda data: data[:1000], "truncated"),
        (lambda data: data[:-40], "truncated"),
        (lambda data: data[:4] + struct.pack("<I", 1) + data[8:], "version 1"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "big-endian"),
        (lambda data: data[:8] + struct.pack("<Q", 1 << 60) + data[16:], "claims"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.0.ffn_up"), "appears twice"),
    ],
)
def test_a_damaged_file(wyrm, tiny, tmp_path, spoil, cause):
    path = tmp_path / "bad.gguf"
    path.write_bytes(spoil(tiny("qwen3").read_bytes()))
    line = wyrm.fails("run", path, *GENERATE)
    assert cause in line and str(path) in line and "download" in line


def ollamas_qwen35(model):
    model.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): t for name, t in model.tensors.items()}


def ollamas_gemma3(model):
    model.set({"rope.global.freq_base": 1e6})
    del model.keys["gemma3.rope.freq_base"]


def ollamas_gemma4(model):
    model.set({"vision.block_count": 16})
    model.keys["tokenizer.ggml.model"] = "llama"


@pytest.mark.parametrize("change", [ollamas_qwen35, ollamas_gemma3, ollamas_gemma4])
def test_ollamas_layout_is_neither_misread_nor_called_damaged(wyrm, tmp_path, change):
    model = tiny_models.build(change.__name__.removeprefix("ollamas_"))
    change(model)
    line = wyrm.fails("run", model.write(tmp_path / "blob"), *GENERATE)
    assert "Ollama's own layout" in line and "damaged" not in line


def retype(model):
    model.tensors["blk.1.ffn_up.weight"] = (np.zeros((96, 66), np.uint8), Type.IQ2_XXS)


@pytest.mark.parametrize(
    ("name", "change", "causes"),
    [
        ("qwen3", lambda m: setattr(m, "arch", "mamba\x1b[2J"), ["architecture 'mamba?[2J'", "qwen35"]),
        ("qwen3", retype, ["blk.1.ffn_up.weight", "IQ2_XXS", "Q4_K_M"]),
        ("qwen3", lambda m: m.tensors.pop("blk.1.attn_k_norm.weight"), ["attn_k_norm.weight' is missing"]),
        ("qwen3", lambda m: m.tensors.clear(), ["no weights"]),
        ("qwen3", lambda m: m.keys.pop("qwen3.embedding_length"), ["embedding_length' is missing"]),
        ("qwen3", lambda m: m.set({"feed_forward_length": 97}), ["64 x 96", "64 x 97"]),
        ("qwen3", lambda m: m.set({"attention.head_count_kv": 3}), ["do not divide"]),
        ("qwen3", lambda m: m.set({"attention.head_count": 0}), ["head_count' is 0"]),
        ("qwen3", lambda m: m.set({"attention.head_count": [4]}), ["for every layer"]),
        ("qwen3", lambda m: m.set({"rope.dimension_count": 64}), ["RoPE dimensions"]),
        ("qwen3", lambda m: m.set({"rope.scaling.type": "dynamic"}), ["RoPE scaling"]),
        ("qwen3", lambda m: m.floats("output_norm.weight", [np.nan] * 64), ["not finite"]),
        ("qwen3", lambda m: m.floats("output.weight", np.full((389, 64), np.inf)), ["logits", "not finite"]),
        ("lfm2", lambda m: m.set({"attention.causal": False}), ["encoder"]),
        ("gemma4", lambda m: m.set({"attention.shared_kv_layers": 6}), ["shares a cache"]),
        ("qwen3moe", lambda m: m.set({"expert_used_count": 8}), ["more experts"]),
        ("granite", lambda m: m.set({"residual_scale": 1e-30}), ["multipliers"]),
        ("bailingmoe3", lambda m: m.set({"expert_group_count": 5}), ["fit their groups"]),
        ("bailingmoe3", lambda m: m.set({"expert_group_count": 6, "expert_group_used_count": 1}), ["groups"]),
        ("bailingmoe3", lambda m: m.set({"kda.gate_lower_bound": 5.0}), ["kda.gate_lower_bound"]),
        ("bailingmoe3", lambda m: m.set({"rope.dimension_count": 64}), ["RoPE dimensions"]),
    ],
)
def test_a_model_that_cannot_run(wyrm, tmp_path, name, change, causes):
    model = tiny_models.build(name)
    change(model)
    line = wyrm.fails("run", model.write(tmp_path / "bad.gguf"), *GENERATE, "--no-display-prompt")
    assert all(cause in line for cause in causes), line


def test_a_tensor_that_is_not_used_may_have_any_type(wyrm, tiny, tmp_path):
    model = tiny_models.build("qwen3")
    model.tensors["vision.patch.weight"] = (np.zeros((4, 66), np.uint8), Type.IQ2_XXS)
    path = model.write(tmp_path / "extra.gguf")
    assert wyrm("run", path, *GENERATE).stdout == wyrm("run", tiny("qwen3"), *GENERATE).stdout


@pytest.mark.parametrize("spelling", ["<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>", "<|role_end|>"])
def test_a_turn_ends_at_a_token_that_no_key_names(wyrm, tmp_path, spelling):
    """Tiny Aya and Ling. The bias makes it the only token that the model writes."""
    model, token = tiny_models.build("qwen3"), tiny_models.VOCABULARY - 3
    model.keys["tokenizer.ggml.tokens"][token] = spelling
    model.keys["tokenizer.ggml.token_type"][token] = gguf.TokenType.USER_DEFINED.value
    model.floats("output.bias", 100 * (np.arange(tiny_models.VOCABULARY) == token))
    flags = ["-no-cnv", "-p", "AB", "-n", 3, "--no-display-prompt", "--device", "ref"]
    assert wyrm("run", model.write(tmp_path / "m.gguf"), *flags).text.strip() == ""
