"""Files that are pulled and removed with their model."""

import json
from pathlib import Path

import pytest
from hub.test_pull import SIZE, leftovers, listing, model

FILES = {"m-Q4_0.gguf": model(0, 100), "mmproj-F16.gguf": model(1)}


def test_a_projector_comes_and_goes_with_its_model(wyrm, hub):
    hub.add_repo("a/b", FILES)
    wyrm("pull", "a/b", "--no-mmproj")
    assert leftovers(wyrm) == ["a+b@Q4_0.gguf", "a+b@Q4_0.json"]
    result = json.loads(wyrm("pull", "a/b", "--json").text)
    assert result["downloaded"] and result["bytes"] == 100 + SIZE and len(hub.gets("m-Q4_0.gguf")) == 1
    projector = wyrm.home / "models/a+b@Q4_0.mmproj"
    (row,) = json.loads(wyrm("list", "--json").text)
    assert (row["bytes"], row["projector"]) == (100 + SIZE, str(projector))
    assert wyrm("list").text.endswith("  images\n")
    assert not json.loads(wyrm("pull", "a/b", "--json").text)["downloaded"]
    projector.write_bytes(model(2))
    wyrm("pull", "a/b")
    assert projector.read_bytes() == model(1)
    wyrm("rm", "a/b")
    assert leftovers(wyrm) == []


def test_an_interrupted_projector_is_resumed(wyrm, hub):
    hub.add_repo("a/b", FILES)
    hub.cut_at = SIZE // 2
    assert "repeat the command to resume" in wyrm("pull", "a/b", code=1).stderr
    assert listing(wyrm) == {"a/b:Q4_0": True} and not list(wyrm.home.glob("models/*.mmproj"))
    hub.cut_at, hub.bytes_sent = None, 0
    wyrm("pull", "a/b")
    assert hub.bytes_sent == SIZE // 2 and (wyrm.home / "models/a+b@Q4_0.mmproj").read_bytes() == model(1)


def test_an_output_gets_its_projector_beside_it(wyrm, hub, tmp_path):
    hub.add_repo("a/b", FILES)
    beside = tmp_path / "mine.mmproj"
    beside.write_text("notes")
    assert "not a GGUF file" in wyrm("pull", "a/b", "-o", tmp_path / "mine.gguf", code=1).stderr
    assert beside.read_text() == "notes"
    beside.unlink()
    wyrm("pull", "a/b", "-o", tmp_path / "mine.gguf")
    assert beside.read_bytes() == model(1)


@pytest.mark.parametrize(
    "stems",
    [
        ["mmproj-F16", "mmproj-BF16", "mmproj-F32"],
        ["mmproj-big-2b-Q8_0", "mmproj-big-2b-f16"],
        ["big-2b.mmproj-f16", "big-4b.mmproj-Q8_0"],
        ["mmproj/any"],
    ],
)
def test_choice_of_projector(wyrm, hub, stems):
    files = {f"{stem}.gguf": model(seed, 100) for seed, stem in reversed(list(enumerate(stems)))}
    hub.add_repo("a/b", {"big-2b-Q4_0.gguf": model(9, 100), **files})
    path = Path(wyrm("pull", "a/b").text.strip())
    assert path.with_suffix(".mmproj").read_bytes() == model(0, 100)


def test_a_prediction_head_comes_and_goes_with_its_model(wyrm, hub):
    hub.add_repo("a/b", {"m-Q4_0.gguf": model(0, 100), "mtp-m.gguf": model(1, 100)})
    wyrm("pull", "a/b", "--no-mtp")
    assert leftovers(wyrm) == ["a+b@Q4_0.gguf", "a+b@Q4_0.json"]
    wyrm("pull", "a/b")
    assert (wyrm.home / "models/a+b@Q4_0.mtp").read_bytes() == model(1, 100)
    wyrm("rm", "a/b")
    assert leftovers(wyrm) == []
