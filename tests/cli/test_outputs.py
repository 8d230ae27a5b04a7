"""No output replaces a file of another kind, another chat, or something with nothing."""

import gzip
import json

import numpy as np
import pytest
from cli.steering import saying
from cli.test_chat import saved
from models.tiny_models import PROMPT


@pytest.fixture
def others(tiny):
    return [
        b"my notes",
        b"1234,5678,9012,3" * 100,
        b"<!doctype html>\n<title>Mine</title>",
        gzip.compress(np.random.default_rng(1).bytes(5000), mtime=0)[:4096],
        bytes(4096),
        tiny("qwen2").read_bytes(),
    ]


@pytest.mark.parametrize(
    "command",
    [["run", "-no-cnv", "-p", "AB", "-n", 0, "--save-logits"], ["bench", "-p", 1, "-n", 0, "--report"]],
)
def test_a_flag_replaces_only_its_own_kind(wyrm, tiny, tmp_path, others, command):
    path = tmp_path / "out.html"
    for contents in others:
        path.write_bytes(contents)
        assert "exists and is not" in wyrm.fails(*command, path, "-m", tmp_path / "never opened")
        assert path.read_bytes() == contents
    assert "absent" in wyrm.fails(*command, tmp_path / "absent" / "out.html", "-m", "never opened")
    path.write_bytes(b"")
    for model in "qwen2", "gemma4":
        before = path.read_bytes()
        wyrm(*command, path, "-m", tiny(model))
        assert path.read_bytes() != before


def test_logits_go_through_a_link_and_survive_a_failed_run(wyrm, tiny, tmp_path):
    path, link = tmp_path / "logits", tmp_path / "link"
    command = ["run", tiny("qwen2"), "-no-cnv", "-n", 0, "--no-display-prompt", "--save-logits"]
    path.touch()
    link.symlink_to(path)
    wyrm(*command, link, "AB")
    old = path.read_bytes()
    assert old and wyrm(*command, "/dev/stdout", "AB").stdout == old
    program, wyrm.path = wyrm.path, "/bin/sh"
    assert "limit" in wyrm.fails("-c", 'ulimit -f 16 && exec "$@"', "sh", program, *command, path, PROMPT)
    assert path.read_bytes() == old and not list(tmp_path.glob(".wyrm-tmp*"))


@pytest.fixture
def chat(wyrm, tiny):
    def run(*lines, flags=(), **options):
        return wyrm("chat", tiny("qwen2"), *saying("ok"), *flags, stdin="\n".join(lines).encode(), **options)

    return run


def test_save_replaces_only_the_same_conversation(chat, tmp_path):
    path = tmp_path / "chat.json"
    save, load = f"/save {path}", f"/load {path}"
    chat("one", save, "two", save)
    chat(load, "/retry", save, flags=saying("new"))
    kept = [("user", "one"), ("assistant", "ok"), ("user", "two"), ("assistant", "new")]
    for lines, cause in [
        ([save], "nothing to save"),
        ([load, "/clear", save], "nothing to save"),
        (["other", save], "another chat"),
        ([load, "/clear", "other", save], "another chat"),
    ]:
        assert cause in chat(*lines, flags=["-sys", "S"], code=1).stderr
        assert saved(path) == kept


def test_save_without_a_name_sets_the_last_chat_aside(wyrm, chat):
    chat("one", "/save")
    assert "last-1.json" in chat("two", "/save", "more", "/save").stderr
    chat("three", "/save")
    chat("/save", code=1)
    openings = {path.name: saved(path)[0][1] for path in (wyrm.home / "chats").iterdir()}
    assert openings == {"last-1.json": "one", "last-2.json": "two", "last.json": "three"}


def test_load_keeps_the_system_prompt_unless_the_file_has_one(chat, tmp_path):
    path = tmp_path / "chat.json"
    chat("one", f"/save {path}")
    for system in "S", "T":
        chat(f"/load {path}", f"/save {path}", flags=["-sys", system])
        assert json.loads(path.read_text())["messages"][0] == {"role": "system", "content": "S"}
