"""`wyrm chat`, through a terminal of 45 columns and through pipes. A grammar decides what the model says."""

import json
import os
import re
import signal
import subprocess
import termios
from pathlib import Path

import pexpect
import pytest
from cli.steering import saying
from clock.held import Clock
from server.serving import eventually
from support import PATIENCE, is_asleep

PROMPT = "\x1b[1;32m>\x1b[0m "
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


class Terminal:
    """Its clock is held, or a slow moment would draw a progress bar among the replies."""

    def __init__(self, wyrm, folder, *flags):
        self.clock = Clock(folder / "terminal-clock")
        environment = wyrm.environment(
            self.clock.given_to({"TERM": "xterm", "NO_COLOR": "", "LC_ALL": "C.UTF-8"})
        )
        self.child = pexpect.spawn(
            str(wyrm.path),
            ["chat", *map(str, flags)],
            env=environment,
            cwd=folder,
            dimensions=(24, 45),
            timeout=PATIENCE,
        )
        self.child.delaybeforesend = None
        self.opening = self.wait()

    def wait(self):
        self.child.expect_exact(PROMPT)
        return self.child.before.decode(errors="replace").replace("\r", "")

    def enter(self, keys):
        """Returns what appears between the typed line and the next prompt."""
        self.child.send(keys + "\r")
        self.child.expect_exact("\x1b[?2004l")
        return self.wait().removesuffix("\x1b[?2004h").strip("\n")

    def leave(self):
        self.child.sendeof()
        self.child.expect(pexpect.EOF)
        assert self.child.wait() == 0


@pytest.fixture
def terminal(wyrm, tiny, tmp_path):
    opened = []

    def start(*flags):
        opened.append(Terminal(wyrm, tmp_path, tiny("qwen2"), *flags))
        return opened[-1]

    yield start
    for one in opened:
        one.child.close(force=True)


def saved(path):
    return [(message["role"], message["content"]) for message in json.loads(path.read_text())["messages"]]


def test_lines_break_between_words_but_code_is_left_alone(terminal):
    prose, wide, code = "several ordinary words " * 6 + "end", "漢字" * 20, "x = " + "1 + " * 15 + "1"
    lines = terminal(*saying(f"{prose}\n{wide}\n```\n{code}\n```")).enter("hi").splitlines()
    assert " ".join(lines[:4]) == prose
    assert max(map(len, lines[:4])) <= 45
    assert lines[4:6] == [wide[:22], wide[22:]] and lines[7] == f"\x1b[36m{code}\x1b[0m"


def test_loading_is_announced_and_then_erased(terminal):
    assert "Loading the model...\x1b[K\x1b[K" in terminal().opening


def test_a_reply_cannot_drive_the_terminal(terminal):
    assert terminal(*saying("a\x1b[2Jb\x9bc")).enter("hi") == "a?[2Jb?c"


def test_reasoning_is_dimmed_or_kept_off_standard_output(terminal, wyrm, tiny, tmp_path):
    (tmp_path / "t.jinja").write_text(THINKING_TEMPLATE)
    flags = ["--chat-template-file", tmp_path / "t.jinja", *saying("Hmm.\n</think>\n\nYes.")]
    assert terminal(*flags).enter("hi") == "\x1b[2mHmm.\x1b[0m\n\nYes."
    piped = wyrm("run", tiny("qwen2"), "-st", "-q", "-p", "hi", *flags)
    assert (piped.text, piped.stderr) == ("Yes.\n", "Hmm.\n")


def test_ctrl_c_stops_the_reply_and_not_the_program(terminal):
    """The context outlasts what a terminal holds unread, so the reply cannot end by itself."""
    t = terminal("--grammar", 'root ::= "go "+', "--ignore-eos", "-c", 200000)
    t.child.send("hi\r")
    t.child.expect_exact("go go go")
    t.child.sendintr()
    t.wait()
    assert "context: " in t.enter("\0\x15/stats")
    t.child.send("half a lin")
    t.child.expect_exact("half a lin")
    eventually(lambda: is_asleep(t.child.pid))  # libedit hears a signal only while it waits for a key
    t.child.sendintr()
    assert "Ctrl-D" in t.wait()
    assert "context: " in t.enter("/stats")
    t.leave()


