"""Files that release 0.1 wrote, which every later release must open, and files of releases yet to come. Never
write stored-1 again: for a new format, add a folder beside it."""

import json
import shutil
from pathlib import Path

import pytest
from cache.prompts import ask, pieces, tokens
from cli.test_chat import Terminal, saved, saying
from hub.test_pull import listing, model

STORED = Path(__file__).parent / "stored-1"
WHOLE, UNFINISHED = model(1, 300), model(2, 400)


def fill_hub(hub):
    """Without a checksum from the hub, only the receipt can say that the first is up to date."""
    hub.add("/a/whole/resolve/main/m-Q4_0.gguf", WHOLE)
    hub.reply_json("/api/models/a/whole/tree/main", [{"path": "m-Q4_0.gguf", "size": len(WHOLE)}])
    hub.add_repo("a/unfinished", {"m-Q4_0.gguf": UNFINISHED})


def test_the_model_store(wyrm, hub):
    shutil.copytree(STORED / "models", wyrm.home / "models")
    fill_hub(hub)
    assert listing(wyrm) == {"a/unfinished:Q4_0": False, "a/whole:Q4_0": True}
    assert not json.loads(wyrm("pull", "a/whole", "--json").stdout)["downloaded"]
    assert Path(wyrm("pull", "a/unfinished").text.strip()).read_bytes() == UNFINISHED
    assert [request.headers["Range"] for request in hub.gets(".gguf")] == ["bytes=150-"]


def test_a_saved_chat(wyrm, tiny, tmp_path):
    again, longer = tmp_path / "again", tmp_path / "longer"
    lines = f"/load {STORED / 'chat.json'}\n/save {again}\nmore\n/save {longer}"
    wyrm("chat", tiny("qwen2"), "-dev", "cpu", *saying("ok"), stdin=lines.encode())
    reply = {"role": "assistant", "content": "Grüße ☀", "reasoning_content": "hm"}
    assert json.loads(again.read_text())["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": 'two "quoted"\nlines'},
        reply,
    ]
    assert saved(longer) == [*saved(again), ("user", "more"), ("assistant", "ok")]


def test_the_history(wyrm, tiny, tmp_path):
    shutil.copytree(STORED / "history", wyrm.home / "history")
    terminal = Terminal(wyrm, tmp_path, tiny("qwen2"), "-dev", "cpu", *saying("ok"))
    terminal.enter("\x10\x10")  # Ctrl-P, twice
    terminal.enter("/save chat.json")
    terminal.leave()
    assert saved(tmp_path / "chat.json")[0] == ("user", "an older line, with ü")
    assert (wyrm.home / "history/chat").read_bytes().startswith((STORED / "history/chat").read_bytes())


@pytest.mark.parametrize("command", ["/load", "/save"])
def test_a_later_saved_chat_is_refused_and_kept(wyrm, tiny, tmp_path, command):
    path, text = tmp_path / "chat.json", '{"format": "wyrm-chat", "version": 3, "turns": []}'
    path.write_text(text)
    assert "update wyrm" in wyrm.fails(
        "chat", tiny("qwen2"), "-dev", "cpu", stdin=f"{command} {path}".encode()
    )
    assert path.read_text() == text


def as_a_later_version(path: Path) -> bytes:
    data = path.read_bytes()
    data = data[:8] + b"\3" + data[9:] + b"and more"
    path.write_bytes(data)
    return data


def test_a_later_slot_file_is_refused_and_kept(serve, tmp_path):
    server = serve("--no-cache", "--slot-save-path", tmp_path)
    server("/slots/0?action=save", {"filename": "a"})
    later = as_a_later_version(tmp_path / "a")
    for action in "restore", "save":
        reply = server.send(f"/slots/0?action={action}", {"filename": "a"})
        assert reply.status == 400 and b"update wyrm" in reply.body
    assert (tmp_path / "a").read_bytes() == later


def test_later_pieces_are_passed_over_and_kept(wyrm, serve):
    prompt = tokens(1, 150)
    with serve() as server:
        _, said = ask(server, prompt)
    later = {path: as_a_later_version(path) for path in pieces(wyrm)[1:]}
    with serve() as server:
        assert ask(server, prompt) == (64, said)
        ask(server, prompt + [token for token, _ in said] + tokens(2, 50))
    assert "".join(server.log).count("a later wyrm") == 1
    assert len(later) == 2 and {path: path.read_bytes() for path in later} == later
