"""`wyrm bench`: which tests it runs and how it reports them. No speed is asserted."""

import csv
import json
import shlex
import shutil
import statistics
from html.parser import HTMLParser

import pytest
from support import BUILD

import gguf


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


def test_bytes_for_a_token_are_the_weights_and_the_cache_read(wyrm, tiny_model, tmp_path):
    flags = [
        "-dev",
        "cpu",
        "-p",
        0,
        "-n",
        1,
        "-d",
        "0,100",
        "-r",
        1,
        "--json",
        "--report",
        tmp_path / "a.html",
    ]
    shallow, deep = json.loads(wyrm("bench", tiny_model, *flags).text)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tiny_model).tensors}
    if "output.weight" in tensors:
        del tensors["token_embd.weight"]
    position = sum(2 * t.shape[1] for name, t in tensors.items() if name.endswith(("_k.weight", "_v.weight")))
    matrices = sum(t.n_bytes for t in tensors.values() if len(t.shape) == 2)
    assert shallow["bytes_per_token"] == pytest.approx(matrices + position, rel=0.02)
    assert deep["bandwidth_percent"] == pytest.approx(
        100 * deep["bytes_per_token"] * deep["avg_ts"] / deep["bandwidth"]
    )
    assert deep["bytes_per_token"] - shallow["bytes_per_token"] == 100 * position


def test_a_sustained_run_takes_the_tests_in_turn_until_its_time_is_up(wyrm, tiny, tmp_path):
    wyrm.path = BUILD / "wyrm_simulated"  # for its clock
    flags = ["bench", tiny("qwen2"), "-dev", "cpu", "-t", 1, "-p", 8, "-n", 4]
    rows = json.loads(wyrm(*flags, "--sustained", 0.6, "--json").text)
    assert [(row["n_prompt"], row["n_gen"]) for row in rows] == [(8, 0), (0, 4)]
    for row in rows:
        times = [point["seconds"] for point in row["timeline"]]
        assert times == sorted(times)
        assert [point["ts"] for point in row["timeline"]] == pytest.approx(row["samples_ts"])
    assert max(row["timeline"][-1]["seconds"] for row in rows) >= 0.6 - 0.25
    text = wyrm(*flags, "--sustained", 0.01, env={"WYRM_SYSROOT": str(tmp_path), "COLUMNS": "40"}).text
    bars = text.split("```")[1]
    assert bars.count("no readable sensor") == 2 and max(map(len, bars.splitlines())) < 40


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        if self.tags:
            self.texts.setdefault(len(self.tags) - 1, data)

    def of(self, tag):
        return [text for index, text in self.texts.items() if self.tags[index] == tag]


def test_the_report_is_one_page_that_holds_its_raw_results(wyrm, tiny, tmp_path):
    model = tmp_path / "<img src=x onerror='a&b'>.gguf"
    shutil.copy(tiny("qwen2"), model)
    path = tmp_path / "speed.html"
    arguments = [
        "bench",
        model,
        "-dev",
        "cpu",
        "-t",
        "1,2",
        "-p",
        4,
        "-n",
        2,
        "--sustained",
        0.01,
        "--report",
        path,
    ]
    wyrm(*arguments)
    page = Page(path.read_text())
    assert not {"script", "img", "link"} & set(page.tags) and not {"src", "href"} & page.attributes
    assert page.of("h1") == [model.name] and page.tags.count("path") >= 4
    (kept,) = (wyrm.home / "logs").glob("bench-*.json")
    record = json.loads(page.of("pre")[-1])
    assert record == json.loads(kept.read_text()) and len(record["rows"]) == 4
    assert shlex.split(record["command"]) == ["wyrm", *map(str, arguments)]
    assert record["format"] == 1 and record["machine"]["cpu"]["cores"]


def test_a_report_that_cannot_be_written_is_refused_before_the_run(wyrm, tiny, tmp_path):
    assert ".html" in wyrm.fails("bench", tiny("qwen2"), "--report", tiny("qwen2"), code=2)
    assert "absent" in wyrm.fails("bench", tiny("qwen2"), "--report", tmp_path / "absent" / "a.html")
