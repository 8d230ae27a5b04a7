"""`wyrm bench --compare` with a GPU driver that computes wrongly."""

import json

import pytest
from phone.simulation import Model

pytestmark = pytest.mark.usefixtures("compiled_kernels")
SMALL = ["-p", 4, "-n", 2, "-r", 2, "-ub", 48, "-c", 79]


def test_no_speed_is_shown_for_a_device_that_fails_verification(make_phone, tiny_model, tmp_path):
    """This driver passes every check of its kernels, and spoils only a model's logits."""
    phone = make_phone(Model("zeros-in-logits"))
    page = tmp_path / "page.html"
    result = phone("bench", tiny_model, "--compare", *SMALL, "--json", "--report", page, code=1)
    assert {row["devices"] for row in json.loads(result.text)} == {"cpu"}
    assert "gpu was not measured: its logits differ" in result.stderr.splitlines()[-1]
    assert "gpu failed: its logits differ" in page.read_text() and "<td>gpu" not in page.read_text()
    assert phone("bench", tiny_model, "-dev", "gpu", *SMALL, code=1).stdout == b""
