"""`run` and `chat` through a server that is already running."""

import json
import signal
import socket
import subprocess

import pytest
from server.serving import eventually, install, states

THROUGH = "through the server"
SCHEMA = json.dumps({"type": "array", "items": {"type": "integer"}, "minItems": 30})


def jobs(running):
    return running.metric("requests_total")


@pytest.fixture
def opinionated(serve):
    """None of its defaults may reach a command's reply."""
    return serve("--temp", 2, "--top-k", 2, "-n", 1, "--reasoning", "on", "--reasoning-format", "none")


def test_the_reply_is_the_commands_own(wyrm, tool_model, opinionated):
    cases = [
        ["-no-cnv", "--temp", 0],
        ["-no-cnv", "--json", "--dry-multiplier", 1, "--repeat-penalty", 1.3, "-l", "70+3", "-l", "71-inf"],
        ["--json", "-sys", "Be brief", "-r", "e"],
        ["--json", "--reasoning", "on", "--reasoning-budget", 3],
        ["--grammar", 'root ::= "é"+', "-dev", "cpu"],
        ["-j", SCHEMA],
    ]
    for number, flags in enumerate(cases):
        command = "run", tool_model, "-p", "Hello", "-n", 12, "--seed", 5, *flags
        own, served = wyrm(*command, "-t", 1, code=None), wyrm(*command, code=None)
        assert THROUGH in served.stderr and THROUGH not in own.stderr and jobs(opinionated) == number + 1
        assert served.code == own.code == (SCHEMA in flags)
        assert served.stdout.split(b'"timings"')[0] == own.stdout.split(b'"timings"')[0]


def test_flags_that_a_server_cannot_obey_load_the_model_here(wyrm, tool_model, tiny, serve, tmp_path):
    running = serve("-c", 256)
    (tmp_path / "own.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    cases = [
        ["--no-server"],
        ["-c", 128],
        ["-dev", "ref"],
        ["-ctk", "q8_0"],
        ["--no-cache"],
        ["-p", "A" * 300],
    ]
    cases += [["--chat-template-file", tmp_path / "own.jinja"], ["--save-logits", tmp_path / "logits"]]
    for flags in [*cases, ["-no-cnv", "-sp"], ["-m", tiny("llama")]]:
        assert THROUGH not in wyrm("run", tool_model, "-p", "Hi", "-n", 1, *flags).stderr
    assert jobs(running) == 0
    assert THROUGH in wyrm("run", tool_model, "-p", "Hi", "-n", 1, "-c", 256).stderr


def test_a_server_of_all_models_loads_it_whatever_its_key(wyrm, tiny, serve):
    install(wyrm.home, "llama", tiny("llama"))
    running = serve("--api-key", "secret", model=None)
    running.headers = {"x-api-key": "secret"}
    result = wyrm("chat", "llama", "-n", 4, "--ignore-eos", stdin=b"One\nTwo\n/stats\n")
    assert (jobs(running), states(running)) == (2, {"llama": "loaded"})
    assert running.metric("prompt_tokens_cached_total") > 0 and "context: 0 " not in result.stderr
    (record,) = (wyrm.home / "server").glob("running-*")
    assert record.stat().st_mode & 0o077 == 0 and "secret" not in record.read_text()
    assert running.stop() == 0 and not record.exists()


def test_a_chat_outlives_its_server_and_tells_the_ports_next_holder_nothing(wyrm, tool_model, serve):
    running = serve()
    command = [wyrm.path, "chat", tool_model, "-n", "4", "--temp", "0", "--grammar", 'root ::= "ok"']
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with subprocess.Popen(command, env=wyrm.environment(), bufsize=0, **pipes) as chat:
        chat.stdin.write(b"One\n")
        assert chat.stdout.readline() == b"ok\n" and jobs(running) == 1
        running.stop(subprocess.Popen.kill)
        with socket.create_server(("127.0.0.1", running.port)) as stranger:
            said, notes = chat.communicate(b"Two\n")
            assert (chat.returncode, said) == (0, b"ok\n") and b"loading the model here" in notes
            with stranger.accept()[0] as connection:
                assert connection.recv(1) == b""
            assert THROUGH not in wyrm("run", tool_model, "-p", "Hi", "-n", 1).stderr
            stranger.setblocking(False)
            pytest.raises(BlockingIOError, stranger.accept)
    serve()
    assert len(list((wyrm.home / "server").glob("running-*"))) == 1


def test_ctrl_c_stops_the_servers_work(wyrm, tool_model, gated):
    running = gated("--draft", 0)
    running.allow(5)
    command = [wyrm.path, "run", tool_model, "-p", "Hi", "--grammar", 'root ::= "a"{999}']
    with subprocess.Popen(
        command, env=wyrm.environment(), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.read(1) == b"a"
        run.send_signal(signal.SIGINT)
        assert run.wait() == 1
    eventually(lambda: any("/session/reply 499" in line for line in running.log))


def test_cache_warm_reads_a_request_as_the_server_does(wyrm, tool_model, serve, tmp_path):
    notes = {
        "type": "file",
        "file": {"filename": "notes.txt", "file_data": "data:text/plain;base64," + "VGVh" * 30},
    }
    body = {"messages": [{"role": "user", "content": [notes]}], "max_tokens": 1}
    (tmp_path / "request.json").write_text(json.dumps(body))
    wyrm("cache", "warm", tool_model, "-f", tmp_path / "request.json", "-dev", "cpu", "-t", 1)
    assert serve()("/v1/chat/completions", body)["timings"]["prompt_n"] == 1
