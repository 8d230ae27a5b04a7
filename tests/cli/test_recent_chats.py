"""Chats that are saved as they go, --continue, and the commands that change a chat's course."""

import json
import shutil
import signal
import stat

import pytest
from cli.steering import saying
from cli.test_chat import THINKING_TEMPLATE, Terminal, saved
from models import tiny_models
from server.serving import Server

QUICK = ["-t", 1, *saying("ok")]


def files(wyrm):
    return sorted(wyrm.home.glob("recent-chats/*"))


def questions(wyrm):
    return [[text for role, text in saved(path) if role != "assistant"] for path in files(wyrm)]


def latest(wyrm):
    return json.loads(files(wyrm)[-1].read_text())


@pytest.fixture
def model(tiny):
    return tiny("qwen2")


@pytest.fixture
def chat(wyrm):
    def run(lines, *flags, **options):
        return wyrm("chat", *QUICK, *flags, stdin="\n".join(lines).encode(), **options)

    return run


def test_a_killed_chat_goes_on_with_its_model(wyrm, model, tmp_path, chat):
    shutil.copy(model, tmp_path / "near.gguf")
    t = Terminal(wyrm, tmp_path, "near.gguf", "-sys", "S", *QUICK)
    t.enter("one")
    t.child.kill(signal.SIGKILL)
    t.child.wait()
    (path,) = files(wyrm)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path, path.parent)] == [0o600, 0o700]
    chat(["two"], "--continue")
    assert wyrm("run", "--continue", "-p", "three", *QUICK).text == "ok\n"
    assert questions(wyrm) == [["S", "one", "two", "three"]]
    (tmp_path / "near.gguf").unlink()
    assert "name another" in wyrm.fails("chat", "--continue")
    chat(["four"], model, "--continue", "-sys", "T")
    assert questions(wyrm) == [["T", "one", "two", "three", "four"]]
    assert latest(wyrm)["model"] == str(model.resolve())


def test_each_chat_has_a_file_and_a_single_answer_has_none(wyrm, model, chat, tmp_path):
    chat(["one", f"/save {tmp_path / 'kept'}", "/clear", "two", f"/load {tmp_path / 'kept'}", "three"], model)
    chat(["/help"], model, "-sys", "S")
    wyrm("run", model, "four", *QUICK)
    assert questions(wyrm) == [["one"], ["two"], ["one", "three"]]


def test_two_that_go_on_from_one_chat_both_keep_theirs(wyrm, model, chat, tmp_path):
    chat(["one"], model)
    first, second = (Terminal(wyrm, tmp_path, "--continue", *QUICK) for _ in "12")
    for terminal, line in (first, "a"), (second, "b"), (first, "c"):
        terminal.enter(line)
    first.leave()
    second.leave()
    assert questions(wyrm) == [["one", "b"], ["one", "a", "c"]]


def test_the_oldest_make_way(wyrm, model, chat):
    chat(["first"], model)
    (first,) = files(wyrm)
    for number in range(2, 101):
        shutil.copy(first, first.with_name(f"{number:010}-1.json"))
    chat(["new"], model)
    assert len(files(wyrm)) == 100 and not first.exists()
    with files(wyrm)[-3].open("r+b") as large:
        large.truncate(64 << 20)
    chat(["newer"], model)
    assert questions(wyrm) == [["first"], ["new"], ["newer"]]


def test_saving_can_be_turned_off_and_cleared(wyrm, model, tmp_path):
    def holders():
        return [path for path in wyrm.home.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]

    for flags, count in (["--no-history"], 0), ([], 2):
        t = Terminal(wyrm, tmp_path, model, *flags, *QUICK)
        t.enter("secret")
        t.leave()
        assert len(holders()) == count
    (wyrm.home / "recent-chats/.wyrm-tmp-0").write_text("secret")
    assert "removed 1 recent chat " in wyrm("chat", "--clear-history").stderr
    assert not holders()
    assert "no chat to continue" in wyrm.fails("chat", "--continue")


def test_a_damaged_or_later_file_is_refused_and_kept(wyrm, model, chat):
    chat(["one"], model)
    (path,) = files(wyrm)
    for text, cause in ("{", "damaged"), ('{"format": "wyrm-chat", "version": 3}', "update wyrm"):
        path.write_text(text)
        assert cause in wyrm.fails("chat", "--continue") and path.read_text() == text