def test_ctrl_c_while_the_terminal_takes_no_output(terminal):
    t = terminal("--grammar", 'root ::= "go "+', "--ignore-eos", "-c", 200000, "-t", 1)
    t.child.send("hi\r")
    t.child.expect_exact("go go go")
    device = os.open(os.readlink(f"/proc/{t.child.pid}/fd/1"), os.O_WRONLY | os.O_NOCTTY)
    termios.tcflow(device, termios.TCOOFF)
    eventually(lambda: is_asleep(t.child.pid))
    t.child.kill(signal.SIGINT)
    eventually(lambda: re.search(r"ShdPnd:\s+0+\n", Path(f"/proc/{t.child.pid}/status").read_text()))
    termios.tcflow(device, termios.TCOON)
    os.close(device)
    t.wait()
    assert "context: " in t.enter("/stats")
    t.leave()


def test_a_long_prompt_shows_progress_and_can_be_stopped(terminal, tmp_path):
    (tmp_path / "system").write_text("A" * 16000)
    t = terminal("-dev", "ref", "-ub", 32, "-sysf", "system")
    t.child.send("hi\r")
    bar = rb"\r(Reading \[[= ]+\] +\d+% \d+ t/s)\x1b\[K"
    eventually(lambda: t.child.expect([bar, pexpect.TIMEOUT], timeout=0.01) == 0 or t.clock.advance(1))
    assert len(t.child.match[1]) < 45
    t.child.sendintr()
    t.wait()
    t.leave()


def test_editing_pasting_and_history_across_runs(terminal, tmp_path):
    first = terminal(*saying("ok"))
    first.enter("élo\x1b[Dl\x01h")
    first.leave()
    second = terminal(*saying("ok"))
    second.enter("\x1b[A")
    second.enter("\x1b[200~two\rlines\x1b[201~")
    second.child.send("goes\\\r")
    second.child.expect_exact("\x1b[?2004l\x1b[?2004h  ")
    second.enter("on")
    second.enter("/sa\t chat.json")
    assert [text for role, text in saved(tmp_path / "chat.json") if role == "user"] == [
        "héllo",
        "two\nlines",
        "goes\non",
    ]


def test_a_mistake_costs_nothing(terminal, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "future").write_text(json.dumps({"format": "wyrm-chat", "version": 3, "messages": []}))
    t = terminal("-c", 128, *saying("ok"))
    t.enter("first")
    for line, remark in [
        ("/retyr", "try /retry"),
        ("/load absent", "absent"),
        ("/load notes", "not a saved chat (line 1: "),
        ("/load future", "format version"),
        ("/save notes", "exists"),
        ("X" * 200, "context holds 128"),
    ]:
        assert remark in t.enter(line).replace("\x1b[0m\n\x1b[33m", " ")
    t.enter("/save chat.json")
    assert saved(tmp_path / "chat.json") == [("user", "first"), ("assistant", "ok")]
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.fixture
def script(wyrm, tiny):
    def run(lines, *flags, model="qwen2", **options):
        return wyrm("chat", tiny(model), *flags, stdin="\n".join(lines).encode(), **options)

    return run


