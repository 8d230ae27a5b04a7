"""Each type of projector against what transformers made of the same weights and the same images."""

import json

import numpy as np
import pytest
from images.pictures import picture
from models.record import sketch, worst_row_error
from vision.encoding import IMAGES, LAYOUT_ROWS, RECORDED, SIZES, encode, encoder_of

RECORDS = np.load(RECORDED)
# Keys and values are rounded to FP16, and so is the record: 5e-4. LFM2's processor resizes with torchvision,
# which is one level away from Pillow in some pixels: 1.6e-3.
TOLERANCE = 2e-3


@pytest.mark.parametrize(("name", "device"), [*((name, "cpu") for name in IMAGES), ("gemma4v", "ref")])
def test_rows_match_transformers(wyrm, pair, tmp_path, name, device):
    for width, height, max_rows in IMAGES[name]:
        picture(width, height).save(tmp_path / "image.png")
        got = encode(encoder_of(wyrm), pair(name), tmp_path / "image.png", device=device, max_rows=max_rows)
        assert got.images[0]["text"] == RECORDS[f"{name} {width} text"].item().decode()
        error = worst_row_error(sketch(got.rows), RECORDS[f"{name} {width}"].astype(np.float32))
        assert error < TOLERANCE


@pytest.mark.parametrize("name", LAYOUT_ROWS)
def test_images_of_any_size_are_laid_out_as_by_transformers(wyrm, pair, name):
    got = encode(encoder_of(wyrm), pair(name), *(f"{w}x{h}" for w, h in SIZES), max_rows=LAYOUT_ROWS[name])
    want = json.loads(RECORDS[f"{name} layouts"].item())
    assert [
        size for size, image, text in zip(SIZES, got.images, want, strict=True) if image["text"] != text
    ] == []
