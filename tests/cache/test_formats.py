"""Files that release 0.1 wrote, which every later release must open. Never write them again: for a new
format, add a folder beside them."""

import shutil
from pathlib import Path

import pytest
from cache.prompts import ask, stored_lengths, tokens

STORED = Path(__file__).parent / "stored-1"
PROMPT = tokens(1, 70)
SLOT = "/slots/0?action="


def assert_restored(server):
    cached, said = ask(server, PROMPT)
    _, fresh = ask(server, PROMPT, cache_prompt=False)
    assert cached == len(PROMPT) - 1
    assert said == [(token, pytest.approx(logprob, abs=0.01)) for token, logprob in fresh]


@pytest.mark.parametrize("name", ["full", "hybrid"])
def test_pieces(wyrm, serve, name):
    shutil.copytree(STORED / "prompts", wyrm.home / "prompts")
    assert stored_lengths(wyrm) == [73, 73]
    assert_restored(serve(model=STORED / f"{name}.gguf"))


@pytest.mark.parametrize("name", ["full", "hybrid"])
def test_slot_files(serve, name):
    server = serve("--no-cache", "--slot-save-path", STORED, model=STORED / f"{name}.gguf")
    assert server(SLOT + "restore", {"filename": f"{name}.slot"})["n_restored"] == 73
    assert_restored(server)


def test_a_bad_slot_file_leaves_the_slot_alone(serve, tmp_path):
    def refusal(server, data):
        (tmp_path / "bad").write_bytes(data)
        reply = server.send(SLOT + "restore", {"filename": "bad"})
        assert reply.status == 400
        return reply.json["error"]["message"]

    flags = ["--no-cache", "--slot-save-path", tmp_path, "--parallel", 1]
    good, model = (STORED / "full.slot").read_bytes(), STORED / "full.gguf"
    server = serve(*flags, model=model)
    ask(server, PROMPT)
    assert "not one of" in refusal(server, b"")
    assert "damaged" in refusal(server, good[:-9])
    assert "damaged" in refusal(server, good[:999] + bytes([good[999] ^ 1]) + good[1000:])
    assert "update wyrm" in refusal(server, good[:8] + b"\3" + good[9:])
    assert "another model" in refusal(server, (STORED / "hybrid.slot").read_bytes())
    assert ask(server, PROMPT)[0] == len(PROMPT) - 1
    assert "KV type" in refusal(serve(*flags, "-ctv", "q8_0", model=model), good)
    assert "raise -c" in refusal(serve(*flags, "-c", 64, model=model), good)
