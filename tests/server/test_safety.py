"""Who may call the server, and with how much."""

import json
import os
import re

import pytest
from server.serving import CHAT, HELLO, eventually

SMALL = {"content": "A"}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8080", 200),
        ("[::1]:8080", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("localhost:80@other.example", 403),
        ("192.0.2.1", 403),
    ],
)
def test_hosts(server, host, status):
    assert server.send("/", headers={"Host": host}).status == status


@pytest.mark.parametrize("origin", ["http://other.example", "http://localhost.other.example", "null"])
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_a_foreign_origin_is_refused(server, origin, method):
    reply = server.send("/tokenize", SMALL, {"Origin": origin}, method)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_hosts_and_origins_can_be_allowed(serve):
    running = serve(
        "--allow-host", "a.example,b.example", "--allow-origin", "https://ui.example/", "--api-key", "k"
    )
    for origin in "https://ui.example", "http://localhost:3000", "http://b.example:1":
        headers = {"Host": "b.example:1", "Origin": origin, "Access-Control-Request-Headers": "authorization"}
        granted = running.send(CHAT, None, headers, "OPTIONS")
        assert (granted.status, granted.headers["Access-Control-Allow-Origin"]) == (204, origin)
        assert granted.headers["Access-Control-Allow-Headers"] == "authorization"
    assert running.send("/health", None, {"Origin": "http://ui.example"}).status == 403


def test_keys(serve, wyrm, tool_model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthird\r\n")
    running = serve("--api-key", "first,second", "--api-key-file", tmp_path / "keys")
    for key, status in [
        ("first", 200),
        ("second", 200),
        ("third", 200),
        ("firs", 401),
        ("firstx", 401),
        ("", 401),
    ]:
        assert running.send("/tokenize", SMALL, {"Authorization": f"Bearer {key}"}).status == status
        assert running.send("/props", None, {"x-api-key": key}).status == status
    assert running.send("/slots").json["error"]["type"] == "authentication_error"
    assert running.send("/health").status == running.send("/").status == 200
    assert "second" not in "".join(running.log)
    assert "empty" in wyrm.fails("serve", tool_model, "--port", 0, "--api-key", "", code=2)


def test_a_large_body_is_refused_whether_announced_sent_or_chunked(server, serve):
    assert server.send(CHAT, b"", {"Content-Length": str((32 << 20) + 1)}).status == 413
    running = serve("--max-body", 1)
    assert running.send(CHAT, b" " * (8 << 20)).status == 413
    assert running.send(CHAT, iter([b" " * 65536] * 20)).status == 413
    # On one connection, each body has been given back before the next one comes.
    connection = running.open("/health")
    assert connection.getresponse().read()
    for _ in range(6):
        connection.request("POST", "/tokenize", b"{}".ljust(1 << 20))
        assert json.load(connection.getresponse()) == {"tokens": []}
    connection.close()


def test_costly_json_is_refused(server):
    assert "nests deeper" in server.send(CHAT, b"[" * 100000).json["error"]["message"]
    assert server.send(CHAT, b"[" + b"0," * 1000001).status == 413
    assert server.send("/tokenize", {"content": '"' + "[" * 1000}).status == 200


def test_text_that_cannot_fit_is_refused_unread(server):
    text = "A" * (5 << 20)
    parts = [{"role": "user", "content": [{"type": "text", "text": text}]}]
    for path, body in (CHAT, {"messages": parts}), ("/completion", {"prompt": text}):
        assert re.search(
            r"at least \d+ tokens\) exceeds the available", server.send(path, body).json["error"]["message"]
        )
    assert "4 MiB" in server.send("/tokenize", {"content": text}).json["error"]["message"]
    assert server.send(CHAT, {"messages": HELLO, "max_tokens": 1, "unknown": text}).status == 200


def test_keyless_callers_leave_the_owner_a_turn_to_attach(serve, tmp_path):
    tool, started = tmp_path / "pdftotext", tmp_path / "started"
    tool.write_text(f"#!/bin/sh\necho >> '{started}'\nexec sleep 1000\n")
    tool.chmod(0o755)
    running = serve("--api-key", "owner", "--no-api-key", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    reading = [running.open("/attachments", b"%PDF-") for _ in range(3)]
    eventually(lambda: started.exists() and started.read_text() == "\n" * 3)
    assert running.send("/attachments", b"Text").status == 503
    assert running("/attachments", b"Text", headers={"Authorization": "Bearer owner"})["text"] == "Text"
    for connection in reading:
        connection.close()


def test_slot_names_stay_in_their_folder(serve, tmp_path):
    running = serve("--slot-save-path", tmp_path / "slots")
    running(CHAT, {"messages": HELLO, "max_tokens": 1, "id_slot": 0})
    (tmp_path / "slots" / "link").symlink_to(tmp_path / "outside")
    for name in "../outside", str(tmp_path / "outside"), "..", "", "a\0b", "link", 7:
        for action in "save", "restore":
            assert running.send(f"/slots/0?action={action}", {"filename": name}).status == 400
    assert not (tmp_path / "outside").exists()
    assert [path.name for path in (tmp_path / "slots").iterdir()] == ["link"]


def test_one_log_line_for_each_request(serve):
    running = serve()
    running(CHAT, {"messages": HELLO, "max_tokens": 3, "ignore_eos": True})
    running.send("/a%0Ab")
    eventually(lambda: len(running.log) >= 5)
    running.stop()
    served, refused = sorted(re.fullmatch(r"[-\d]{10} [:\d]{8} (.*)", line)[1] for line in running.log[3:])
    assert served.startswith(f"POST {CHAT} 200 ") and "reply 3" in served and "Hello" not in served
    assert refused.startswith("unknown route 404 ")
