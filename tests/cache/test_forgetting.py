"""What a user asked not to keep, or to remove, is neither served nor stored again."""

import shutil
import struct

import pytest
from cache.prompts import GREEDY, ask, pieces, stored_lengths, tokens
from cache.test_disk import run
from faults.injection import plan_for
from server.serving import CHAT, eventually

SECRET, OTHER = tokens(1, 200), tokens(2, 150)
ERASE = "/slots/0?action=erase"
KINDS = pytest.mark.parametrize("name", ["qwen2", "lfm2-window"])
STORES = pytest.mark.parametrize(
    "flags",
    [[], ["--cache-ram", 64], ["--cache-disk", 0], ["--no-cache"]],
    ids=["disk", "both", "ram", "slot"],
)


def on_disk(wyrm, prompt):
    """Whether any file holds a run of the prompt's tokens."""
    runs = [struct.pack("<8i", *prompt[at : at + 8]) for at in range(0, len(prompt) - 8, 8)]
    files = [path.read_bytes() for path in wyrm.home.rglob("*") if path.is_file()]
    return any(run in data for data in files for run in runs)


def test_an_uncached_prompt_leaves_nothing(wyrm, serve, tmp_path):
    with serve("--parallel", 1, "--slot-save-path", tmp_path) as server:
        ask(server, SECRET, cache_prompt=False)
        assert server("/slots")[0]["n_tokens"] == 0
        assert server("/slots/0?action=save", {"filename": "slot"})["n_saved"] == 0
        assert ask(server, SECRET[:20])[0] == 0
    assert not on_disk(wyrm, SECRET)


def test_a_running_uncached_prompt_is_not_shared(serve):
    server = serve("--parallel", 2)
    endless = {"prompt": SECRET, **GREEDY, "n_predict": -1, "stream": True, "cache_prompt": False}
    connection = server.open("/completion", endless)
    connection.getresponse().readline()
    assert ask(server, SECRET)[0] == 0
    connection.close()


@STORES
@pytest.mark.parametrize("named", [False, True])
def test_clearing_beside_a_server(wyrm, serve, tiny, tmp_path, flags, named):
    with serve("--parallel", 2, "--slot-save-path", tmp_path, *flags, model=tiny("qwen2")) as server:
        for prompt in SECRET, OTHER, tokens(3, 100):
            ask(server, prompt)
        wyrm("cache", "clear", *[tiny("qwen2")] * named)
        assert [slot["n_tokens"] for slot in server("/slots")] == [0, 0]
        assert server("/slots/1?action=save", {"filename": "slot"})["n_saved"] == 0
        assert [ask(server, prompt[:20])[0] for prompt in (SECRET, OTHER)] == [0, 0]
        assert [ask(server, tokens(4, 100))[0] for _ in "12"] == [0, 99]
    assert not on_disk(wyrm, SECRET) and not on_disk(wyrm, OTHER)


def test_a_request_under_way_is_not_stored_after_a_clearing(wyrm, serve):
    with serve() as server:
        connection = server.open("/completion", {"prompt": SECRET, **GREEDY, "n_predict": -1, "stream": True})
        response = connection.getresponse()
        response.readline()
        wyrm("cache", "clear")
        response.close()
        connection.close()
    assert not pieces(wyrm)


def test_clearing_one_model_spares_the_others(wyrm, serve, tiny):
    server = serve("--cache-disk", 0, model=tiny("qwen2"))
    ask(server, SECRET)
    wyrm("cache", "clear", tiny("gemma3"))
    assert ask(server, SECRET)[0] == 199


@KINDS
@STORES
def test_erasing_removes_every_turn_and_every_retry(wyrm, serve, tiny, name, flags):
    with serve("--parallel", 2, *flags, model=tiny(name)) as server:
        ask(server, OTHER, id_slot=1)
        for prompt in SECRET, SECRET + tokens(3, 100), SECRET + tokens(4, 100):
            ask(server, prompt, id_slot=0)
        assert server(ERASE, {})["n_erased"] == 303
        assert not on_disk(wyrm, SECRET + tokens(3, 100))
        assert ask(server, SECRET[:20])[0] == 0
        assert ask(server, OTHER)[0] == 149
    assert not on_disk(wyrm, SECRET[20:]) and not on_disk(wyrm, tokens(4, 100))


