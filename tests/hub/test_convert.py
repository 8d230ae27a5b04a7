"""Conversion of safetensors, judged by the gguf package and by the checkpoint's own forward pass."""

import json
import random
from pathlib import Path

import checkpoint_reference as reference
import numpy as np
import pytest
from hub.checkpoints import TEMPLATE, VOCAB_SIZE, Checkpoint, safetensors

import gguf

LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
TRAINED = {"original_max_position_embeddings": 64}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.6,
    "logits_scaling": 0.7,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 3}
CHECKPOINTS = {
    "granite": Checkpoint("granite", "dbrx", settings=GRANITE),
    "granitemoe": Checkpoint("granitemoe", shards=2, settings=GRANITE | EXPERTS),
    "llama": Checkpoint(settings={"tie_word_embeddings": True, "attention_bias": True}),
    "llama3": Checkpoint("llama", "llama-bpe", shards=3, settings={"rope_scaling": LLAMA3 | TRAINED}),
    "llama2": Checkpoint("llama", "spm", "F16", settings={"rope_scaling": {"type": "linear", "factor": 2.0}}),
    "qwen2": Checkpoint(
        "qwen2", "qwen2", "F32", settings={"rope_scaling": {"type": "yarn", "factor": 4} | TRAINED}
    ),
    "qwen3": Checkpoint("qwen3", "qwen2", shards=2, settings={"rope_parameters": {"rope_theta": 50}}),
    "smollm3": Checkpoint(
        "smollm3", "llama-bpe", settings={"num_hidden_layers": 4, "no_rope_layers": [1, 1, 1, 0]}
    ),
}
PROMPT = " ".join(["the 12345 theta é"] * 5)


def convert(wyrm, hub, files, listing="tree") -> Path:
    hub.add_repo("a/b", files, listing)
    return Path(wyrm("pull", "a/b").text.strip())


def refusal(wyrm, hub, files) -> str:
    hub.add_repo("a/b", files)
    message = wyrm.fails("pull", "a/b")
    assert not list(wyrm.home.glob("models/*"))
    return message


def metadata(path: Path) -> dict:
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def test_a_byte_order_mark_is_not_part_of_a_file(wyrm, hub):
    files = CHECKPOINTS["llama"].files() | {"chat_template.jinja": b"{{ messages }}"}
    marked = {
        name: b"\xef\xbb\xbf" * name.endswith((".json", ".jinja")) + data for name, data in files.items()
    }
    assert metadata(convert(wyrm, hub, marked))["tokenizer.chat_template"] == "{{ messages }}"


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_logits_are_the_checkpoints(wyrm, hub, tmp_path, name):
    source = CHECKPOINTS[name]
    path = convert(wyrm, hub, source.files())
    tokens = json.loads(wyrm("tokenize", path, "-p", PROMPT, "--ids").text)
    wyrm("run", "a/b", "-dev", "ref", "-no-cnv", "-p", PROMPT, "-n", 1, "--save-logits", tmp_path / "logits")
    got = np.fromfile(tmp_path / "logits", np.float32).reshape(-1, VOCAB_SIZE)
    assert reference.mean_kl(reference.logits(source.config, source.weights, tokens), got) < 0.001


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("llama", "t he Ġthe Ġ 1 2 3 4"),
        ("llama3", "<s> t he Ġthe Ġ 123 4"),
        ("llama2", "<s> ▁the ▁the ▁ 1234"),
        ("qwen2", "t he Ġthe Ġ 1 2 3 4"),
    ],
)
def test_tokenizers(wyrm, hub, name, pieces):
    source = CHECKPOINTS[name]
    path = convert(wyrm, hub, source.files())
    assert json.loads(wyrm("tokenize", path, "-p", "the the 1234", "--ids").text) == [
        source.ids[piece] for piece in pieces.split()
    ]


