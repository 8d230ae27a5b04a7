"""A server whose memory runs out at the Nth allocation of a request, and stays out, still says so."""

import itertools
import os
import re

import pytest
from faults.injection import fired, plan_for
from server.serving import HELLO

REPLY = {"max_tokens": 2, "temperature": 0, "ignore_eos": True}


def outcome(server, path: str, body: dict) -> str:
    """C for a connection that is closed, E for an error that names the cause, and A for an answer."""
    try:
        reply = server.send(path, body)
    except ConnectionError:
        return "C"
    last = reply.events[-1] if reply.events else reply.json
    if "error" not in last:
        assert reply.status == 200
        return "A"
    assert "memory" in last["error"]["message"] and reply.status in ((200,) if reply.events else (503,))
    return "E"


@pytest.mark.parametrize(
    ("path", "body", "stride"),
    [
        ("/tokenize", {"content": "A"}, 5),
        ("/v1/completions", {"prompt": "A", "stream": True, **REPLY}, 29),
        ("/v1/messages", {"messages": HELLO, "stream": True, **REPLY}, 53),
    ],
    ids=["whole", "stream", "named-events"],
)
def test_only_libmicrohttpd_closes_without_a_word(wyrm, serve, path, body, stride):
    outcomes = ""
    for n in itertools.count(1, int(os.environ.get("FAULT_STRIDE", stride))):
        server = serve("--no-cache", "--draft", 0, "-c", 128, env=plan_for(wyrm, f"memory {n}+ serving"))
        outcomes += outcome(server, path, body)
        assert server.stop() == 0
        if not fired(wyrm):
            break
    assert re.fullmatch("C+E{5}[EA]*A", outcomes)