@KINDS
def test_erasing_spares_a_conversation_with_the_same_start(wyrm, serve, tiny, name):
    start = tokens(5, 100)
    with serve("--parallel", 1, model=tiny(name)) as server:
        ask(server, start + OTHER)
        ask(server, start + SECRET)
        server(ERASE, {})
    assert stored_lengths(wyrm) == [253] and not on_disk(wyrm, SECRET)
    assert ask(serve(model=tiny(name)), start + OTHER)[0] == 249


def test_erasing_a_chat_takes_its_earlier_branches_and_copies(wyrm, serve):
    def chat(server, *texts, **fields):
        roles = ["system", "user", "assistant", "user"]
        messages = [{"role": role, "content": text * 40} for role, text in zip(roles, texts, strict=False)]
        return server(CHAT, {"messages": messages, "max_tokens": 1, **fields})["usage"]["prompt_tokens"]

    with serve() as server:
        kept = chat(server, "rules ", "other ")
        chat(server, "rules ", "secret ", "one ", "go on ")
    with serve("--parallel", 2) as server:
        chat(server, "rules ", "secret ", "two ", "go on ", id_slot=0)
        chat(server, "rules ", "secret ", "three ", "go on ", id_slot=1)
        server(ERASE, {})
        assert [slot["n_tokens"] for slot in server("/slots")] == [0, 0]
    assert stored_lengths(wyrm) == [kept]


def test_the_journal_keeps_no_name_of_an_erased_piece(wyrm, serve):
    server = serve("--parallel", 1)
    ask(server, OTHER)
    ask(server, SECRET)
    eventually(lambda: stored_lengths(wyrm) == [203, 153])
    before = set(pieces(wyrm))
    server(ERASE, {})
    journal = (wyrm.home / "prompt-records/journal-1").read_bytes()
    assert {path for path in before if path.name.encode() in journal} == set(pieces(wyrm)) != before


@pytest.mark.parametrize("fate", ["kept", "replaced", "damaged"])
def test_removing_a_model_removes_its_prompts(wyrm, tiny, fate):
    model = wyrm.home / "models/mine.gguf"
    model.parent.mkdir(parents=True)
    shutil.copy(tiny("qwen2"), model)
    run(wyrm, "mine")
    run(wyrm, "mine", "-ctk", "q8_0")
    run(wyrm, tiny("gemma3"), text="another text, for another model " * 3)
    _, *earlier = stored = stored_lengths(wyrm)
    assert earlier == [203, 203]
    if fate != "kept":
        model.write_bytes(tiny("phi3").read_bytes() if fate == "replaced" else b"")
    wyrm("rm", "mine")
    assert stored_lengths(wyrm) == stored[:1]


def test_the_prompts_of_a_deleted_file_can_be_cleared(wyrm, tiny, tmp_path):
    model = shutil.copy(tiny("qwen2"), tmp_path / "gone.gguf")
    run(wyrm, model)
    model.unlink()
    assert "other.gguf" in wyrm.fails("cache", "clear", tmp_path / "other.gguf")
    assert "not a GGUF" in wyrm.fails("cache", "clear", __file__)
    wyrm("cache", "clear", model)
    assert not pieces(wyrm)


def test_a_slot_save_replaces_only_a_slot_file_and_never_with_nothing(serve, tmp_path):
    server, save = serve("--parallel", 1, "--slot-save-path", tmp_path), "/slots/0?action=save"
    (tmp_path / "notes").write_text("my notes")
    ask(server, SECRET)
    assert server.send(save, {"filename": "notes"}).status == 400
    assert [server(save, {"filename": "slot"})["n_saved"] for _ in "12"] == [203, 203]
    saved = (tmp_path / "slot").read_bytes()
    server(ERASE, {})
    assert server.send(save, {"filename": "slot"}).status == 400
    assert (tmp_path / "slot").read_bytes() == saved and (tmp_path / "notes").read_text() == "my notes"


def test_clearing_works_on_a_full_disk(wyrm, tiny):
    run(wyrm, tiny("qwen2"))
    assert "restart any wyrm" in wyrm("cache", "clear", env=plan_for(wyrm, "full 1+")).stderr
    assert not pieces(wyrm)
