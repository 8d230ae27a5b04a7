"""SmolVLM, pulled from the hub, against transformers' greedy answers. `./test.sh real` runs this file."""

import json

import pytest
from real.scenes import MOST_TOKENS, RECORDING, REPOSITORY, cases
from support import BUILD, CACHE, Wyrm

CASES = cases()


@pytest.fixture(scope="module")
def smolvlm():
    return Wyrm(BUILD / "wyrm", CACHE / "real")("pull", f"{REPOSITORY}:F16", timeout=None).text.strip()


@pytest.mark.parametrize("name", CASES)
def test_greedy_answers(wyrm, tmp_path, smolvlm, name):
    files, question, most, _ = CASES[name]
    flags = ["-dev", "cpu", "--temp", 0, "-n", MOST_TOKENS, "--image-max-tokens", most, "--json"]
    for number, file in enumerate(files):
        (tmp_path / str(number)).write_bytes(file)
        flags += ["--image", tmp_path / str(number)]
    reply = json.loads(wyrm("run", smolvlm, question, *flags).text)
    expected = json.loads(RECORDING.read_text())[name]
    assert reply["timings"]["prompt_n"] == expected["prompt"]
    assert reply["content"].strip() == expected["answer"].strip()
