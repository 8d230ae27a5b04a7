"""Whole encoders on the NPU, against what transformers and llama.cpp made of the same tiny models."""

import numpy as np
import pytest
from embed.conftest import encoder  # noqa: F401
from embed.test_embed import EXPECTED, embed
from embed.tiny_encoders import BUILDERS, TEXTS
from images.pictures import picture
from models.record import sketch, worst_row_error
from npu.rig import Dsp
from vision.conftest import pair  # noqa: F401
from vision.encoding import IMAGES, encode, encoder_of
from vision.test_projectors import RECORDS


@pytest.mark.parametrize(
    ("name", "dsp", "tier"),
    [
        ("bert mean", Dsp.SHIPPED, "integer"),
        ("bert mean", Dsp.NATIVE, "qfloat"),
        *[(name, Dsp.NATIVE, "hmx") for name in ("bert mean", *BUILDERS) if "rank" not in name],
    ],
)
def test_embeddings(make_phone, encoder, name, dsp, tier):  # noqa: F811
    phone, count = make_phone(dsp), 2 if dsp == Dsp.SHIPPED else len(TEXTS)
    got = embed(phone, encoder(name), *TEXTS[:count], "-dev", "npu", "--kernels", tier)
    assert worst_row_error(got, EXPECTED[name][:count]) < 0.005


@pytest.mark.parametrize("name", IMAGES)
def test_images(make_phone, pair, tmp_path, name):  # noqa: F811
    phone, (width, height, max_rows) = make_phone(), IMAGES[name][0]
    picture(width, height).save(tmp_path / "image.png")
    got = encode(
        encoder_of(phone.wyrm),
        pair(name),
        tmp_path / "image.png",
        device="npu",
        max_rows=max_rows,
        env=phone.env,
    )
    assert worst_row_error(sketch(got.rows), RECORDS[f"{name} {width}"].astype(np.float32)) < 0.005


def test_an_overflow_shows_in_the_rows_though_a_norm_would_hide_it(make_phone, tmp_path):
    model = BUILDERS["nomic-bert"]()
    model.tensors["token_embd.weight"][0][:, 0] = 3e38
    path = model.write(tmp_path / "huge.gguf")
    result = make_phone()(
        "embed", path, "ABCDEFGH", "-dev", "npu", env={"SIM_TRAITS": "early-qfloat"}, code=1
    )
    assert "not finite" in result.stderr
