"""All that `run` is given reaches the model as one message, and what it is not given is left alone."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest
from cli.steering import saying
from clock.held import Clock
from server.serving import eventually
from support import PATIENCE

ECHO = "{% for m in messages %}{{ m.role }}<{{ m.content }}>{% endfor %}"


@pytest.fixture
def seen(wyrm, tiny, tmp_path):
    """The logits of the whole prompt, which stand for its text."""

    def of(*flags, command="run", **options):
        wyrm(command, tiny("qwen2"), "-n", 0, "--save-logits", tmp_path / "logits", *flags, **options)
        return np.fromfile(tmp_path / "logits", "<f4").tolist()

    return of


@pytest.mark.parametrize("mode", [[], ["-st"], ["-no-cnv"]])
def test_the_parts_of_a_prompt_are_joined(seen, tmp_path, mode):
    a, b = tmp_path / "a", tmp_path / "b"
    a.write_text("A\n")
    b.write_text("B\n")
    for flags, piped, whole in [
        (["-p", "Q"], b"1\n2\n", "1\n2\n\nQ"),
        (["Q"], b"1\n2\n", "1\n2\n\nQ"),
        (["-f", a, "-p", "Q"], b"", "A\n\nQ"),
        (["-p", "P", "-f", a, "-bf", b, "-p", "", "Q"], b"1", "1\n\nP\n\nA\n\nB\n\n\nQ"),
        (["-p", "Q", "-f", "-"], b"1\n", "Q\n\n1"),
    ]:
        assert seen(*mode, *flags, stdin=piped) == seen(*mode, "-p", whole), flags


def test_a_flag_that_names_standard_input_has_it_alone(seen, tmp_path):
    assert seen("-sysf", "-", "-sys", "T", "-p", "Q", stdin=b"S\n") == seen("-sys", "S\n\nT", "-p", "Q")
    (tmp_path / "t").write_text(ECHO)
    from_file = seen("--chat-template-file", tmp_path / "t", "-p", "Q")
    assert seen("--chat-template-file", "-", "-p", "Q", stdin=ECHO.encode()) == from_file


def test_run_answers_once_and_chat_each_line(wyrm, tiny, seen):
    for command, flags, replies in ("run", [], 1), ("run", ["Q"], 1), ("chat", [], 2), ("chat", ["Q"], 3):
        assert wyrm(command, tiny("qwen2"), *flags, *saying("ok"), stdin=b"1\n2\n").text == "ok\n" * replies
    assert seen("-st", "Q", command="chat", stdin=b"1\n2\n") == seen("1\n2\n\nQ")


@pytest.fixture
def counting(wyrm, tiny):
    """A command that reports the length of a raw prompt."""
    return [str(wyrm.path), "run", str(tiny("qwen2")), "-no-cnv", "-n", "0", "--json"]


def lengths(text):
    return [json.loads(f"{one}\n}}")["timings"]["prompt_n"] for one in text.split("\n}\n") if one]


def test_what_a_shell_gives(wyrm, counting, tmp_path):
    (tmp_path / "lines").write_text("A\nBB\nCCC\n")

    def shell(script):
        script = script.replace("WYRM", shlex.join(counting))
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=wyrm.environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return lengths(done.stdout), done.stderr

    assert shell('while read q; do WYRM -p "$q"; done <lines')[0] == [1, 2, 3]
    assert shell("WYRM -p Q <lines; WYRM -f /dev/stdin <lines")[0] == [11, 8]
    assert shell("WYRM -p Q 0>/dev/null; WYRM -p Q <&-")[0] == [1, 1]
    joined, note = shell("cat lines | { WYRM -p Q; true; }")
    assert joined == [11] and "</dev/null" in note


def test_a_pipe_that_is_only_left_open_is_not_waited_for(wyrm, counting, tmp_path):
    clock = Clock(tmp_path / "clock")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*counting, "-p", "Q"], env=wyrm.environment(clock.given_to()), **pipes) as child:
        eventually(lambda: child.poll() is not None or clock.advance(1))
        assert (child.returncode, lengths(child.stdout.read())) == (0, [1])
        assert "-f - waits for it" in child.stderr.read()


def test_input_that_comes_too_late_is_a_failure(wyrm, counting, tmp_path):
    """The logits' pipe holds the run back until the input has been written."""
    clock = Clock(tmp_path / "clock")
    os.mkfifo(tmp_path / "logits")
    command = [*counting, "-p", "Q", "--save-logits", tmp_path / "logits"]
    with (tmp_path / "log").open("w") as log:
        child = subprocess.Popen(
            command, env=wyrm.environment(clock.given_to()), stdin=subprocess.PIPE, stderr=log, bufsize=0
        )
    try:
        eventually(lambda: (tmp_path / "log").read_text() or clock.advance(1))
        assert "nothing came" in (tmp_path / "log").read_text()
        child.stdin.write(b"late")
        assert (tmp_path / "logits").read_bytes()
        assert child.wait(PATIENCE) == 1 and "too late" in (tmp_path / "log").read_text()
    finally:
        child.kill()
        child.communicate()


