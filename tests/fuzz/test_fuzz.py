"""Each harness runs its seeds and a fixed series of mutations. run.py is for long runs."""

import re

import pytest
from fuzz import run, seeds
from support import BUILD, SANITIZED

RUNS = {"gguf": 400, "grammar": 500, "import": 3000, "jinja": 8000, "reply": 8000, "request": 800}
RUNS |= {"document": 3000, "image": 1500, "markdown": 1000, "stored": 800, "tokenizer": 8000}


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_a_short_run_finds_nothing(target, tmp_path):
    if SANITIZED == BUILD and not (BUILD / f"fuzz_{target}").exists():
        pytest.skip("the harnesses are part of the sanitized build; name it in WYRM_SANITIZED_BUILD")
    seeds.prepare(target, tmp_path)
    done = run.fuzz(SANITIZED, target, tmp_path, "-seed=1", f"-runs={RUNS[target]}", "-timeout=120")
    assert done.returncode == 0, done.stderr[-4000:]
    edges = [int(count) for count in re.findall(r" cov: (\d+)", done.stderr)]
    assert 100 < edges[0] < edges[-1], "the seeds reach the parser, and mutations get further"
