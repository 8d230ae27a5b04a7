"""`pull` makes a text model and a projector of a SmolVLM checkpoint."""

from pathlib import Path

import numpy as np
import pytest
from hub.checkpoints import Checkpoint
from hub.test_convert import metadata, refusal
from vision import smolvlm, tiny_projectors

import gguf


def checkpoint(**preprocessor):
    return smolvlm.files(Checkpoint(dtype="F32"), tiny_projectors.build("idefics3"), **preprocessor)


def tensors(path):
    return {t.name: t for t in gguf.GGUFReader(path).tensors}


def test_the_projector_is_the_file_that_the_weights_came_from(wyrm, hub, pair):
    hub.add_repo("a/b", checkpoint())
    hub.add_repo("a/text", Checkpoint(dtype="F32").files())
    model, alone = (Path(wyrm("pull", f"a/{name}:F16").text.strip()) for name in ("b", "text"))
    for got, want in (model.with_suffix(".mmproj"), pair("idefics3")[1]), (model, alone):
        ours, theirs = tensors(got), tensors(want)
        assert ours.keys() == theirs.keys()
        for name, t in theirs.items():
            assert list(ours[name].shape) == list(t.shape) and np.array_equal(ours[name].data, t.data), name
        keys = {
            key: value
            for key, value in metadata(want).items()
            if not key.startswith(("GGUF.", "general.name"))
        }
        assert keys == {key: metadata(got)[key] for key in keys}


def test_a_projector_is_converted_again_if_it_is_absent_or_damaged(wyrm, hub):
    hub.add_repo("a/b", checkpoint())
    projector = Path(wyrm("pull", "a/b:Q4_0", "--no-mmproj").text.strip()).with_suffix(".mmproj")
    assert not projector.exists()
    wyrm("pull", "a/b:Q4_0")
    assert tensors(projector)["v.blk.0.ffn_up.weight"].tensor_type.name == "Q8_0"
    whole = projector.read_bytes()
    wyrm("pull", "a/b:Q4_0")
    assert len(hub.gets(".safetensors")) == 2
    projector.write_bytes(whole[:-1] + b"?")
    wyrm("pull", "a/b:Q4_0")
    assert projector.read_bytes() == whole


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"image_std": [0.5]}, "image_std"),
        ({"resample": 2}, "resample"),
        ({"size": {"longest_edge": 100}}, "sizes"),
    ],
)
def test_other_preprocessing_is_refused_before_the_download(wyrm, hub, settings, cause):
    assert cause in refusal(wyrm, hub, checkpoint(**settings))
    assert not hub.gets(".safetensors")