def test_a_pipeline_is_waited_for_however_slow(wyrm, counting, tmp_path):
    clock = Clock(tmp_path / "clock")
    source = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    environment = wyrm.environment(clock.given_to())
    with (tmp_path / "log").open("w") as log:
        pipes = {"stdin": source.stdout, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        child = subprocess.Popen([*counting, "-p", "Q"], env=environment, **pipes)
    source.stdout.close()
    eventually(lambda: (tmp_path / "log").read_text() or clock.advance(1))
    source.stdin.write(b"AB")
    source.stdin.close()
    assert lengths(child.communicate()[0]) == [5] and source.wait() == 0


def test_a_template_among_a_models_settings(wyrm, tiny, seen, tmp_path):
    path, context = tmp_path / "template", tmp_path / "context"
    path.write_text(ECHO)
    context.write_text(json.dumps({"messages": [{"role": "user", "content": "Q"}]}))
    plain = seen("--chat-template-file", path, "Q")
    for template in ECHO, [{"name": "tool_use", "template": "x"}, {"name": "default", "template": ECHO}]:
        path.write_text(json.dumps({"model_max_length": 10**30, "chat_template": template}))
        assert seen("--chat-template-file", path, "Q") == plain
        assert wyrm("template", "--chat-template-file", path, "--context", context).text == "user<Q>"
    assert "JSON without a chat_template" in wyrm.fails(
        "run", tiny("qwen2"), "--chat-template-file", context, "Q"
    )


@pytest.mark.parametrize(
    "flags",
    [
        "-sys S",
        "-sysf S",
        "--chat-template-file T",
        "--chat-template-kwargs {}",
        "--reasoning on",
        "--reasoning-budget 0",
    ],
)
def test_a_raw_prompt_refuses_what_it_cannot_obey(wyrm, tiny, flags):
    assert "a raw prompt has no" in wyrm.fails("run", tiny("qwen2"), "-no-cnv", "Q", *flags.split(), code=2)


@pytest.mark.parametrize("command", ["run", "cache"])
def test_a_templates_variables_keep_every_digit(wyrm, tiny, tmp_path, command):
    template = tmp_path / "template.jinja"
    template.write_text("{% if x is defined %}{{ raise_exception('x is ' ~ x) }}{% endif %}" + ECHO)
    request = json.dumps({"messages": [{"role": "user", "content": "Q"}]})
    flags = ["--chat-template-file", template, "--chat-template-kwargs", '{"x": 0.123456789012}']
    words = ["run"] if command == "run" else ["cache", "warm"]
    assert "x is 0.123456789012" in wyrm.fails(*words, tiny("qwen2"), "-p", request, *flags)
