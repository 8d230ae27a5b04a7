"""`wyrm bench --compare` with a simulated GPU. No speed is asserted, only what follows from them."""

import json

import pytest
from phone.simulation import Model

pytestmark = pytest.mark.usefixtures("compiled_kernels")
SMALL = ["-p", 4, "-n", 2, "-r", 2, "-ub", 48, "-c", 79]


def test_each_device_is_set_against_the_cpu(make_phone, tiny_model):
    phone = make_phone(Model())
    table, bars = phone("bench", tiny_model, "--compare", *SMALL, "-d", "0,8", "-dev", "gpu:cpu").text.split(
        "```"
    )[:2]
    (kept,) = (phone.wyrm.home / "logs").glob("bench-*.json")
    record = json.loads(kept.read_text())
    assert record["machine"]["system"]["soc"] == "SM8650"
    rows = record["rows"]
    assert [row["devices"] for row in rows] == 4 * ["cpu"] + 4 * ["gpu"] + 4 * ["gpu:cpu"]
    for row, cpu, line in zip(rows, 3 * rows[:4], table.strip().splitlines()[2:], strict=True):
        for setting in "n_prompt", "n_gen", "n_depth", "n_ubatch", "type_k", "bytes_per_token":
            assert row[setting] == cpu[setting]
        assert row["vs_cpu_percent"] == pytest.approx(100 * (row["avg_ts"] / cpu["avg_ts"] - 1), abs=1e-3)
        assert f" {row['vs_cpu_percent']:+.1f}% " in line
        if row["n_gen"]:
            share = 100 * row["bytes_per_token"] * row["avg_ts"] / row["bandwidth"]
            assert row["bandwidth_percent"] == pytest.approx(share) and f" {share:.1f}% " in line
        else:
            assert row["bandwidth_percent"] is None
    assert sum("█" * 6 in line for line in bars.splitlines()) >= 4 and bars.count("vs CPU") == 8


def test_no_speed_is_shown_for_a_device_that_fails_verification(make_phone, tiny_model, tmp_path):
    """This driver passes every check of its kernels, and spoils only a model's logits."""
    phone = make_phone(Model("zeros-in-logits"))
    page = tmp_path / "page.html"
    result = phone("bench", tiny_model, "--compare", *SMALL, "--json", "--report", page, code=1)
    assert {row["devices"] for row in json.loads(result.text)} == {"cpu"}
    assert "gpu was not measured: its logits differ" in result.stderr.splitlines()[-1]
    assert "gpu failed: its logits differ" in page.read_text() and "<td>gpu" not in page.read_text()
    assert phone("bench", tiny_model, "-dev", "gpu", *SMALL, code=1).stdout == b""
