"""What a file says about its network is obeyed, or else refused by name."""

import pytest
from models import tiny_models
from models.test_files import GENERATE


@pytest.mark.parametrize(
    ("name", "tensor", "size"),
    [
        ("qwen3", "blk.1.ffn_down.scale", 1),
        ("qwen3", "output.scale", 1),
        ("qwen3", "output_norm.bias", 64),
        ("qwen3", "blk.0.attn_sinks.weight", 4),
        ("llama", "blk.0.attn_q_norm.weight", 32),
        ("phi3", "blk.1.attn_k.bias", 64),
        ("qwen3moe", "blk.0.ffn_up_exps.scale", 7),
        ("qwen35", "blk.3.ssm_out.scale", 1),
        ("gemma4", "blk.3.attn_k.scale", 1),
    ],
)
def test_a_tensor_that_would_be_ignored(wyrm, tmp_path, name, tensor, size):
    model = tiny_models.build(name)
    model.floats(tensor, [2.0] * size)
    line = wyrm.fails("run", model.write(tmp_path / "m.gguf"), *GENERATE)
    assert f"'{tensor}'" in line and "damaged" not in line


@pytest.mark.parametrize(
    "key", ["prism.hadamard.block_size", "onebit.hadamard_q4_0", "qwen3moe.expert_group_count"]
)
def test_a_key_that_would_be_ignored(wyrm, tmp_path, key):
    model = tiny_models.build("qwen3moe")
    model.keys[key] = 32
    line = wyrm.fails("run", model.write(tmp_path / "m.gguf"), *GENERATE)
    assert key.removeprefix("qwen3moe.") in line and "damaged" not in line


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("gemma4", ["blk.4.attn_k.weight", "blk.4.attn_k_norm.weight", "blk.5.attn_v.weight"]),
        (
            "qwen35",
            ["blk.0.ffn_up.input_scale", "blk.4.ffn_up.scale", "v.blk.0.ln1.weight", "v.blk.0.ln1.bias"],
        ),
    ],
)
def test_tensors_that_change_nothing(wyrm, tiny, tmp_path, name, tensors):
    model = tiny_models.build(name)
    for tensor in tensors:
        model.floats(tensor, [2.0])
    path = model.write(tmp_path / "m.gguf")
    assert wyrm("run", path, *GENERATE).stdout == wyrm("run", tiny(name), *GENERATE).stdout


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("lfm2moe", {"expert_gating_func": 1}, "exp_probs_b.bias"),
        ("lfm2moe", {"expert_gating_func": 3}, "softmax or sigmoid"),
        ("qwen35moe", {"expert_weights_norm": False}, "expert_weights_norm"),
        ("lfm3", {"attention.causal": False}, "encoder"),
        ("spark2_5", {"rope.scaling.factor": 4.0}, "RoPE scaling"),
        ("bailingmoe3", {"swiglu_clamp_exp": [0.0, 0.0, 7.0]}, "swiglu_clamp"),
        ("bailingmoe3", {"kda.safe_gate": False}, "kda.safe_gate"),
        ("bailingmoe3", tiny_models.YARN, "YaRN"),
    ],
)
def test_a_rule_that_is_not_implemented(wyrm, tmp_path, name, keys, cause):
    model = tiny_models.build(name)
    model.set(keys)
    line = wyrm.fails("run", model.write(tmp_path / "m.gguf"), *GENERATE)
    assert cause in line and "damaged" not in line
