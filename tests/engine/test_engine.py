"""Sequences on every back end, the memory plan and the example program."""

import json
import re
from pathlib import Path

import pytest
from models import tiny_models
from models.tiny_models import Type
from server.serving import Server
from support import BUILD, SANITIZED, Wyrm

GENERATE = ["-no-cnv", "-p", "AB", "-n", 8, "--temp", 0, "--no-display-prompt", "--device", "cpu"]


@pytest.mark.parametrize("device", ["ref", "cpu", "opencl"])
@pytest.mark.parametrize("name", ["llama", "gemma4", "qwen35", "lfm2-window"])
def test_sequences(tiny, wyrm, compiled_kernels, name, device):
    build = BUILD if device == "opencl" else SANITIZED  # PoCL's compiler leaks
    assert "PASSED" in Wyrm(build / "check_engine", wyrm.home)(tiny(name), device).stderr


@pytest.mark.parametrize("name", ["gemma4-experts", "qwen35"])
def test_a_damaged_header(tiny, tmp_path, name):
    assert "PASSED" in Wyrm(SANITIZED / "check_damage", tmp_path)(tiny(name), tmp_path / "copy.gguf").stderr


def test_the_example_prints_what_run_does(wyrm, real_model):
    prompt = "The capital of France is"
    example = Wyrm(BUILD / "example_generate", wyrm.home)(real_model, prompt).text
    run = wyrm("run", real_model, "-no-cnv", "-p", prompt, "-n", 32, "--temp", 0, "--no-display-prompt").text
    assert example.startswith(" Paris") and example.strip() == run.strip()


@pytest.mark.parametrize(
    ("mib", "said"),
    [
        (1000, []),
        (240, ["context is 4096 tokens instead of 8192"]),  # the weights take 96 MiB, and 1024 tokens 22.5
        (100, ["mapped file", "context is 2048"]),
    ],
)
def test_a_tight_fit_is_announced(wyrm, real_model, with_free, mib, said):
    result = wyrm("run", real_model, *GENERATE, env=with_free(mib))
    lines = [line for line in result.stderr.splitlines() if "memory" in line]
    assert len(lines) == len(said) and all(words in line for words, line in zip(said, lines, strict=True))
    assert result.text.strip()


def test_a_context_that_was_asked_for_is_refused_with_figures(wyrm, real_model, with_free):
    line = wyrm.fails("run", real_model, *GENERATE, "-c", 8192, env=with_free(100))
    assert "cache 180 for 8192 tokens" in line and "holds 100" in line and "-c" in line


@pytest.mark.parametrize(
    ("line", "root", "limit", "none", "stat"),
    [
        ("0::/app/job", "", "memory.max", "max", "anon {}\nfile 9999999999\nactive_anon 1\n"),
        ("4:memory:/app/job", "memory", "memory.limit_in_bytes", 1 << 62, "rss 1\ntotal_rss {}\n"),
    ],
    ids=["v2", "v1"],
)
def test_a_control_groups_limit_counts(wyrm, tiny_model, with_free, tmp_path, line, root, limit, none, stat):
    env = with_free(8000)
    above = tmp_path / "sys/fs/cgroup" / root / "app"
    (above / "job").mkdir(parents=True)
    (above / "job" / limit).write_text(f"{none}\n")
    (above / limit).write_text(f"{1200 << 20}\n")
    (above / "memory.stat").write_text(stat.format(300 << 20))
    (tmp_path / "proc/self").mkdir()
    (tmp_path / "proc/self/cgroup").write_text(f"7:pids:/other\n{line}\n")
    estimate = json.loads(wyrm("show", tiny_model, "--json", env=env).stdout)["estimate"]
    assert estimate["free_bytes"] == (1200 - 300 - 100) << 20  # a twelfth is the reserve
    (above / "job" / limit).write_text(f"{1080 << 20}\n")  # lower, but with more of it left
    estimate = json.loads(wyrm("show", tiny_model, "--json", env=env).stdout)["estimate"]
    assert estimate["free_bytes"] == (1200 - 300 - 90) << 20


def test_the_embedding_table_does_not_stay_resident(wyrm, tmp_path):
    """The model is little but its table, which is packed once as the head, and the prompt reads all of it."""
    model = tiny_models.Model("llama", 1, {}, width=16384, tied=True).plain_layers()
    for name in [name for name, (data, _) in model.tensors.items() if "blk" in name and data.ndim > 1]:
        data = model.tensors[name][0]
        model.tensors[name] = (tiny_models.random_weights(model.rng, Type.Q4_0, data.shape, 0.01), Type.Q4_0)
    path = model.write(tmp_path / "wide.gguf")
    # The prompt cache would be reading the file meanwhile, to hash it.
    with Server(wyrm, path, "--device", "cpu", "-ub", 16, "--no-cache") as server:
        server("/completion", {"prompt": list(range(384)), "n_predict": 1})
        maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    resident_kib = int(re.search(r"wide\.gguf\n.*?^Rss: +(\d+)", maps, re.DOTALL | re.MULTILINE)[1])
    assert resident_kib < 8 << 10  # of 24 MiB


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_two_engines_share_the_process(tiny, wyrm, compiled_kernels, tmp_path, device):
    (tmp_path / "proc").mkdir()
    program = Wyrm((SANITIZED if device == "cpu" else BUILD) / "check_host", wyrm.home)
    assert (
        "PASSED" in program(tiny("qwen2"), tiny("llama"), device, env={"WYRM_SYSROOT": str(tmp_path)}).stderr
    )