def test_a_chat_that_cannot_be_saved_goes_on_with_one_warning(wyrm, model, chat):
    wyrm.home.mkdir(exist_ok=True)
    (wyrm.home / "recent-chats").touch()
    done = chat(["one", "two"], model)
    assert done.text == "ok\nok\n" and done.stderr.count("not being saved") == 1


def test_undo_and_system(wyrm, model, chat):
    done = chat(["/system Be\\", "brief.", "one", "two", "/undo", "/system", "three"], model, "-sys", "S")
    assert "brief." in done.stderr and questions(wyrm) == [["Be\nbrief.", "one", "three"]]
    chat(["/system off", "/undo"], "--continue")
    assert saved(files(wyrm)[0]) == [("user", "one"), ("assistant", "ok")]
    assert "nothing to undo" in chat(["/undo", "/undo"], "--continue", code=1).stderr
    assert not files(wyrm)


def test_undo_brings_back_the_turns_that_made_way(model, chat):
    done = chat(["A" * 60, "B" * 170, "/undo", "C", "/stats"], model, "-c", 256)
    assert "dropped" in done.stderr and int(done.stderr.split("context: ")[1].split()[0]) > 60


@pytest.mark.parametrize("switch", ["", "{% if enable_thinking is false %}</think>{% endif %}"])
def test_think_works_with_or_without_a_switch_in_the_template(wyrm, model, tmp_path, switch):
    def reasons(*lines, start=(model,)):
        flags = ["--chat-template-file", tmp_path / "t.jinja", "-l", "66+100", "-n", 20, "-t", 1]
        wyrm("chat", *start, *flags, stdin="\n".join(lines).encode())
        return ["reasoning_content" in message for message in latest(wyrm)["messages"][1::2]]

    (tmp_path / "t.jinja").write_text(THINKING_TEMPLATE + switch)
    assert reasons("a", "/think off", "b", "/think", "c", "/think off") == [True, False, True]
    assert reasons("d", "/think auto", "e", start=["--continue"])[3:] == [False, True]


def test_model_answers_as_that_model_would(wyrm, model, tiny, tmp_path):
    def talk(start, *lines):
        flags = ["--temp", 0, "--grammar", "root ::= [A-Z]{12}", "-t", 1]
        return wyrm("chat", start, *flags, stdin="\n".join(lines).encode()).text.split()

    other, save = tiny("gemma4"), tmp_path / "chat"
    _, changed = talk(model, "one", f"/save {save}", f"/model {other}", "two")
    assert latest(wyrm)["model"] == str(other.resolve())
    assert talk(other, f"/load {save}", "two") == [changed] != talk(model, f"/load {save}", "two")


def test_a_model_that_cannot_be_used_leaves_the_old_one(wyrm, model, tiny, tmp_path):
    (tmp_path / "notes").write_text("mine")
    t = Terminal(wyrm, tmp_path, model, *QUICK)
    t.enter("one")
    for line, remark in ("/model absent", "absent"), ("/model notes", "GGUF"), ("/think", "does not reason"):
        assert remark in t.enter(line).replace("\x1b[0m\n\x1b[33m", " ")
    assert model.name in t.enter("/model") and t.enter("two") == "ok"
    t.leave()
    assert questions(wyrm) == [["one", "two"]]


def test_the_old_model_comes_back_if_the_new_one_does_not_fit(wyrm, model, tmp_path, with_free, monkeypatch):
    large = tiny_models.build("qwen2")
    large.set({"context_length": 1 << 24})
    large.write(tmp_path / "large.gguf")
    monkeypatch.setenv("WYRM_SYSROOT", with_free(200)["WYRM_SYSROOT"])
    t = Terminal(wyrm, tmp_path, model, "-c", 0, "-dev", "cpu", *QUICK)
    t.enter("one")
    assert "memory" in t.enter("/model large.gguf") and t.enter("two") == "ok"
    t.leave()
    assert questions(wyrm) == [["one", "two"]] and latest(wyrm)["model"] == str(model.resolve())


def test_model_moves_to_and_from_a_server(wyrm, model, tiny, chat):
    with Server(wyrm, model):
        done = wyrm(
            "chat", model, *saying("ok"), stdin=f"a\n/model {tiny('lfm2')}\nb\n/model {model}\nc".encode()
        )
    assert done.text == "ok\n" * 3 and done.stderr.count("through the server") == 2
