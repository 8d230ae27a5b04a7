"""Nothing in a model, its output, a file's name or a request can drive the terminal."""

import json
import re

import pytest
from cli.screen import on_screen
from cli.steering import saying
from models import tiny_models
from phone.simulation import Model, build_phone
from server.serving import Server

# ESC, BEL, DEL, and CSI and OSC in their C1 forms. The last character's bytes only look like them.
CONTROLS = "<\x1b[2J\x07\x7f\x9b2J\x9d0;ě>"
MASKED = "<?[2J???2J?0;ě>"


def is_harmless(shown: bytes) -> bool:
    text = shown.decode(errors="surrogateescape")
    return not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\udc80-\udc9f]", text)


@pytest.fixture
def on_terminal(wyrm):
    """Runs a command with both outputs on a terminal that asks for none of wyrm's own escapes."""

    def run(*args, code=0, env=None) -> str:
        shown = on_screen(wyrm, *args, columns=1000, codes=[code], env={"TERM": "dumb", **(env or {})})
        assert is_harmless(shown), shown
        return shown.decode(errors="replace")

    return run


@pytest.fixture
def model(wyrm):
    """It has them in its own name and in its file's."""
    built = tiny_models.build("qwen2")
    built.keys["general.name"] = CONTROLS
    (wyrm.home / "models").mkdir(parents=True)
    return built.write(wyrm.home / "models" / f"{CONTROLS}.gguf")


@pytest.mark.parametrize("mode", [["-no-cnv", "--no-display-prompt"], ["-st"]])
def test_output_is_masked_for_a_terminal_and_exact_for_a_pipe(wyrm, on_terminal, model, mode):
    """This model writes a byte at a time, so every sequence is split between tokens."""
    command = ["run", model, *mode, "-p", "A", "-q", *saying(CONTROLS + "\r")]
    assert on_terminal(*command) == f"{MASKED}\n"
    assert wyrm(*command).text.startswith(CONTROLS)
    assert json.loads(on_terminal(*command, "--json"))["content"].startswith(CONTROLS)


def test_bytes_that_are_not_text(wyrm, on_terminal, model):
    """CSI as one byte, ESC in an overlong form, and then whatever random weights write."""
    command = ["run", model, "-no-cnv", "-p", r"\x9B2J\xC0\x9B[2J\xC2", "-n", 500, "--temp", 9, "--seed", 1]
    assert on_terminal(*command, "--ignore-eos").startswith("?2J\ufffd?[2J")
    assert wyrm(*command, "--ignore-eos").stdout.startswith(b"\x9b2J\xc0\x9b[2J\xc2")


def test_a_files_name(on_terminal, model):
    bench = ["bench", model, "-p", 1, "-n", 0, "-r", 1, "-o"]
    on_terminal("cache", "warm", model, "-p", tiny_models.PROMPT, "-v")
    for command in ["list"], ["cache", "list"], [*bench, "csv"]:
        assert MASKED in on_terminal(*command)
    for command in ["list", "--json"], [*bench, "json"], [*bench, "jsonl"]:
        assert json.dumps(CONTROLS)[1:-1] in json.dumps(json.loads(on_terminal(*command)))
    assert MASKED in on_terminal("run", f"{model}.absent", code=1)
    assert MASKED in on_terminal("run", model, f"--{CONTROLS}", code=2)


def test_reports(wyrm, on_terminal, model, tmp_path):
    assert MASKED in on_terminal("verify", model, "-dev", "cpu", env={"WYRM_HOME": f"{tmp_path}/{CONTROLS}"})
    on_terminal("verify", model, "-dev", "cpu", "--json")
    bench = ["bench", model, "-dev", "cpu", "-p", 1, "-n", 0, "-r", 1]
    assert MASKED in on_terminal(*bench, "--report", tmp_path / f"{CONTROLS}.html")
    assert r"\x1B" in on_terminal("tokenize", model, "-p", CONTROLS)
    phone = build_phone(wyrm, tmp_path / "phone", Model(soc=CONTROLS, driver=None))
    assert MASKED in on_terminal("doctor", env=phone.env)
    assert "2J" in on_terminal("doctor", "--json", env=phone.env)


def test_metadata_and_templates(wyrm, on_terminal, tmp_path):
    for key, value in [
        ("general.architecture", CONTROLS),
        ("tokenizer.ggml.model", CONTROLS),
        ("tokenizer.chat_template", f"{{{{ raise_exception('{CONTROLS}') }}}}"),
    ]:
        built = tiny_models.build("qwen2")
        built.keys[key] = value
        assert MASKED in on_terminal("run", built.write(tmp_path / "m.gguf"), "-st", "-p", "A", "-v", code=1)
    (tmp_path / "template").write_text(CONTROLS)
    (tmp_path / "context").write_text("{}")
    command = ["template", "--chat-template-file", tmp_path / "template", "--context", tmp_path / "context"]
    assert (on_terminal(*command), wyrm(*command).text) == (MASKED, CONTROLS)


def test_the_servers_log(wyrm, model):
    with Server(wyrm, model, "-v") as server:
        server.send("/%1B%5B2J%C2%9B2J%9B", headers={"Origin": b"http://\xc2\x9b2J"})
        server.send("/%1B%5B2J%C2%9B2J%9B")
        server.send(
            "/v1/chat/completions", {"messages": [{"role": CONTROLS, "content": "A"}], "n_predict": 1}
        )
    assert any(" unknown route 404 " in line for line in server.log), server.log
    assert is_harmless("\n".join(server.log).encode())
