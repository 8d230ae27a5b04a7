"""Who the owner is, what keys are, and what one tenant can learn of or take from another."""

import http.client
import os
import re
import socket
import stat
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from server.serving import CHAT, HELLO, eventually
from support import BUILD, PATIENCE

NOBODY = 65534
PROXIED = {"X-Forwarded-For": "192.0.2.1"}  # makes our own user a stranger
PROMPT = {"prompt": "A secret that is long enough to fill a page of the cache. " * 3, "n_predict": 1}
SYSTEMS = pytest.mark.parametrize(
    "env", [{}, {"LD_PRELOAD": str(BUILD / "libserver_no_netlink.so")}], ids=["netlink", "tables"]
)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")


def key(text):
    return {"Authorization": f"Bearer {text}"}


def connect(running, address="127.0.0.1", user=None):
    """A socket belongs to the user who made it."""
    connection = http.client.HTTPConnection("localhost", timeout=PATIENCE)
    ourselves = os.geteuid()
    os.seteuid(ourselves if user is None else user)
    try:
        connection.sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    finally:
        os.seteuid(ourselves)
    connection.sock.connect((address, running.port))
    return closing(connection)


def status_of(running, *where, headers=None):
    with connect(running, *where) as connection:
        connection.request("GET", "/props", headers=headers or {})
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
    ],
)
@SYSTEMS
def test_the_same_user_needs_no_key_and_any_other_does(serve, wyrm, host, address, env):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        if ":" in host + address:
            pytest.skip("there is no IPv6")
    running = serve("--host", host, env=env)
    assert status_of(running, address) == status_of(running, address, headers=key("none")) == 200
    assert status_of(running, address, headers=PROXIED) == 401
    if os.geteuid() == 0:
        assert status_of(running, address, NOBODY) == 401
        assert status_of(running, address, NOBODY, headers=key(wyrm("key").text.strip())) == 200


@as_root
@SYSTEMS
def test_a_closed_socket_is_not_taken_for_roots(serve, env):
    running = serve(env=env)
    for _ in range(20):
        with connect(running, "127.0.0.1", NOBODY) as connection:
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # it leaves with the close
            connection.request("GET", "/props")
    eventually(lambda: sum("/props" in line for line in running.log) == 20)
    assert all(" 401 " in line for line in running.log if "/props" in line)


def test_on_android_only_the_key_admits(serve, wyrm):
    running = serve(env={"LD_PRELOAD": str(BUILD / "libserver_android.so")})
    assert running.send("/props").status == 401
    assert running.send("/props", None, key(wyrm("key").text.strip())).status == 200


def test_the_owners_key_is_made_once_and_kept_private(serve, wyrm):
    made = wyrm("key").text
    path = wyrm.home / "server" / "key"
    assert re.fullmatch(r"wyrm-[0-9a-f]{32}\n", made) and path.read_text() == wyrm("key").text == made
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    running = serve()
    assert any(line.endswith(f" {running.url}/#key={made.strip()}") for line in running.log)
    assert wyrm("key", env={"LLAMA_API_KEY": "first,second"}).text == "first\n"
    path.write_text("wyrm-")
    assert "delete it" in wyrm.fails("key")
    assert "for this run only" in serve().log[0] and path.read_text() == "wyrm-"
    path.unlink()
    assert wyrm("key").text != made


def admitted(running, *words):
    return [word for word in words if running.send("/props", None, key(word)).status == 200]


def test_given_keys_are_whole_and_bind_the_same_user(serve, wyrm, tmp_path):
    stored = wyrm("key").text.strip()
    running = serve("--api-key", "my long passphrase, second", env={"LLAMA_API_KEY": "variable"})
    words = "my long passphrase", "second", "my", "", "variable", stored
    assert admitted(running, *words) == ["my long passphrase", "second"]
    assert any(line.endswith("#key=my%20long%20passphrase") for line in running.log)
    assert admitted(serve(env={"LLAMA_API_KEY": "variable\n"}), *words) == ["variable"]
    (tmp_path / "keys").write_text("#keys\n\n  second  # Ann's\nYWJjZA==\nhash#tag")
    running = serve(env={"LLAMA_ARG_API_KEY_FILE": str(tmp_path / "keys")})
    expected = ["second", stored, "YWJjZA==", "hash#tag"]
    assert admitted(running, *words, "YWJjZA==", "hash#tag", "#keys", "Ann's") == expected


def test_what_is_not_a_key_stops_the_start(wyrm, tool_model, tmp_path):
    def refusal(*flags, **options):
        return wyrm.fails("serve", tool_model, "--port", 0, *flags, **options)

    lines = ["Bearer sk-1", "API_KEY = sk-1", "API_KEY=sk-1", "API_KEY=", "laptop: sk-1", "laptop:", "[keys]"]
    for line in *lines, "sk-1 // Ann", "//keys", '"sk-1"', "---", "name,sk-1", "Ann\tsk-1":
        (tmp_path / "keys").write_text(f"sk-0\n{line}\n")
        message = refusal("--api-key-file", tmp_path / "keys")
        assert "line 2 " in message and "sk-" not in message
    (tmp_path / "keys").write_text("# none yet\n")
    assert "empty" in refusal("--api-key-file", tmp_path / "keys", code=2)
    assert "empty" in refusal("--api-key", ",second", code=2)
    assert "line break" in refusal("--api-key", "Keys\nsk-1", code=2)
    assert "TLS" in refusal(env={"LLAMA_ARG_SSL_KEY_FILE": "key.pem"}, code=2)


