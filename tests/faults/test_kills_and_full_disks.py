"""A kill, or a full disk, at every change that a command makes to files. Then the next start."""

import json
import os
import random
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cache.prompts import ask, tokens
from cli.test_chat import Terminal, saved, saying
from faults.injection import each_fault, fired, leftovers, plan_for
from hub.checkpoints import Checkpoint
from hub.test_pull import listing, model, pulled, split_model
from models.tiny_models import PROMPT
from server.serving import eventually

KINDS = pytest.mark.parametrize("kind", ["kill", "full"])
CPU = ["--device", "cpu", "-t", 1]
RAW = ["-no-cnv", "-p", PROMPT[:70], "-n", 3, "--temp", 0, "--ignore-eos", "--json", *CPU]


def store(wyrm) -> dict[str, bytes]:
    """The models in it, and the names of whatever should not be there."""
    paths = [path for path in wyrm.home.glob("models/*") if path.suffix != ".json"]
    return {path.name: path.read_bytes() if path.suffix == ".gguf" else b"" for path in paths}


def usable(wyrm) -> dict[str, bytes]:
    models = {name: data for name, data in store(wyrm).items() if data}
    return models if any(listing(wyrm).values()) else {}


@KINDS
def test_a_pull_that_replaces_a_model(wyrm, hub, tmp_path, kind):
    old, new = model(1, 2000), model(2, 30000)
    url = hub.add("/m.gguf", old)
    wyrm("pull", url)
    earlier = wyrm.home.rename(tmp_path / "earlier")
    hub.add("/m.gguf", new)
    for result in each_fault(wyrm, kind, "pull", url, before=lambda: shutil.copytree(earlier, wyrm.home)):
        assert store(wyrm)["m.gguf"] in ([new] if result.code == 0 else [old, new])
        wyrm("pull", url)
        assert store(wyrm) == {"m.gguf": new}


def test_a_killed_pull_of_a_split_model(wyrm, hub, tmp_path):
    parts = split_model(tmp_path, "m", 2)
    url = [hub.add(f"/{name}", data) for name, data in parts.items()][0]
    for _ in each_fault(wyrm, "kill", "pull", url):
        assert usable(wyrm) in ({}, parts)
        wyrm("pull", url)
        assert store(wyrm) == parts


@KINDS
def test_a_conversion(wyrm, hub, kind):
    hub.add_repo("a/b", Checkpoint().files())
    wyrm("pull", "a/b")
    whole = store(wyrm)
    for _ in each_fault(wyrm, kind, "pull", "a/b", stride=5, least=30):
        assert usable(wyrm) in ({}, whole)
        wyrm("pull", "a/b")
        assert store(wyrm) == whole


def test_one_kill_after_another_ends_in_a_whole_model(wyrm, hub):
    hub.add_repo("a/b", Checkpoint().files())
    whole, moments, kills = pulled(wyrm, "a/b"), random.Random(1), 0
    for _ in range(10):
        for path in wyrm.home.glob("models/*.gguf"):
            assert path.read_bytes() == whole
            path.unlink()
        wyrm("pull", "a/b", code=None, env=plan_for(wyrm, f"kill {moments.randint(1, 60)}"))
        kills += fired(wyrm)
    assert kills >= 5 and pulled(wyrm, "a/b") == whole and len(store(wyrm)) == 1


@KINDS
def test_a_cache_write(wyrm, tiny, kind):
    def run():
        result = wyrm("run", path, *RAW)
        assert "damaged" not in result.stderr
        reply = json.loads(result.stdout)
        return reply["timings"]["cache_n"], reply["tokens"]

    path = tiny("lfm2-window")
    _, said = run()
    for result in each_fault(wyrm, kind, "run", path, *RAW, least=20):
        if kind == "full":
            assert json.loads(result.stdout)["tokens"] == said and result.code == 0
            assert not leftovers(wyrm.home)
        for name in leftovers(wyrm.home):
            os.utime(wyrm.home / name, (1e9, 1e9))  # a piece's is spared for a minute
        assert run()[1] == said
        assert not leftovers(wyrm.home / "prompts")
    assert run() == (69, said)


@KINDS
def test_a_tune_keeps_the_earlier_results_until_it_has_its_own(machine, tmp_path, kind):
    wyrm, earlier = machine.phone.wyrm, tmp_path / "earlier"
    words = ["-dev", "cpu", "-t", 2, "-tb", 2, "-ub", 64]
    machine.tune(*words, cpu="pp=1000,tg=100")
    old = machine.file.read_bytes()
    wyrm.home.rename(earlier)
    env = machine.environment(cpu="pp=2000,tg=200")
    faults = each_fault(
        wyrm, kind, "tune", machine.model, *words, env=env, before=lambda: shutil.copytree(earlier, wyrm.home)
    )
    for result in faults:
        assert result.code != 0 and machine.file.read_bytes() == old
        assert "ignoring" not in machine.start(*words, cpu="pp=2000,tg=200").stderr
    assert 1 / machine.stored()["cpu"]["reply_token"] == pytest.approx(200, rel=0.05)


@KINDS
def test_a_saved_chat_is_the_old_or_the_new(wyrm, tiny, tmp_path, kind):
    path = tmp_path / "chats" / "chat.json"
    path.parent.mkdir()
    chat = ["chat", tiny("qwen2"), "--no-cache", *CPU, *saying("ok")]
    old, new = ([("user", text), ("assistant", "ok")] for text in ["old", "new"])
    new = old + new
    wyrm(*chat, stdin=f"old\n/save {path}".encode())
    for _ in each_fault(wyrm, kind, *chat, stdin=f"/load {path}\nnew\n/save {path}".encode()):
        assert saved(path) == old
        assert len(leftovers(path.parent)) <= (kind == "kill")
    assert saved(path) == new and not leftovers(path.parent)