def test_tensors_are_what_the_gguf_package_makes(wyrm, hub):
    source = Checkpoint("qwen3", "qwen2", shards=2, settings={"intermediate_size": 80})
    written = {t.name: t for t in gguf.GGUFReader(convert(wyrm, hub, source.files())).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    assert len(written) == len(source.weights)
    for name, values in source.weights.items():
        tensor = written[names.get_name(name, try_suffixes=[".weight"])]
        assert tensor.tensor_type.name == ("F32" if values.ndim == 1 else "F16" if "down" in name else "Q8_0")
        assert np.array_equal(tensor.data, gguf.quants.quantize(values, tensor.tensor_type))


def test_granites_experts_and_multipliers(wyrm, hub):
    source = Checkpoint("granitemoe", "dbrx", settings=GRANITE | EXPERTS)
    del source.config["attention_multiplier"]  # which is then 1, where GGUF's default depends on the head
    path = convert(wyrm, hub, source.files())
    expected = {"attention.scale": 1, "embedding_scale": 3, "residual_scale": 0.6, "logit_scale": 0.7}
    expected |= {"expert_count": 5, "expert_used_count": 3}
    assert {key: metadata(path)[f"granitemoe.{key}"] for key in expected} == pytest.approx(expected)
    written = {t.name: t for t in gguf.GGUFReader(path).tensors}
    router, fused, down = (
        source.weights[f"model.layers.1.block_sparse_moe.{name}.weight"]
        for name in ("router.layer", "input_linear", "output_linear")
    )
    assert np.array_equal(written["blk.1.ffn_gate_inp.weight"].data, router)
    for name, values in zip(["gate", "up", "down"], [*np.split(fused, 2, 1), down], strict=True):
        blocks = gguf.quants.quantize(values, gguf.GGMLQuantizationType.Q8_0)
        assert np.array_equal(written[f"blk.1.ffn_{name}_exps.weight"].data, blocks)


@pytest.mark.parametrize(
    ("width", "tied", "head_type"), [(256, True, "Q6_K"), (256, False, "Q6_K"), (64, True, "Q8_0")]
)
def test_q4_0_keeps_the_output_head_finer(wyrm, hub, width, tied, head_type):
    source = Checkpoint("qwen3", "qwen2", settings={"hidden_size": width, "tie_word_embeddings": tied})
    head = "model.embed_tokens.weight" if tied else "lm_head.weight"
    source.weights[head][0], source.weights[head][1, :16] = 0, 0
    hub.add_repo("a/b", source.files())
    result = json.loads(wyrm("pull", "a/b:q4_0", "--json").text)
    assert result["name"] == "a/b:Q4_0" and metadata(result["path"])["general.file_type"] == 2
    written = {t.name: t for t in gguf.GGUFReader(result["path"]).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    for name, values in source.weights.items():
        if values.ndim == 1 or (tied and name == "lm_head.weight"):
            continue
        tensor = written[names.get_name(name, try_suffixes=[".weight"])]
        assert tensor.tensor_type.name == (head_type if name == head else "Q4_0")
        if name != head:
            assert np.array_equal(tensor.data, gguf.quants.quantize(values, tensor.tensor_type))
            continue
        # The package writes no Q6_K. Steps of a 32nd of a run's extreme, about 2 sigma, cost 1.9%.
        error = gguf.quants.dequantize(tensor.data, tensor.tensor_type) - values
        assert error.std() < 0.02 * values.std() and not error[0].any()


@pytest.mark.parametrize("listing", ["tree", None])
def test_metadata(wyrm, hub, listing):
    source = Checkpoint("qwen2", "qwen2", settings={"use_sliding_window": True, "sliding_window": 128})
    keys = metadata(convert(wyrm, hub, source.files(), listing))
    expected = {
        "qwen2.context_length": 128,
        "general.sampling.temp": 0.5,
        "general.sampling.top_k": 20,
        "general.sampling.top_p": 0.75,
        "general.sampling.penalty_repeat": 1.25,
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.bos_token_id": source.ids["<s>"],
        "tokenizer.ggml.eos_token_id": source.ids["<|im_end|>"],
        "tokenizer.ggml.eot_token_id": source.ids["<stop>"],
        "tokenizer.chat_template": TEMPLATE,
    }
    assert {key: keys[key] for key in expected} == expected
    kinds = [
        gguf.TokenType(keys["tokenizer.ggml.token_type"][source.ids[t]]).name
        for t in ("he", "<s>", "<think>")
    ]
    assert kinds == ["NORMAL", "CONTROL", "USER_DEFINED"]
    assert keys["tokenizer.ggml.token_type"][VOCAB_SIZE - 1] == gguf.TokenType.UNUSED


def test_converts_again_only_when_the_repository_changes(wyrm, hub):
    files = Checkpoint().files()
    path = convert(wyrm, hub, files)
    assert convert(wyrm, hub, files) == path and len(hub.gets(".safetensors")) == 1
    convert(wyrm, hub, files | {"chat_template.jinja": b"new"})
    assert metadata(path)["tokenizer.chat_template"] == "new"
    assert sorted(file.suffix for file in path.parent.iterdir()) == [".gguf", ".json"]
    assert "converts only to Q8_0, Q4_0 and F16" in wyrm.fails("pull", "a/b:Q5_0")


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"model_type": "gpt2"}, "'gpt2' family"),
        ("config.json", {"model_type": "smollm3", "no_rope_layers": [0, 1]}, "no_rope_layers"),
        ("config.json", {"model_type": "smollm3", "no_rope_layer_interval": 2}, "no_rope_layer_interval"),
        ("config.json", {"model_type": "smollm3", "rope_scaling": LLAMA3}, "'llama3'"),
        ("config.json", {"model_type": "granite", "logits_scaling": 0}, "logits_scaling"),
        ("config.json", {"model_type": "granitemoe", "num_experts_per_tok": 9}, "num_experts_per_tok"),
        ("config.json", {"quantization_config": {}}, "already quantised"),
        ("config.json", {"hidden_act": "gelu"}, "gelu"),
        ("config.json", {"rope_scaling": {"type": "longrope"}}, "longrope"),
        ("config.json", {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
        ("config.json", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads"),
        ("config.json", {"hidden_size": "64"}, "hidden_size"),
        ("config.json", {"vocab_size": 100}, "vocab_size"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ("model.safetensors.index.json", {"weight_map": {"x": "../../x.safetensors"}}, "lacks the file"),
    ],
)
def test_refused_before_the_weights_are_downloaded(wyrm, hub, file, change, cause):
    files = Checkpoint().files()
    files[file] = json.dumps(json.loads(files.get(file, "{}")) | change).encode()
    assert cause in refusal(wyrm, hub, files)
    assert hub.gets(".safetensors") == []


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda header: header.pop("lm_head.weight"), "lm_head.weight is missing"),
        (lambda header: header.update(extra=header["lm_head.weight"]), "tensor extra"),
        (lambda header: header["lm_head.weight"].update(dtype="I8"), "'I8'"),
        (lambda header: header["lm_head.weight"].update(shape=[64, VOCAB_SIZE]), "shape"),
        (lambda header: header["lm_head.weight"].update(shape=[2, VOCAB_SIZE // 2, 64]), "shape"),
        (lambda header: header["lm_head.weight"].update(shape=[2**53, VOCAB_SIZE, 64]), "does not fit"),
        (lambda header: header["lm_head.weight"].update(shape=[2**53, 2**53]), "does not fit"),
        (
            lambda header: header["model.norm.weight"].update(data_offsets=[2**40, 2**40 + 128]),
            "does not fit",
        ),
        (lambda header: header["model.norm.weight"].update(data_offsets=[-128, 0]), "does not fit"),
    ],
)
def test_bad_weights(wyrm, hub, edit, cause):
    source = Checkpoint()
    assert cause in refusal(
        wyrm, hub, source.files() | {"model.safetensors": safetensors(source.weights, "BF16", edit)}
    )


def test_weights_that_are_not_numbers(wyrm, hub):
    source = Checkpoint()
    source.weights["lm_head.weight"][-1, -1] = np.nan
    assert "NaN" in refusal(wyrm, hub, source.files())


def test_damaged_files_never_crash(wyrm, hub):
    files, choose = Checkpoint().files(), random.Random(1)
    for name, data in files.items():
        for cut in 4, len(data) // 2, len(data) - 1:
            refusal(wyrm, hub, files | {name: data[:cut]})
    for name, data in list(files.items()) * 4:
        at = choose.randrange(min(len(data), 2000))
        hub.add_repo("a/b", files | {name: data[:at] + choose.choice([b"9", b"0", b"x"]) + data[at + 1 :]})
        assert wyrm("pull", "a/b", code=None).code in (0, 1)