def test_llama_servers_other_variables(serve, wyrm):
    running = serve(env={"LLAMA_ARG_CACHE_PROMPT": "false", "LLAMA_ARG_HOST": "192.0.2.1"})
    running("/completion", PROMPT)
    assert running.stop() == 0 and "LLAMA_ARG_HOST" in running.log[0]
    assert serve()("/completion", PROMPT)["tokens_cached"] == 0


def test_tenants_see_nothing_of_each_other(serve, tmp_path):
    running = serve("--api-key", "owner,ann,bob", "--no-api-key", "--slot-save-path", tmp_path, "-np", 1)
    for name in "owner", "ann", "bob", "wrong":
        running.headers = key(name)
        (slot,) = running("/slots")
        assert slot["n_tokens"] == slot["n_prompt_tokens"] == slot["id_task"] == 0
        assert running.metric("prompt_tokens_total") == running.metric("requests_total") == 0
        assert running.send("/slots/0?action=restore", {"filename": "saved"}).status == 400
        first = running("/completion", PROMPT)
        assert first["tokens_cached"] == 0 < running("/completion", PROMPT)["tokens_cached"]
        assert running.metric("prompt_tokens_total") == first["tokens_evaluated"] + 1
        assert (running.metric("requests_total"), running.metric("requests_processing")) == (2, 0)
        assert running("/slots/0?action=save", {"filename": "saved"})["n_saved"] > 0
        assert running("/slots/0?action=restore", {"filename": "saved"})["n_restored"] > 0
    assert running("/completion", PROMPT, headers=key("another wrong one"))["tokens_cached"] > 0
    assert len(list(tmp_path.rglob("saved"))) == 4 and (tmp_path / "saved").exists()


@contextmanager
def holding(running, count, sent=b""):
    with ExitStack() as stack:
        for _ in range(count):
            held = stack.enter_context(socket.create_connection(("127.0.0.1", running.port)))
            with suppress(ConnectionError):
                held.sendall(sent)
        yield


@pytest.mark.parametrize("flags", [[], ["--no-api-key"]])
def test_keyless_clients_use_up_nothing_of_the_owners(serve, flags):
    running = serve("--api-key", "owner", "--max-body", 1, "--max-queue", 1, *flags)
    running.headers = key("owner")
    with connect(running) as earlier:
        earlier.request("GET", "/props", headers=running.headers)
        assert earlier.getresponse().read()
        for start in b"OPTIONS /health", b"POST /tokenize":
            head = start + b" HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1048576\r\n\r\n"
            with holding(running, 12, head + b" " * 1048575):
                assert running("/tokenize", b"{}".ljust(1 << 20)) == {"tokens": []}
        for sent in b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n":
            with holding(running, 220, sent):
                assert running.send("/props").status == 200
        earlier.request("GET", "/props", headers=running.headers)
        assert earlier.getresponse().status == 200


def test_keyless_clients_leave_room_in_the_queue(gated):
    running = gated("--api-key", "owner", "--no-api-key", "-np", 1, "--max-queue", 4)
    with ExitStack() as stack:

        def ask(name):
            connection = running.open("/completion", {**PROMPT, "stream": True}, key(name))
            return stack.enter_context(stack.enter_context(closing(connection)).getresponse()).status

        assert [ask(name) for name in 5 * ["none"] + ["owner"]] == [200, 200, 200, 200, 503, 200]


def test_the_log_quotes_no_part_of_a_request(serve, tmp_path):
    running = serve("-v", "--slot-save-path", tmp_path)
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": {"properties": {"a": {"$ref": "#/PIN"}}}},
    }
    for path, body, headers, method in [
        ("/PIN", None, None, None),
        ("/v1/models/PIN?PIN", None, None, None),
        ("/props", None, None, "PIN"),
        ("/props", None, {"Host": "PIN.example", "Origin": "http://PIN.example"}, None),
        ("/slots/PIN?action=PIN", b"", None, None),
        ("/slots/0?action=restore", {"filename": "PIN"}, None, None),
        (CHAT, b'{"messages": PIN}', None, None),
        (CHAT, {"messages": HELLO, "grammar": "root ::= PIN"}, None, None),
        (CHAT, {"messages": HELLO, "tools": [tool], "max_tokens": 1}, None, None),
    ]:
        running.send(path, body, headers, method)
    assert running.stop() == 0
    assert sum(bool(re.search(r" \d{3} \d+\.\d\ds", line)) for line in running.log) == 9
    assert [line for line in running.log if "PIN" in line] == []