@KINDS
def test_a_recent_chat_goes_on_from_the_old_or_the_new(wyrm, tiny, tmp_path, kind):
    flags, earlier = ["--cache-disk", 1, *CPU, *saying("ok")], tmp_path / "earlier"
    wyrm("chat", tiny("qwen2"), *flags, stdin=b"old")
    wyrm.home.rename(earlier)
    command = ["chat", "--continue", *flags]
    for _ in each_fault(
        wyrm, kind, *command, stdin=b"new", before=lambda: shutil.copytree(earlier, wyrm.home)
    ):
        wyrm(*command, stdin=b"last")
        asked = [text for _, text in saved(max(wyrm.home.glob("recent-chats/*.json")))[::2]]
        assert asked in (["old", "last"], ["old", "new", "last"])
        assert not leftovers(wyrm.home / "recent-chats")


def test_a_slot_file_survives_a_full_disk_and_a_kill(wyrm, serve, tool_model, tmp_path):
    # The hash of a newer model is not remembered yet, and a victim would be killed while it wrote that.
    eventually(lambda: time.time() - tool_model.stat().st_ctime > 2)
    folder, save = tmp_path / "slots", "/slots/0?action=save"
    flags = ["--no-cache", "--parallel", 1, "--slot-save-path", folder]
    server = serve(*flags)
    ask(server, tokens(1, 40))
    server(save, {"filename": "a"})
    old = (folder / "a").read_bytes()
    _, said = ask(server, tokens(2, 80))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (10000, resource.RLIM_INFINITY))
    assert b"File too large; raise the limit" in server.send(save, {"filename": "a"}).body
    assert ask(server, tokens(2, 80)) == (79, said)
    assert [path.name for path in folder.iterdir()] == ["a"]
    for name in "abc":
        victim = serve(*flags, env=plan_for(wyrm, "kill 2 serving"))
        ask(victim, tokens(1, 40))
        with pytest.raises(ConnectionError):
            victim.send(save, {"filename": name})
        assert victim.process.wait() < 0 and fired(wyrm)
    assert (folder / "a").read_bytes() == old and len(leftovers(folder)) == 1


def test_history_survives_a_full_disk_and_is_shared(wyrm, tiny, tmp_path):
    first, second = (Terminal(wyrm, tmp_path, tiny("qwen2"), *CPU, *saying("ok")) for _ in "12")
    history = wyrm.home / "history" / "chat"
    for terminal, line in (first, "one"), (second, "two"), (first, "three"):
        terminal.enter(line)
    assert history.read_text().split()[1:] == ["one", "two", "three"]
    resource.prlimit(first.child.pid, resource.RLIMIT_FSIZE, (5, resource.RLIM_INFINITY))
    assert "will not be remembered" in first.enter("four")
    assert history.read_text().split()[1:] == ["one", "two", "three"] and not leftovers(history.parent)
    first.leave()
    second.leave()
    assert not leftovers(wyrm.home)  # only now, since the prompt cache is written in the background


@pytest.mark.parametrize(
    "words",
    [
        ["run", *RAW],
        ["run", "-no-cnv", "-p", "A", "-n", 3, *CPU],
        ["run", *RAW, "--save-logits", "logits"],
        ["chat", "-p", "A", *saying("more than fits"), *CPU],
        ["tokenize", "-p", PROMPT],
        *(["bench", "-p", 1, "-n", 0, "-r", 1, "-o", form, *CPU] for form in ["md", "csv", "json", "jsonl"]),
    ],
    ids=lambda words: f"{words[0]}-{words[-5]}" if len(words) > 5 else words[0],
)
def test_output_that_does_not_fit_is_an_error(wyrm, tiny, tmp_path, words):
    with open(tmp_path / "output", "wb") as output:
        done = subprocess.run(
            ["prlimit", "--fsize=2", wyrm.path, words[0], tiny("qwen2"), *map(str, words[1:])],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env=wyrm.environment(),
        )
    target = "'logits'" if "logits" in words else "to standard output"
    assert done.returncode == 1 and f"cannot write {target}" in done.stderr.splitlines()[-1]


def test_processes_that_share_a_home(wyrm, hub, tiny, tmp_path):
    path, data = tiny("qwen35"), model()
    url = hub.add("/m.gguf", data)
    said = json.loads(wyrm("run", path, *RAW, "--no-cache").stdout)["tokens"]

    def generate():
        result = wyrm("run", path, *RAW)
        assert json.loads(result.stdout)["tokens"] == said and "damaged" not in result.stderr

    def converse():
        wyrm("chat", path, *CPU, *saying("ok"), stdin=b"hi\n" + b"/save\n/load\n" * 20)

    def pull():
        assert Path(wyrm("pull", url).text.strip()).read_bytes() == data

    def clear():
        wyrm("cache", "clear")

    with ThreadPoolExecutor(4) as pool:
        for task in [
            pool.submit(work) for work in [converse, converse, pull, pull, generate, generate, clear] * 3
        ]:
            task.result()
    assert saved(wyrm.home / "chats" / "last.json") == [("user", "hi"), ("assistant", "ok")]
    assert store(wyrm) == {"m.gguf": data} and not leftovers(wyrm.home)
