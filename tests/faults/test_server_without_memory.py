"""A server whose memory runs out at the Nth allocation of a request, and stays out, still says so."""

import contextlib
import itertools
import os
import re

import pytest
from faults.injection import fired, plan_for
from hub.conftest import hub  # noqa: F401
from server.serving import HELLO, install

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


@pytest.mark.parametrize(
    ("path", "body", "stride"),
    [
        ("/api/tags", None, 211),
        ("/completion", {"model": "qwen3", "prompt": "A", **REPLY}, 211),
        ("/api/pull", {"model": "some/Tiny-GGUF", "stream": False}, 499),
    ],
    ids=["listing", "loading", "pulling"],
)
def test_one_failed_allocation_costs_no_model(wyrm, tiny, hub, serve, path, body, stride):  # noqa: F811
    install(wyrm.home, "qwen3", tiny("qwen3"))
    hub.add_repo("some/Tiny-GGUF", {"tiny-Q8_0.gguf": tiny("llama").read_bytes()})
    flags = "--no-cache", "--draft", 0, "-c", 128
    for n in itertools.count(30, int(os.environ.get("FAULT_STRIDE", stride))):
        server = serve(*flags, model=None, env=plan_for(wyrm, f"memory {n} serving"))
        with contextlib.suppress(ConnectionError):
            server.send(path, body)
        if not fired(wyrm):
            assert server.stop() == 0 and n > 30
            break
        server(path, body)
        assert "qwen3" in [model["name"] for model in server("/api/tags")["models"]]
        assert server.stop() == 0
