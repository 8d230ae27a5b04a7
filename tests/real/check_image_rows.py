"""SmolVLM's projector, converted from the hub's checkpoint, against the rows that transformers makes."""

from pathlib import Path

import numpy as np
import pytest
from images.pictures import picture
from models.record import row_errors
from PIL import ImageDraw
from support import BUILD, CACHE, Wyrm
from vision.encoding import encode, encoder_of

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
RECORDING = Path(__file__).with_name("image_rows.npz")


def sample_picture():
    """Wide enough for two tiles and the overview."""
    image = picture(700, 300)
    ImageDraw.Draw(image).ellipse((240, 40, 460, 260), "red", "white", 9)
    return image


def mixed(rows):
    """48 fixed random mixes of each row, in which every value counts."""
    return rows @ np.random.RandomState(1).normal(0, rows.shape[1] ** -0.5, (rows.shape[1], 48))


@pytest.mark.parametrize(("quant", "mean", "worst"), [("F16", 0.001, 0.003), ("Q8_0", 0.05, 0.15)])
def test_rows(wyrm, tmp_path, quant, mean, worst):
    model = Path(
        Wyrm(BUILD / "wyrm", CACHE / "real")("pull", f"{REPOSITORY}:{quant}", timeout=None).text.strip()
    )
    sample_picture().save(tmp_path / "image.png")
    got = encode(encoder_of(wyrm), (model, model.with_suffix(".mmproj")), tmp_path / "image.png", threads=0)
    errors = row_errors(mixed(got.rows), np.load(RECORDING)["rows"].astype(np.float32))
    print(f"\n{quant}: rows are off by {errors.mean():.2g} of their size, and at worst {errors.max():.2g}")
    assert errors.mean() < mean and errors.max() < worst