def test_save_load_retry_and_clear(script, tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    script(
        ["one", "/usr/bin is a path", f"/save {a}", "/clear", f"/save {b}"], "-sys", "Be brief.", *saying("x")
    )
    turns = [("user", "one"), ("assistant", "x"), ("user", "/usr/bin is a path")]
    assert json.loads(a.read_text())["version"] == 1
    assert saved(a) == [("system", "Be brief."), *turns, ("assistant", "x")]
    assert saved(b) == [("system", "Be brief.")]
    assert script([f"/load {a}", "/retry", f"/save {c}", "/exit", "unread"], *saying("y")).text == "y\n"
    assert saved(c) == [("system", "Be brief."), *turns, ("assistant", "y")]


@pytest.mark.parametrize("model", ["qwen2", "qwen35", "gemma4", "lfm2"])
def test_only_what_is_new_is_read(script, model):
    lines = ["A" * 100, "/stats", "/retry", "/stats", "B", "/stats", "/clear", "C", "/stats"]
    done = script(lines, "-sys", "S" * 100, "--temp", 0, "--grammar", "root ::= [A-Z]{8}", model=model)
    first, *later = map(int, re.findall(r"prompt: (\d+) tokens", done.stderr))
    assert first > 200 and len(later) == 3 and max(later) < 40
    assert done.text.splitlines()[0] == done.text.splitlines()[1]


def test_a_full_context_drops_old_turns_and_keeps_the_system_prompt(script, tmp_path):
    lines = [line for letter in "ABCDEFGH" for line in (letter * 30, "/stats")]
    done = script([*lines, f"/save {tmp_path / 'all'}"], "-c", 256, "-sys", "S" * 50, *saying("ok"))
    assert done.text == "ok\n" * 8
    assert 1 <= done.stderr.count("oldest turns were dropped; the system prompt stays") <= 3
    assert min(map(int, re.findall(r"\+ (\d+) cached", done.stderr))) > 50
    assert len(saved(tmp_path / "all")) == 17


def test_a_captured_answer_does_not_wait_for_the_keyboard(wyrm, tiny):
    keyboard, stdin = os.openpty()
    command = [wyrm.path, "run", tiny("qwen2"), "hi", *saying("ok")]
    assert subprocess.check_output(command, stdin=stdin, env=wyrm.environment(), timeout=PATIENCE) == b"ok\n"
    os.close(keyboard)
    os.close(stdin)


def test_a_script_stops_at_its_first_failure(script):
    assert script(["/load absent", "hi"], code=1).text == ""


def test_the_real_model_answers_a_question(wyrm, real_model):
    done = wyrm("run", real_model, "What is the capital of Japan?", "--temp", 0, "-n", 12)
    assert done.text == "The capital of Japan is Tokyo.\n"


def test_a_piped_line_is_answered_as_soon_as_it_ends(wyrm, tiny, tmp_path):
    command = [wyrm.path, "chat", tiny("qwen2"), *saying("ok")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=wyrm.environment(), bufsize=0, **pipes) as child:
        for line in b"one\r", b"two\\\r\n\\\rparts\r", b"\nthree\n":
            child.stdin.write(line)
            assert child.stdout.readline() == b"ok\n"
        child.stdin.write(f"/save {tmp_path / 'chat'}\r".encode())
    assert [text for role, text in saved(tmp_path / "chat") if role == "user"] == [
        "one",
        "two\n\nparts",
        "three",
    ]


def test_what_is_typed_is_not_kept_under_no_cache(terminal, wyrm):
    t = terminal("--no-cache", *saying("ok"))
    t.enter("secret " * 6)
    assert t.enter("\x1b[A") == "ok"
    t.leave()
    assert not [path for path in wyrm.home.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


@pytest.mark.parametrize("flags", [["-c", 64], ["-n", 0]], ids=["fails", "empty"])
def test_a_retry_that_gives_nothing_keeps_the_old_reply(terminal, script, tmp_path, flags):
    script(["A" * 100, f"/save {tmp_path / 'before'}"], *saying("old"))
    t = terminal(*flags)
    for line in "/load before", "/retry", "/save after":
        t.enter(line)
    assert saved(tmp_path / "after") == [("user", "A" * 100), ("assistant", "old")]


def test_words_after_a_command_are_not_dropped(script):
    assert "takes nothing after it" in script(["hi", "/retry in French"], *saying("ok"), code=1).stderr


@pytest.fixture
def thinker(wyrm, tiny, tmp_path):
    (tmp_path / "t.jinja").write_text(THINKING_TEMPLATE)
    command = ["run", tiny("qwen2"), "--chat-template-file", tmp_path / "t.jinja", "hi", "--json", "-n", 40]
    return lambda *flags: json.loads(wyrm(*command, "--temp", 0, *flags).text)


def test_reasoning_ends_at_its_budget(thinker):
    assert thinker("-l", "66+100")["content"] == ""
    reply = thinker("-l", "66+100", "--reasoning-budget", 3)
    assert (reply["reasoning_content"], set(reply["content"])) == ("ccc", {"c"})


def test_a_schema_holds_the_answer_and_not_the_reasoning(thinker):
    schema = ["-j", '{"const": 7}', "-l", "66+100"]
    for flags, reasoning in ([], ""), (["--reasoning", "on", "--reasoning-budget", 2], "cc"):
        reply = thinker(*schema, *flags)
        assert (reply["reasoning_content"], json.loads(reply["content"])) == (reasoning, 7)


def test_a_retry_that_is_cut_off_keeps_the_old_reply(terminal, script, tmp_path):
    script(["hi", f"/save {tmp_path / 'chat'}"], *saying("old"))
    t = terminal("-j", '{"const": "too long"}', "-n", 3)
    assert "cut off" in "".join(map(t.enter, ["/load chat", "/retry", "/save chat"]))
    assert saved(tmp_path / "chat") == [("user", "hi"), ("assistant", "old")]
