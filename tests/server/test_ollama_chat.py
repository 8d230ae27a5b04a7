"""Ollama's /api/chat and /api/generate."""

import json

import ollama
import pytest
from server.serving import CHAT, HELLO, WEATHER, eventually, saying

TOOLS = [{"type": "function", "function": WEATHER}]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {\n"city": %s}}\n</tool_call>'
EVERYTHING = saying("Hmm.\n</think>\n\nLooking 😀" + CALL % '"Köln"' + CALL % 2**70)


def lines(server, path, body):
    reply = server.send(path, body)
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    return [json.loads(line) for line in reply.body.splitlines()]


def test_a_reply_streams_unless_told_not_to(server):
    body = {"messages": HELLO, "tools": TOOLS, "think": True, "options": EVERYTHING}
    whole = server("/api/chat", {**body, "stream": False})
    *parts, last = lines(server, "/api/chat", body)
    assert not any(part["done"] for part in parts) and last["done"] and last["done_reason"] == "stop"
    assert last["prompt_eval_cached_count"] + 1 == last["prompt_eval_count"] == whole["prompt_eval_count"]
    assert last["total_duration"] > last["eval_duration"] > 0
    for messages in [whole["message"]], [part["message"] for part in parts]:
        assert "".join(message.get("thinking", "") for message in messages) == "Hmm."
        assert "".join(message["content"] for message in messages) == "Looking 😀"
        assert [call["function"] for call in messages[-1]["tool_calls"]] == [
            {"index": index, "name": "get_weather", "arguments": {"city": city}}
            for index, city in enumerate(["Köln", 2**70])
        ]
    cut = {**EVERYTHING, "num_predict": whole["eval_count"] - 25}
    reply = server("/api/chat", {**body, "options": cut, "stream": False})
    assert (reply["done_reason"], len(reply["message"]["tool_calls"])) == ("length", 1)


def test_a_history_makes_the_prompt_that_chat_makes(server):
    calls = [{"function": {"index": 0, "name": "get_weather", "arguments": {"city": "Oslo"}}}]
    result = {"role": "tool", "content": "Rain", "tool_name": "get_weather"}
    history = [*HELLO, {"role": "assistant", "reasoning_content": "Hmm.", "tool_calls": calls}, result]
    count = server(CHAT, {"messages": history, "tools": TOOLS, "max_tokens": 1})["usage"]["prompt_tokens"]
    history[1]["thinking"] = history[1].pop("reasoning_content")
    last = lines(server, "/api/chat", {"messages": history, "tools": TOOLS, "options": {"num_predict": 1}})[
        -1
    ]
    assert (last["prompt_eval_count"], last["prompt_eval_cached_count"]) == (count, count - 1)


def test_generate(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ollama.Client(server.url) as client:
        greedy = {"temperature": 0, "num_predict": 6, "num_ctx": 2048, "num_gpu": 1}
        messages = [{"role": "system", "content": "Be brief."}, *HELLO]
        chat = server(CHAT, {"messages": messages, "temperature": 0, "max_tokens": 6})
        text = chat["choices"][0]["message"]["content"]
        parts = client.generate("any", "Hello", system="Be brief.", options=greedy, stream=True)
        assert "".join(part.response for part in parts) == text
        prompt = server("/apply-template", {"messages": messages})["prompt"]
        raw = client.generate("any", prompt, raw=True, options=greedy, logprobs=True, top_logprobs=2)
        assert (raw.response, [len(entry.top_logprobs) for entry in raw.logprobs]) == (text, [2] * 6)
        assert client.generate("any", "A", suffix="B", options=greedy).prompt_eval_count == 5
        assert (
            client.generate("any", "A", options={**saying("ABC"), "stop": ["C"], "num_predict": 0}).response
            == "AB"
        )
        for raw in False, True:
            assert client.generate("any", "A", format={"const": "yes"}, raw=raw).response == '"yes"'
        assert client.generate("any", "A", format="json", options=greedy).response[0] == "{"
        with pytest.raises(ollama.ResponseError, match="exceeds the available context size"):
            client.generate("any", "A" * 20000)


def test_the_android_app_finds_a_server(server):
    assert server.send("/", headers={"User-Agent": "Dart/3.5 (dart:io)"}).body == b"Ollama is running"


def test_an_empty_request_loads_or_unloads(serve):
    running = serve()
    assert running("/api/generate", {"keep_alive": "0s"})["done_reason"] == "unload"
    eventually(lambda: not running("/api/ps")["models"])
    assert running("/api/chat", {"messages": [], "keep_alive": "1h30m"})["done_reason"] == "load"
    assert len(running("/api/ps")["models"]) == 1
    assert lines(running, "/api/generate", {"prompt": "A", "keep_alive": 0, "options": saying("B")})[-1][
        "done"
    ]
    eventually(lambda: not running("/api/ps")["models"])


@pytest.mark.parametrize(
    "fields",
    [
        {"keep_alive": "5 weeks"},
        {"format": "xml"},
        {"think": 1},
        {"options": 7},
        {"prompt": ["a", "b"]},
        {"images": "AAAA"},
        {"context": [1]},
        {"template": "{{ .Prompt }}"},
        {"system": "Be", "raw": True},
    ],
)
def test_a_bad_field_is_named(server, fields):
    reply = server.send("/api/generate", {"prompt": "A", **fields})
    assert reply.status == 400 and f"'{next(iter(fields))}'" in reply.json["error"]
