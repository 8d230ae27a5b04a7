"""Every command on a phone's screen of 45 columns, and into a pipe that nobody reads."""

import os
import shutil
import subprocess

import pytest
from cli.screen import lines_left, on_screen
from embed.tiny_encoders import nomic_bert
from models.tiny_models import PROMPT
from phone.simulation import Model, build_phone

NAME = "a-model-whose-name-is-rather-long"
CPU = ["-dev", "cpu", "-t", 1]
BENCH = ["bench", NAME, "-p", 2, "-n", 1, "-r", 1, *CPU]
COMMANDS = {
    "help": (["--help"], "Commands:"),
    "list": (["list"], NAME),
    "available": (["list", "--available"], "qwen2.5-coder-1.5b"),
    "show": (["show", NAME], "abilities"),
    "bench": (BENCH, "pp2"),
    "settings": ([*BENCH, "-ctk", "f16,q8_0", "-ub", "1,2"], "type_k=q8_0"),
    "compare": ([*BENCH, "--compare"], "tokens a second"),
    "cache": (["cache", "list"], NAME),
    "doctor": (["doctor"], "features"),
    "verify": (["verify", NAME, "-dev", "cpu"], "mean KL"),
    "embed": (["embed", "encoder", "one", "two", *CPU], "0."),
    "profile": (["run", NAME, "-no-cnv", "-p", "A", "-n", 0, "--profile", *CPU], "total"),
}


@pytest.fixture
def installed(wyrm, tiny):
    (wyrm.home / "models").mkdir(parents=True)
    shutil.copy(tiny("qwen2"), wyrm.home / "models" / f"{NAME}.gguf")
    nomic_bert().write(wyrm.home / "models" / "encoder.gguf")
    wyrm("cache", "warm", NAME, "-p", PROMPT, *CPU)
    return wyrm


def assert_fits(shown: bytes, expected: str):
    """A word that is too long for any line, such as a path, is left whole for copying."""
    lines = lines_left(shown)
    assert expected in " ".join(" ".join(lines).split())
    assert not [line for line in lines if len(line) > 45 and max(map(len, line.split())) <= 45]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_table_fits(installed, name):
    words, expected = COMMANDS[name]
    assert_fits(on_screen(installed, *words), expected)


def test_a_phones_report_fits(wyrm, tmp_path):
    phone = build_phone(wyrm, tmp_path / "phone", Model(driver=None))
    assert_fits(on_screen(wyrm, "doctor", env=phone.env), "MHz")


def test_a_closed_pipe_ends_a_command_quietly(installed):
    commands = [COMMANDS[name][0] for name in COMMANDS if name not in ("profile", "settings", "compare")]
    commands += [["key"], ["serve", "--help"], ["tokenize", NAME, "-p", PROMPT * 50], ["list", "--json"]]
    commands += [["chat", NAME, "hi", *CPU], ["run", NAME, "hi", "--save-logits", "/dev/stdout", *CPU]]
    reader, writer = os.pipe()
    os.close(reader)
    for words in commands:
        done = subprocess.run(
            [installed.path, *map(str, words)],
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=subprocess.PIPE,
            env=installed.environment(),
        )
        assert (done.returncode, done.stderr) == (1, b""), words
    os.close(writer)
