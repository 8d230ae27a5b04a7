"""`wyrm connect`. The clients themselves run if WYRM_TEST_CLIENTS lists folders that have them, like PATH."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from server.serving import install
from support import PATIENCE

from server import puppet

CLIENTS = ["opencode", "codex", "claude", "aider"]


def read_settings(wyrm, client, *flags, **options):
    """The base URL, key, model and context."""
    text = wyrm("connect", client, *flags, **options).text
    if client == "codex":
        s = tomllib.loads(text)
        provider = s["model_providers"][s["model_provider"]]
        return (
            provider["base_url"],
            provider["experimental_bearer_token"],
            s["model"],
            s["model_context_window"],
        )
    if client == "aider":
        s = {key: json.loads(value) for key, value in re.findall(r"([\w-]+): (.*)", text)}
        figures = json.loads(Path(s["model-metadata-file"]).read_text())[s["model"]]
        context = figures["max_input_tokens"] + figures["max_output_tokens"]
        return s["openai-api-base"], s["openai-api-key"], s["model"].removeprefix("openai/"), context
    s = json.loads(text)
    if client == "claude":
        url, key, model = (s["env"][f"ANTHROPIC_{name}"] for name in ("BASE_URL", "AUTH_TOKEN", "MODEL"))
        return f"{url}/v1", key, model, int(s["env"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) - 13000
    provider, model = s["provider"]["wyrm"], s["model"].removeprefix("wyrm/")
    return (
        *(provider["options"][key] for key in ("baseURL", "apiKey")),
        model,
        provider["models"][model]["limit"]["context"],
    )


def test_settings_name_the_running_server_and_keep_any_text_whole(wyrm, serve):
    assert "wyrm serve" in wyrm.fails("connect", "codex")
    assert "opencode|codex" in wyrm.fails("connect", "vim", code=2)
    name, key = 'é "$(a)" \\ #: b', "it's \"#\\"
    plain, keyed = serve("-c", 9000), serve("--alias", name, "--api-key", key)
    for client in CLIENTS:
        assert read_settings(wyrm, client, "--api-key", key) == (f"{keyed.url}/v1", key, name, 16384)
        found = read_settings(wyrm, client, "--port", plain.port, env={"LLAMA_API_KEY": "other"})
        assert found == (f"{plain.url}/v1", wyrm("key").text.strip(), "tools.gguf", 9000)
    assert "--api-key" in wyrm.fails("connect", "codex")
    assert "missing or wrong" in wyrm.fails("connect", "codex", env={"LLAMA_API_KEY": "other"})
    assert "no chat model 'b'" in wyrm.fails("connect", "codex", "--port", plain.port, "-m", "b")


def test_the_model_is_the_one_named_or_loaded(wyrm, serve, tool_model):
    for name in "ab":
        install(wyrm.home, name, tool_model)
    running = serve(model=None)
    first, second = (model["id"] for model in running("/v1/models")["data"])
    assert read_settings(wyrm, "codex")[2] == first
    running("/models/load", {"model": second})
    assert (read_settings(wyrm, "codex")[2], read_settings(wyrm, "codex", "-m", first)[2]) == (second, first)


def save_settings(wyrm, client, path):
    with path.open("w") as file:
        subprocess.run([wyrm.path, "connect", client], stdout=file, env=wyrm.environment(None), check=True)
    return path


def test_a_file_with_the_key_is_private(wyrm, serve, tmp_path):
    serve()
    (tmp_path / "settings").touch(0o644)
    assert save_settings(wyrm, "claude", tmp_path / "settings").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def drive(wyrm, serve, tmp_path):
    """Runs a client in a home and folder of its own, against a server that needs its key."""

    def start(client, first_reply, settings, env=None):
        program = shutil.which(client, path=os.environ.get("WYRM_TEST_CLIENTS", ""))
        if not program:
            pytest.skip(f"no {client} in WYRM_TEST_CLIENTS")
        key = {"LLAMA_API_KEY": "secret"}
        running = serve(model=puppet.write(tmp_path / "puppet.gguf", first_reply), env=key)
        (tmp_path / settings).write_text(wyrm("connect", client, env=key).text)
        (tmp_path / "work").mkdir(exist_ok=True)
        env = {"PATH": os.defpath, "HOME": str(tmp_path), "LANG": "C.UTF-8", **(env or {})}

        def ask(*arguments):
            options = {"cwd": tmp_path / "work", "env": env, "timeout": PATIENCE, "stdin": subprocess.DEVNULL}
            done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout.strip()

        return ask, running

    return start


def test_codex(drive, tmp_path):
    call = puppet.calling("exec_command", cmd=puppet.COMMAND)
    ask, running = drive("codex", call, "config.toml", env={"CODEX_HOME": str(tmp_path)})
    assert ask("exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Multiply.") == puppet.DONE
    puppet.check_reuse(running, 2)


def test_claude(drive, tmp_path):
    ask, running = drive("claude", puppet.calling("Bash", command=f"echo {puppet.PROOF}"), "claude.json")
    flags = ["--settings", tmp_path / "claude.json", "--allowedTools", "Bash", "-p"]
    assert ask(*flags, "Multiply.") == ask(*flags, "--continue", "Sure?") == puppet.DONE
    puppet.check_reuse(running, 3)  # and so it has not compacted


def test_aider(drive, tmp_path):
    """It has no tools: it edits by what a reply says."""
    ask, _ = drive("aider", "a.py\n```\nprint(6 * 7)\n```\n", "aider.yml")
    said = ask(
        "--config", tmp_path / "aider.yml", "--no-git", "--yes-always", "--message", "Multiply.", "a.py"
    )
    assert (tmp_path / "work/a.py").read_text() == "print(6 * 7)\n" and "Warning" not in said
