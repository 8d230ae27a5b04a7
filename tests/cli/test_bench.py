"""`wyrm bench`: which tests it runs and how it reports them. No speed is asserted."""

import csv
import json
import statistics

import pytest


def test_every_combination_has_a_row(wyrm, tiny):
    flags = "-p 8,16 -n 4 -d 0,40 -ctk f16,q8_0 -dev cpu,ref -t 1 -r 3 -o json"
    rows = json.loads(wyrm("bench", "-m", tiny("qwen2"), *flags.split()).text)
    assert [(r["devices"], r["type_k"], r["n_depth"], r["n_prompt"], r["n_gen"]) for r in rows] == [
        (device, kv, depth, *test)
        for device in ("cpu", "ref")
        for kv in ("f16", "q8_0")
        for depth in (0, 40)
        for test in ((8, 0), (16, 0), (0, 4))
    ]
    for row in rows:
        speeds = [(row["n_prompt"] + row["n_gen"]) * 1e9 / ns for ns in row["samples_ns"]]
        assert len(speeds) == 3
        assert row["avg_ts"] == pytest.approx(statistics.mean(speeds), rel=1e-3)
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(speeds), abs=1e-3 * row["avg_ts"])


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "gemma4"])
def test_filling_the_depth_is_not_measured(wyrm, tiny, name):
    report = wyrm(
        "bench", tiny(name), "-p", 0, "-n", 5, "-d", 100, "-r", 2, "-dev", "ref", "--profile"
    ).stderr
    assert [line.split()[3] for line in report.splitlines() if line.startswith("head ")] == ["5"]


def test_tables(wyrm, tiny):
    flags = [
        "bench",
        f"{tiny('qwen2')},{tiny('llama')}",
        "-p",
        4,
        "-n",
        0,
        "-pg",
        "4,2",
        "-r",
        1,
        "-ub",
        "2,4",
    ]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in wyrm(*flags).text.splitlines())
    assert [(row[header.index("n_ubatch")], row[header.index("test")]) for row in rows] == 2 * [
        (batch, test) for batch in "24" for test in ("pp4", "pp4+tg2")
    ]
    records = list(csv.DictReader(wyrm(*flags, "-o", "csv").text.splitlines()))
    assert [record["model_type"].split()[0] for record in records] == 4 * ["qwen2"] + 4 * ["llama"]


def test_compare_says_what_it_skips(wyrm, tiny, tmp_path):
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path)}
    done = wyrm("bench", tiny("qwen2"), "--compare", "-p", 0, "-n", 2, "-r", 1, "--json", env=no_drivers)
    assert [row["devices"] for row in json.loads(done.text)] == ["cpu"]
    assert "skipping gpu" in done.stderr
