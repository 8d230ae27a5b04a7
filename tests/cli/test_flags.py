"""The rules that hold for every command."""

import os
import re
import subprocess

import pytest


def commands(wyrm):
    return re.findall(r"^  (\w+)  ", wyrm("--help").text, re.M)


def test_every_command_has_help_that_fits_a_phone(wyrm):
    assert {"run", "chat", "bench"} <= set(commands(wyrm))
    for name in commands(wyrm):
        text = wyrm(name, "--help", env={"COLUMNS": "45"}).text
        assert text.startswith(f"Usage: wyrm {name}")
        assert max(map(len, text.splitlines())) <= 45
        flags = [
            flag
            for line in re.findall(r"^  ((?:-\S+ )*-\S+)", text, re.M)
            for flag in re.findall(r"(?<!\S)-[\w-]+", line)
        ]
        assert len(flags) == len(set(flags)), name
        assert wyrm(name, "--version").text == wyrm("--version").text


def test_help_names_the_flags_that_have_no_job(wyrm, tiny):
    assert re.search(r"--numa MODE +accepted and ignored", wyrm("help", "run").text)
    wyrm("run", tiny("qwen2"), "-no-cnv", "-p", "A", "-n", 1, "--numa", "distribute", "--no-warmup")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("model.gguf", "wyrm run model.gguf"),
        ("run --tmep 1", "did you mean '--temp'"),
        ("run --ctx 1", "unknown flag '--ctx'"),
        ("run -ctx-size 1", "did you mean '--ctx-size'"),
        ("run --zzzzzzzz", "wyrm run --help"),
        ("run -hf a/b", "wyrm pull OWNER/REPO"),
        ("run --port 1", "is for 'wyrm serve'"),
        ("run -n", "-n needs a value"),
        ("run -n 12x", "-n expects a whole number"),
        ("run -n=", "-n expects a whole number"),
        ("run -c 99999999999999999999", "-c expects a whole number"),
        ("run --temp nan", "--temp expects a number"),
        ("run --top-p 1.5", "from 0 to 1"),
        ("run -C 0xZZ", "hexadecimal"),
        ("run -ctk q5", "f16|q8_0|q4_0"),
        ("run -dev cuda", "not 'cuda'"),
        ("run --mlock=1", "takes no value"),
        ("run", "no model was named"),
        ("run m one two", "unexpected argument 'two'"),
        ("bench m -t 1,x", "-t expects a whole number"),
        ("bench m -p 1,,2", "-p expects"),
        ("bench m -p 0 -n 0", "nothing to measure"),
    ],
)
def test_wrong_usage(wyrm, words, message):
    assert message in wyrm.fails(*words.split(), code=2)


def test_no_command_is_wrong_usage(wyrm):
    assert "Commands:" in wyrm(code=2).stderr


def test_an_argument_cannot_break_the_error_line(wyrm):
    assert "\x1b" not in wyrm.fails("run", "--a\nb\x1b[2J", code=2)


@pytest.mark.parametrize("sink", ["full disk", "closed pipe", "closed descriptor"])
def test_a_failed_write_is_an_error(wyrm, tiny, sink):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [wyrm.path, "run", tiny("qwen2"), "-no-cnv", "-p", "A", "--ignore-eos"],
            stdout=full if sink == "full disk" else writer,
            stderr=subprocess.PIPE,
            preexec_fn=(lambda: os.close(1)) if sink == "closed descriptor" else None,
            env=wyrm.environment(),
            text=True,
        )
    os.close(writer)
    assert done.returncode == 1
    assert re.fullmatch(
        "" if sink == "closed pipe" else r"wyrm: cannot write to standard output.*\n", done.stderr
    )
