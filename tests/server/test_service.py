"""Running as a service: the settings file, and the files that start the server."""

import configparser
import os
import shlex
import subprocess

import pytest
from server.serving import CHAT, HELLO, Server, eventually, install
from support import ROOT

SERVICE = ROOT / "packaging/service"
SETTINGS = """\
# for all
ctx-size = 512   ; and a comment
temp=0.25
--n_predict = 3
no-wake-lock
[*]
parallel = 2
chat-template-kwargs = {"mark": "a # b"}
[Qwen3]
c = 256
temp = 0.5
top-k = 7
chat-template-file = "~/my template.jinja"
[absent]
temp = 1
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_each_model_gets_its_own_settings(wyrm, tiny, serve, tmp_path, encoding, newline):
    for name in "llama", "qwen3":
        install(wyrm.home, name, tiny(name))
    (wyrm.home / "server.ini").write_text(SETTINGS, encoding, newline=newline)
    (tmp_path / "my template.jinja").write_text(
        "{{ mark }}{% for m in messages %}<{{ m.content }}>{% endfor %}"
    )
    running = serve("--top-k", 9, model=None, env={"HOME": str(tmp_path)})
    for name, context, temperature in ("llama", 512, 0.25), ("qwen3", 256, 0.5):
        reply = running(CHAT, {"model": name, "messages": HELLO, "ignore_eos": True})
        props = running(f"/props?model={name}")
        defaults = props["default_generation_settings"]
        assert (defaults["n_ctx"], props["total_slots"], reply["usage"]["completion_tokens"]) == (
            context,
            2,
            3,
        )
        assert (defaults["params"]["temperature"], defaults["params"]["top_k"]) == (temperature, 9)
        prompt = running("/apply-template", {"model": name, "messages": HELLO})["prompt"]
        assert (prompt == "a # b<Hello>") == (name == "qwen3")
    assert "[absent]" in running.log[0]


def test_the_file_may_name_the_model_and_the_command_line_wins(wyrm, tiny, serve, tmp_path):
    for name in "llama", "qwen3":
        install(wyrm.home, name, tiny(name))
    (tmp_path / "other.ini").write_text(
        "model = llama\napi-key = 'my secret'\nhide-key = true\n[llama]\nc = 128"
    )
    for given, name in (None, "llama"), ("qwen3", "qwen3"):
        running = serve("--models-preset", tmp_path / "other.ini", model=given)
        assert running.send("/props").status == 401 and "secret" not in "".join(running.log)
        props = running("/props", headers={"x-api-key": "my secret"})
        assert props["model_alias"] == name
        assert (props["default_generation_settings"]["n_ctx"] == 128) == (name == "llama")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nprot = 1", "line 2: unknown flag '--prot'; did you mean '--port'"),
        ("port = many", "line 1: port expects a whole number"),
        ("port", "port needs a value"),
        ("no-api-key = perhaps", "expects true or false"),
        ("no-cache = false", "can only be turned on"),
        ("[llama]\nport = 1", "line 2: port is for the whole server"),
        ("[llama]\nmodel = qwen3", "line 2: model is for the whole server"),
        ("[llama", "line 1: a heading is"),
        ("api-key my secret", "line 1: a setting is"),
    ],
)
def test_a_mistake_in_the_file_is_named(wyrm, text, message):
    wyrm.home.mkdir()
    (wyrm.home / "server.ini").write_text(text)
    line = wyrm.fails("serve", "--port", 0, code=2)
    assert message in line and "server.ini" in line and "secret" not in line


class Started(Server):
    """By another command."""

    def __init__(self, command, env):
        self.follow(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env, text=True)
        )


def test_each_service_file_starts_a_server_that_logs_no_key(wyrm, tmp_path):
    (tmp_path / ".config/wyrm").mkdir(parents=True)
    (tmp_path / ".config/wyrm/server.ini").write_text("port = 0\ndevice = cpu")
    env = {"PATH": f"{wyrm.path.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "PREFIX": str(tmp_path)}
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(SERVICE / "wyrm.service")
    for command in shlex.split(unit["Service"]["ExecStart"]), ["sh", SERVICE / "termux-services/run"]:
        with Started(command, env) as running:
            assert running("/v1/models")["data"] == []
        assert "key=" not in "".join(running.log)
        assert running.log[-1].startswith("GET") == (command[0] != "sh")  # the journal adds times itself
    log = tmp_path / "var/log/wyrm.log"
    with subprocess.Popen(["sh", SERVICE / "termux-boot"], env=env) as booted:
        eventually(lambda: booted.poll() is not None or (log.exists() and "listening on" in log.read_text()))
        booted.terminate()
    assert booted.returncode == 0 and "key=" not in log.read_text()
