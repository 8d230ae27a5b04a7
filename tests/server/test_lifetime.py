"""Starting, waiting, leaving and stopping."""

import contextlib
import json
import os
import select
import signal
import socket

import pytest
from server.serving import CHAT, ENDLESS, HELLO, eventually


def occupy(running, **fields):
    connection = running.open(CHAT, {**ENDLESS, **fields})
    eventually(lambda: running.metric("requests_processing") == 1)
    return connection


def test_a_queued_stream_hears_from_us_and_a_full_queue_refuses(gated):
    running = gated("--parallel", 1, "--max-queue", 1)
    first = occupy(running)
    stream = running.open(CHAT, {"messages": HELLO, "stream": True, "max_tokens": 2}).getresponse()
    assert [stream.readline() for _ in range(3)][2] == b":\n"
    refused = running.send(CHAT, {"messages": HELLO})
    assert (refused.status, refused.json["error"]["type"]) == (503, "unavailable_error")
    assert running.metric("requests_processing") == running.metric("requests_deferred") == 1
    first.close()
    eventually(lambda: running.metric("requests_deferred") == 0)
    running.release()
    assert stream.read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_stops_the_work_and_keeps_the_prefix(gated, stream):
    running = gated("-ub", 16)
    running.allow(4)
    leaving = running.open("/completion", {"prompt": "A" * 1000, "stream": stream})
    eventually(lambda: running.metric("prompt_tokens_total") == 64)
    leaving.close()
    eventually(lambda: any(" 499 " in line for line in running.log))
    assert running.metric("requests_processing") == 0
    running.release()
    assert running("/completion", {"prompt": "A" * 64 + "B", "n_predict": 1})["timings"]["cache_n"] == 64
    assert running.metric("prompt_tokens_total") == 65


def test_a_silent_client_is_dropped_but_not_one_that_waits(gated, clock):
    running = gated("--timeout", 100, env=clock.given_to())
    waiting = occupy(running, max_tokens=2)
    with socket.create_connection(("127.0.0.1", running.port)) as silent:
        silent.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        eventually(lambda: clock.advance(101) or select.select([silent], [], [], 0)[0])
        with contextlib.suppress(ConnectionResetError):  # if the time passed before its bytes were read
            assert silent.recv(1) == b""
    running.release()
    assert json.load(waiting.getresponse())["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_requests_cleanly(gated, clock, number):
    running = gated(env=clock.given_to())
    whole = occupy(running)
    stream = running.open(CHAT, {**ENDLESS, "stream": True}).getresponse()
    running.process.send_signal(number)
    assert whole.getresponse().status == 503
    assert json.loads(stream.read().rsplit(b"data: ", 1)[1])["error"]["code"] == 503
    assert running.process.wait() == 0


def test_a_port_in_use_gives_one_line(wyrm, tool_model, server):
    assert "choose another --port" in wyrm.fails("serve", tool_model, "--port", server.port)


def test_llama_servers_flags(serve, tmp_path):
    flags = (
        "--host 127.0.0.1 --threads 2 --threads-batch 2 --cpu-strict 1 --poll 20 --numa distribute -ngl 99 "
        "-dev none --ctx-size 512 -b 512 -ub 256 -ctk q8_0 -ctv q8_0 -fa off --parallel 1 --cont-batching "
        "--kv-unified --cache-ram 1024 --cache-idle-slots --cache-reuse 256 --keep -1 --timeout 180 "
        "--temp 0.7 --top-p 0.9 --repeat-penalty 1.1 --repeat-last-n 64 --seed 1234 -n 3 --ignore-eos "
        "--no-warmup --mlock -lm mmap --no-repack --n-cpu-moe 2 --log-verbosity 4"
        " --jinja --metrics --alias coder"
    )
    mask = hex(sum(1 << core for core in os.sched_getaffinity(0) if core < 64))
    running = serve(*flags.split(), "-C", mask, "--slot-save-path", tmp_path)
    props = running("/props")
    defaults = props["default_generation_settings"]
    assert (props["total_slots"], props["model_alias"], defaults["n_ctx"]) == (1, "coder", 512)
    assert defaults["params"].items() >= {"temperature": 0.7, "top_p": 0.9, "seed": 1234}.items()
    assert running(CHAT, {"messages": HELLO})["usage"]["completion_tokens"] == 3


def termux_tools(folder, before_lock=""):
    for action, first in ("lock", before_lock), ("unlock", ""):
        tool = folder / f"termux-wake-{action}"
        tool.write_text(f"#!/bin/sh\n{first}\necho {action} >> '{folder}/calls'\n")
        tool.chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_the_wake_lock_is_held_while_it_runs(serve, tmp_path, clock):
    running = serve(env=clock.given_to(termux_tools(tmp_path)))
    assert (tmp_path / "calls").read_text() == "lock\n"
    assert running.stop() == 0
    assert (tmp_path / "calls").read_text() == "lock\nunlock\n"


def test_it_answers_503_until_the_model_is_loaded(serve, tmp_path, clock):
    """The wake lock is taken between listening and loading, so its stand-in is the one who asks."""
    with socket.socket() as reserved:  # nobody else is given the port, but the server may listen on it
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        ask = f"curl -s --noproxy '*' -o '{tmp_path}/answer' http://127.0.0.1:{port}/health"
        running = serve("--port", port, env=clock.given_to(termux_tools(tmp_path, ask)))
    assert json.loads((tmp_path / "answer").read_text())["error"]["code"] == 503
    assert running("/health") == {"status": "ok"}
