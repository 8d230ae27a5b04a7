"""Mixtures that are larger than memory, whose experts are read from storage."""

import json
import os
import re

import pytest
from models import tiny_models
from models.tiny_models import Type
from server.serving import Server
from support import SANITIZED, Wyrm

LAYERS, EXPERTS, USED = 3, 40, 4
FLAGS = [
    "-no-cnv",
    "-dev",
    "cpu",
    "-t",
    2,
    "-c",
    128,
    "--temp",
    0,
    "--draft",
    0,
    "--ignore-eos",
    "--no-cache",
    "-v",
]
PROMPT = "Sphinx of black quartz, judge my vow: 0123456789"


def mixture(count=EXPERTS, used=USED, hidden=256):
    """Its layers' experts differ in type and size, as those of a Q4_K_M file do."""
    keys = {"expert_count": count, "expert_used_count": used, "feed_forward_length": hidden}
    keys |= {"attention.key_length": 64, "attention.value_length": 64}
    types = (Type.Q4_K, Type.Q8_0, Type.Q6_K, Type.Q4_0, Type.F16)
    model = tiny_models.Model("llama", LAYERS, keys, width=256, types=types)
    for i in range(LAYERS):
        model.attention(i, head=64)
        model.experts(i, hidden)
    return model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mixture().write(tmp_path_factory.mktemp("mixture") / "mixture.gguf")


def beside_the_rest(wyrm, with_free, model, mib, flags=("-c", 128)):
    """An environment with so many MiB free beyond what the model needs without its experts."""
    needs = json.loads(wyrm("show", model, *flags, "--json").stdout)["estimate"]
    return with_free(needs["other_bytes"] / 2**20 + 1.5 + mib)


def counts(result) -> tuple[int, int]:
    found, read = re.search(r"(\d+) experts were found in memory, and (\d+) read", result.stderr).groups()
    return int(found), int(read)


def logits(wyrm, model, *flags, env=None):
    path = wyrm.home.with_name("logits")
    result = wyrm("run", model, *FLAGS, "-p", PROMPT, "-n", 24, "--save-logits", path, *flags, env=env)
    saved = path.read_bytes()
    path.unlink()
    return result, saved


@pytest.mark.parametrize(("mib", "batch"), [(4, 1), (4, 64), (16, 7)])
def test_no_logit_changes(wyrm, with_free, model, mib, batch):
    whole, expected = logits(wyrm, model, "-ub", batch)
    checked = Wyrm(SANITIZED / "wyrm", wyrm.home)
    tight, got = logits(checked, model, "-ub", batch, env=beside_the_rest(wyrm, with_free, model, mib))
    assert "read from storage" in tight.stderr and "storage" not in whole.stderr
    assert counts(tight)[1] > LAYERS * EXPERTS / 2
    assert got == expected and tight.stdout == whole.stdout


def test_large_experts_in_a_split_file(wyrm, with_free, tmp_path):
    """Each of their matrices takes several reads."""
    mixture(count=6, used=1, hidden=4096).write(tmp_path / "split.gguf", tensors_per_file=9)
    first = min(tmp_path.glob("split*.gguf"))
    tight, got = logits(wyrm, first, env=beside_the_rest(wyrm, with_free, first, 30))
    assert counts(tight)[1] and got == logits(wyrm, first)[1]


def test_a_prompt_reads_each_expert_once(wyrm, with_free, model):
    env = beside_the_rest(wyrm, with_free, model, 4)
    found, read = counts(wyrm("run", model, *FLAGS, "-p", PROMPT * 2, "-n", 1, env=env))
    assert found == 0 and EXPERTS < read <= LAYERS * EXPERTS < 2 * len(PROMPT) * USED


def test_the_most_used_experts_stay(wyrm, with_free, model):
    """A reply of one repeated token goes on choosing few experts, though the prompt has chosen nearly all."""
    env = beside_the_rest(wyrm, with_free, model, 10)
    run = ["run", model, *FLAGS, "-p", PROMPT, "-l", "70+100"]
    before, after = (counts(wyrm(*run, "-n", n, env=env)) for n in (30, 70))
    found, read = after[0] - before[0], after[1] - before[1]
    assert found + read == 40 * LAYERS * USED and read < found / 20


def test_a_draft_model_does_not_take_the_room_of_experts_yet_to_be_read(wyrm, with_free, model, tmp_path):
    """The system counts their slots as free until then."""
    small = tiny_models.Model("llama", 16, {"feed_forward_length": 512}).plain_layers()
    flags = ["-p", "A", "-n", 1, "-md", small.write(tmp_path / "small.gguf"), "--draft", 4]
    env = beside_the_rest(wyrm, with_free, model, 20) | {"WYRM_PROBE": "0"}
    result = wyrm("run", model, *FLAGS, *flags, env=env)
    assert "read from storage" in result.stderr and "weights are read from the mapped file" in result.stderr


def test_flags_that_name_the_mapped_file_are_obeyed(wyrm, with_free, model):
    env = beside_the_rest(wyrm, with_free, model, 4)
    for flags in (["--no-repack"], ["-ncmoe", LAYERS]):
        assert "storage" not in wyrm("run", model, *FLAGS, "-p", "A", "-n", 1, *flags, env=env).stderr


def test_without_room_for_a_token_they_stay_mapped(wyrm, with_free, tmp_path):
    path = mixture(count=4, used=4, hidden=1024).write(tmp_path / "model.gguf")
    tight, got = logits(wyrm, path, env=beside_the_rest(wyrm, with_free, path, 2))
    assert "the experts are read from the mapped file" in tight.stderr and got == logits(wyrm, path)[1]


def test_a_file_that_is_cut_short_gives_an_error_and_no_text(wyrm, with_free, tmp_path):
    path = mixture().write(tmp_path / "model.gguf")
    with Server(
        wyrm, path, "-dev", "cpu", "-c", 128, "-np", 1, env=beside_the_rest(wyrm, with_free, path, 6)
    ) as server:
        assert server.send("/completion", {"prompt": "A", "n_predict": 2}).status == 200
        os.truncate(path, path.stat().st_size // 2)
        reply = server.send("/completion", {"prompt": PROMPT, "n_predict": 8})
        assert reply.status >= 500 and "model.gguf" in reply.json["error"]["message"]
