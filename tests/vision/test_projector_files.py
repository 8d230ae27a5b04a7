"""Projector files that are damaged, older or meant for another model."""

import numpy as np
import pytest
from images.pictures import picture
from vision import tiny_projectors
from vision.encoding import IMAGES, encode, encoder_of

from gguf import GGMLQuantizationType as Type


@pytest.fixture
def refusal(wyrm, pair, tmp_path):
    def refused(name, path):
        picture().save(tmp_path / "image.png")
        arguments = pair(name)[0], path, "cpu", 1, 0, tmp_path / "rows", tmp_path / "image.png"
        return encoder_of(wyrm)(*arguments, code=1).stderr.splitlines()[-1]

    return refused


def key(name, value):
    def change(p):
        p.keys.pop(f"clip.{name}", None)
        p.set({} if value is None else {name: value})

    return change


def tensor(name, values):
    return lambda p: p.tensors.pop(name) if values is None else p.floats(name, values)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("idefics3", key("projector_type", "pixtral"), "unsupported type 'pixtral'; download a model whose"),
        ("idefics3", key("projector_type", None), "names no type"),
        ("idefics3", key("has_vision_encoder", False), "not a projector for images"),
        ("idefics3", key("vision.block_count", 3), "'v.blk.2.ln1.weight' is missing"),
        ("idefics3", key("vision.patch_size", 0), "'clip.vision.patch_size' is 0"),
        ("idefics3", key("vision.patch_size", 5), "'v.patch_embd.weight' is 4 x 4 x 192"),
        ("idefics3", key("vision.image_size", 64), "does not fit its patches"),
        ("idefics3", key("vision.projector.scale_factor", 3), "does not fit its patches"),
        ("idefics3", key("vision.image_std", [0.5, 0.0, 0.5]), "'image_std' is missing or impossible"),
        ("idefics3", key("vision.image_mean", [0.5]), "'image_mean'"),
        ("idefics3", key("vision.attention.head_count", 3), "head size"),
        ("idefics3", tensor("v.post_ln.bias", [np.nan] * 64), "not finite"),
        (
            "idefics3",
            tensor("mm.model.fc.weight", np.ones((48, 256))),
            "rows of 48 values, but the model's are 64",
        ),
        (
            "idefics3",
            tensor("v.blk.1.ls1.weight", np.ones(64)),
            "'v.blk.1.ls1.weight' changes the model's results",
        ),
        ("lfm2", tensor("v.position_embd.weight", np.ones((200, 32))), "call for 32 x 196"),
        (
            "qwen3vl_merger",
            tensor("v.deepstack.1.fc1.bias", np.ones(256)),
            "'v.deepstack.1.fc1.bias' changes",
        ),
        ("qwen3vl_merger", tensor("v.patch_embd.weight.1", None), "'v.patch_embd.weight.1' is missing"),
        ("gemma4v", tensor("v.blk.0.attn_k.input_max", None), "'v.blk.0.attn_k.input_max' is missing"),
        ("gemma4v", tensor("v.blk.0.ffn_up.output_max", [-9]), "empty range"),
        ("gemma4v", tensor("v.blk.0.ffn_up.output_max", [np.nan]), "not a number"),
        ("gemma3", tensor("v.blk.0.attn_out.weight", np.full((72, 72), np.nan)), "rows from CPU"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(refusal, tmp_path, name, change, cause):
    p = tiny_projectors.build(name)
    change(p)
    message = refusal(name, p.write(tmp_path / "damaged.gguf"))
    assert cause in message and "damaged.gguf" in message and "; " in message


def test_a_cut_file_and_the_wrong_file_are_refused(refusal, pair, tmp_path):
    model, projector = pair("gemma3")
    (tmp_path / "cut.gguf").write_bytes(projector.read_bytes()[:-100])
    assert "cut.gguf" in refusal("gemma3", tmp_path / "cut.gguf")
    assert "not a projector for images" in refusal("gemma3", model)
    assert "has the token <start_of_image>" in refusal("idefics3", projector)


def rows_of(wyrm, pair, tmp_path, p):
    picture().save(tmp_path / "image.png")
    files = pair("idefics3")[0], p.write(tmp_path / "projector.gguf")
    return encode(encoder_of(wyrm), files, tmp_path / "image.png", max_rows=16).rows


def test_older_names_and_unused_tensors_change_nothing(wyrm, pair, tmp_path):
    p = tiny_projectors.build("idefics3")
    want = rows_of(wyrm, pair, tmp_path, p)
    swap = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    p.tensors = {
        ".".join(swap.get(part, part) for part in name.split(".")): t for name, t in p.tensors.items()
    }
    p.set({"vision.feed_forward_length": 0})
    for name in "a.blk.0.ln1.weight", "mm.a.input_projection.weight", "v.blk.2.ln1.weight", "v.head.probe":
        p.floats(name, np.ones(8))
    assert np.array_equal(rows_of(wyrm, pair, tmp_path, p), want)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.BF16])
def test_other_types_give_the_rows_of_their_values(wyrm, pair, tmp_path, kind):
    p = tiny_projectors.idefics3(types=(kind,))
    got, want = (rows_of(wyrm, pair, tmp_path, form()) for form in (lambda: p, p.dequantised))
    assert abs(got - want).max() < (0.04 if kind == Type.Q8_0 else 1e-6) * abs(want).max()


@pytest.mark.parametrize("name", IMAGES)
def test_no_shape_of_image_passes_the_budget(wyrm, pair, name):
    fewest = {"idefics3": 16, "gemma3": 16}.get(name, 1)
    for max_rows in 1, 7, 50, 100, 600:
        got = encode(
            encoder_of(wyrm), pair(name), "1x1", "30000x1", "2x30000", "9000x7000", "30x33", max_rows=max_rows
        )
        assert all(fewest <= image["text"].count("#") <= max(max_rows, fewest) for image in got.images)
