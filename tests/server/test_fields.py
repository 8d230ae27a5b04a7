"""A field is obeyed or refused by name, a history is never refused, and nothing cut passes for whole."""

import base64
import json
import re
from pathlib import Path

import pytest
from server.serving import CHAT, HELLO, WEATHER, saying

MESSAGES = "/v1/messages"
BODIES = {
    CHAT: {"messages": HELLO},
    MESSAGES: {"messages": HELLO},
    "/v1/responses": {"input": "A"},
    "/v1/completions": {"prompt": "A"},
    "/completion": {"prompt": "A"},
    "/infill": {"input_prefix": "A", "input_suffix": "B"},
}
TOOLS = [{"type": "function", "function": WEATHER}]
YES = {"type": "json_schema", "json_schema": {"schema": {"const": "yes"}}}
CALL = '<tool_call>\n{"name": "f", "arguments": %s}\n</tool_call>'
BIG = 2**64 - 1


def refusal(server, path, **fields):
    reply = server.send(path, {**BODIES.get(path, {}), "max_tokens": 1, **fields})
    assert reply.status == 400, (path, fields)
    return reply.json["error"]["message"]


def completion(server, **fields):
    return server("/completion", {"prompt": "A", "n_predict": 40, **fields})


@pytest.mark.parametrize("path", BODIES)
def test_what_cannot_be_obeyed_is_refused_by_name(server, path):
    absent = {
        "image_data": [{"data": "AAAA"}],
        "lora": [{"id": 0, "scale": 1}],
        "functions": [WEATHER],
        "mcp_servers": [{"name": "a"}],
        "modalities": ["text", "audio"],
        "grammar_lazy": True,
        "guided_regex": "a+",
        "stop_token_ids": [1],
        "min_tokens": 5,
        "best_of": 2,
        "tfs_z": 0.9,
        "samplers": ["temperature", "top_k"],
    }
    mistyped = {
        "seed": 1.5,
        "model": 7,
        "stream_options": True,
        "return_tokens": "yes",
        "top_logprobs": "3",
        "stop_sequences": ["a\0b"],
        "grammar": 'root ::= "a"\0',
        "logit_bias": [[1, 2, 3]],
        "response_format": "json",
        "n_indent": "4",
        "xtc_probability": "0",
        "mirostat": 3,
    }
    for name, value in {**absent, **mistyped}.items():
        assert f"'{name}'" in refusal(server, path, **{name: value})
    assert "'response_format'" in refusal(server, path, response_format=YES, **saying("no"))
    idle = {"lora": [], "n": 1, "mirostat": 0, "typical_p": 1, "top_n_sigma": -1, "grammar_lazy": False}
    hints = {"modalities": ["text"], "user": "ann", "store": False, "metadata": {"a": BIG}, "n_keep": 4}
    server(path, {**BODIES[path], **idle, **hints, "samplers": "edskypmxt", "max_tokens": 1})


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {"system": "Be brief."}, "system"),
        (CHAT, {"prompt": "A"}, "prompt"),
        (CHAT, {"reasoning_effort": 3}, "reasoning_effort"),
        (CHAT, {"reasoning_format": "hidden"}, "reasoning_format"),
        (CHAT, {"logprobs": False, "top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"messages": [{"role": "user", "text": "Hello"}]}, "content"),
        (CHAT, {"messages": [{"role": "user", "content": [7]}]}, "content"),
        (CHAT, {"messages": [{**HELLO[0], "images": ["AAAA"]}]}, "images"),
        (CHAT, {"tools": TOOLS, "tool_choice": "required", **saying("A")}, "tool_choice"),
        (MESSAGES, {"thinking": True}, "thinking"),
        (MESSAGES, {"thinking": {"type": "off"}}, "thinking"),
        (MESSAGES, {"output_config": {"format": {"type": "json"}}}, "output_config.format.schema"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "s"}]}, "web_search_20250305"),
        (MESSAGES, {"tools": [WEATHER]}, "parameters"),
        (MESSAGES, {"logprobs": True}, "logprobs"),
        ("/completion", {"tools": TOOLS}, "tools"),
        ("/completion", {"echo": True}, "echo"),
        ("/completion", {"json_schema": {"const": BIG}}, "const"),
        ("/completion", {"json_schema": {"enum": [{"id": -BIG}]}}, "enum"),
        ("/v1/completions", {"suffix": 7}, "suffix"),
        ("/tokenize", {"prompt": "A"}, "content"),
        ("/detokenize", {"tokens": "A"}, "tokens"),
    ],
)
def test_a_field_that_is_wrong_for_its_route(server, path, fields, name):
    assert f"'{name}'" in refusal(server, path, **fields)


def test_constraints_are_obeyed(server):
    assert completion(server, response_format=YES)["content"] == '"yes"'
    assert completion(server, response_format={"type": "json_object"}, n_predict=1)["content"][0] == "{"
    assert completion(server, n_predict=3, logit_bias=[["7", 100]])["content"] == "777"
    assert completion(server, max_tokens=2, **saying("ABC"))["content"] == "AB"
    assert completion(server, stop_sequences=["B"], stop="C", **saying("ABC"))["content"] == "A"
    assert len(completion(server, top_logprobs=2, **saying("A"))["completion_probabilities"]) == 1
    used = completion(server, samplers=["top_k", "infill"], n_predict=1)["generation_settings"]
    assert [used[name] for name in ("top_k", "top_p", "min_p", "temperature")] == [40, 1, 0, 1]
    chosen = completion(server, response_fields=["content", "timings/predicted_n", "a/b"], **saying("A"))
    assert chosen == {"content": "A", "timings/predicted_n": 2}
    for fields in {"output_format": YES["json_schema"]}, {"json_schema": {"const": "yes"}}:
        thinking = {"thinking": {"type": "enabled", "budget_tokens": 2}, "logit_bias": [["A", 100]]}
        assert server(MESSAGES, {"messages": HELLO, **thinking, **fields})["content"][-1]["text"] == '"yes"'


def test_samplers_are_set_by_flags_and_fields(serve):
    running = serve("--temp", 0, "--dry-multiplier", 100, "--dry-sequence-breaker", "7", "--mirostat-ent", 3)
    loop = {"prompt": "5555", "n_predict": 1, "logit_bias": [["5", 50]]}
    assert running("/completion", loop)["content"] != "5"
    for field in {"dry_sequence_breakers": ["5"]}, {"dry_allowed_length": 4}, {"samplers": "kt"}:
        assert running("/completion", {**loop, **field})["content"] == "5", field
    given = {"top_n_sigma": 2, "typical_p": 0.5, "xtc_probability": 0.25, "dynatemp_range": 1, "mirostat": 2}
    used = running("/completion", {**loop, **given})["generation_settings"]
    assert used.items() >= {**given, "mirostat_tau": 3, "dry_sequence_breakers": ["7"]}.items()


def test_an_editors_limits(server):
    done = completion(server, n_indent=2, **saying("a\n  b\n c\n  d"))
    assert (done["content"], done["stop_type"]) == ("a\n  b\n ", "limit")
    line = "A" * 2000 + "\n"  # so many steps take over a millisecond anywhere
    assert completion(server, t_max_predict_ms=1, n_predict=-1, **saying(line + "B"))["content"] == line


def test_allowed_tools(server):
    other = {"type": "function", "function": {"name": "other"}}
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [other]}}
    body = {"messages": HELLO, "tools": [*TOOLS, other], "tool_choice": choice, "parallel_tool_calls": False}
    (call,) = server(CHAT, body)["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "other"
    assert "'other'" in refusal(server, CHAT, tools=TOOLS, tool_choice=choice)


def encoded(data):
    return base64.b64encode(data).decode()


PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": "R0lGODlh"}}
NOTES = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Buy milk"}}


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (PICTURE, "[image omitted: this model reads only text]"),
        ({"type": "image_url", "image_url": {"url": "data:,"}}, "[image_url omitted"),
        ({"type": "tool_reference", "tool_name": "open"}, "open\n[tool_reference omitted"),
        ({"type": "not_yet_invented"}, "[not_yet_invented omitted"),
        (NOTES, "Notes\nBuy milk"),
        ({"type": "document", "source": {"type": "content", "content": [NOTES, PICTURE]}}, "milk\n[image"),
        (
            {"type": "document", "source": {"type": "base64", "data": encoded(b"%PDF-1.4")}},
            "[document omitted",
        ),
        (
            {"type": "document", "source": {"type": "base64", "data": encoded("é".encode("utf-8-sig"))}},
            "\né<",
        ),
        ({"type": "file", "file": {"file_data": "data:text/plain;base64," + encoded(b"Tea")}}, "\nTea<"),
        (
            {"type": "file", "file": {"filename": "a.png", "file_data": encoded(b"\x89PNG")}},
            "a.png\n[file omi",
        ),
        (
            {"type": "search_result", "source": "wiki", "title": "Cats", "content": [NOTES]},
            "Cats\nwiki\nNotes",
        ),
        ({"type": "text", "text": "x-anthropic-billing-header: what?"}, "x-anthropic-billing-header: what?"),
    ],
)
def test_any_block_of_a_history_is_read(server, block, text):
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [block]}
    for content in [block], [result]:
        body = {"messages": [*HELLO, use, {"role": "user", "content": content}], "max_tokens": 1}
        prompt = server("/apply-template", body)["prompt"]
        assert text in prompt
        count = len(server("/tokenize", {"content": prompt, "add_special": True})["tokens"])
        assert server(CHAT, body)["usage"]["prompt_tokens"] == count
        assert server("/v1/messages/count_tokens", body) == {"input_tokens": count}


def test_the_rest_of_a_history_reaches_the_model(server):
    failure = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": "No such file"}
    messages = [
        {"role": "user", "content": "Look", "images": ["AAAA"]},
        {"role": "assistant", "content": None, "refusal": "I will not"},
        *HELLO,
        {"role": "assistant", "function_call": {"name": "legacy", "arguments": "{}"}},
        {"role": "function", "name": "legacy", "content": "Done"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"id": BIG}}],
        },
        {"role": "user", "content": [failure]},
    ]
    prompt = server("/apply-template", {"messages": messages})["prompt"]
    for text in "Look\n[images omitted", "I will not", '"legacy"', str(BIG), "The tool failed.\nNo such file":
        assert text in prompt

    def count(system):
        return server("/v1/messages/count_tokens", {"messages": HELLO, "system": system})

    assert count("x-anthropic-billing-header: 1\nIn French.") == count("In French.") != count("")


def test_messages_thinks_only_when_asked(serve):
    running = serve("--reasoning", "on", "-n", 9, "--ignore-eos")
    body = {"messages": HELLO, "logit_bias": [["A", 1000]]}
    for off in {}, {"thinking": {"type": "disabled"}}:
        assert running(MESSAGES, body | off)["content"] == [{"type": "text", "text": "A" * 9}]
    assert running(MESSAGES, body | {"thinking": {"type": "adaptive"}})["content"][0]["thinking"] == "A" * 9


def endings(server, path, body):
    whole, events = server(path, body), server.send(path, {**body, "stream": True}).events
    if path == MESSAGES:
        return {whole["stop_reason"], events[-2]["delta"]["stop_reason"]}
    if path == "/completion":
        return {whole["stop_type"], events[-1]["stop_type"]}
    return {whole["choices"][0]["finish_reason"], events[-1]["choices"][0]["finish_reason"]}


def test_what_is_cut_is_never_reported_as_whole(server):
    cut = {CHAT: "length", MESSAGES: "max_tokens", "/v1/completions": "length", "/completion": "limit"}
    for path, word in cut.items():
        for how in {"stop": ["e"]}, {"max_tokens": 2}:
            assert endings(server, path, {**BODIES[path], "response_format": YES, **how}) == {word}
    text = CALL % '{"a": 1}' + "\n" + CALL % '{"b": "first. second"}'
    for how in saying(text[:-22]), {**saying(text), "max_tokens": len(text) - 40}:
        body = {"messages": HELLO, **how}
        assert endings(server, CHAT, {**body, "tools": [{"function": {"name": "f"}}]}) == {"length"}
        body["tools"] = [{"name": "f"}]
        assert endings(server, MESSAGES, body) == {"max_tokens"}
        assert [block["input"] for block in server(MESSAGES, body)["content"]] == [{"a": 1}]


@pytest.mark.parametrize("path", BODIES)
def test_a_value_that_breaks_its_schema_is_an_error(server, path):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    body = {**BODIES[path], "json_schema": schema}
    assert "uniqueItems" in server.send(path, body).json["error"]["message"]
    last = server.send(path, {**body, "stream": True}).events[-1]
    assert "uniqueItems" in last.get("response", last)["error"]["message"]


def test_a_calls_numbers_keep_their_digits(server):
    arguments = {"id": BIG, "latitude": 59.913868123456, "\x01": 0}
    body = {"messages": HELLO, "tools": [{"name": "f"}], **saying(CALL % json.dumps(arguments))}
    done = server(MESSAGES, body)
    assert (done["stop_reason"], done["content"][0]["input"]) == ("tool_use", arguments)


def test_completions_without_v1_suits_both_kinds_of_client(server):
    body = {"prompt": "A", **saying("XY")}
    done = server("/completions", body)
    assert (done["content"], done["stop_type"], done["choices"][0]["text"]) == ("XY", "eos", "XY")
    stream = server.send("/completions", {**body, "stream": True})
    assert [(event["content"], event["stop"]) for event in stream.events] == [("X", 0), ("Y", 0), ("", 1)]
    assert b"[DONE]" not in stream.body and "content" not in server("/v1/completions", body)


def test_keep_alive_frames(gated):
    running = gated()
    for path, frame in ("/completion", b":\n:\n"), (MESSAGES, b'\n\nevent: ping\ndata: {"type":"ping"}\n\n'):
        connection, seen = running.open(path, {**BODIES[path], "stream": True}), b""
        with connection.getresponse() as stream:
            for _ in range(2 if path == "/completion" else 6):
                seen += stream.readline()
        connection.close()
        assert seen.endswith(frame)


def peak_mib(running):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())[1]) / 1024
    )


@pytest.mark.parametrize("path", ["/completion", "/v1/completions"])
def test_log_probabilities_take_little_memory(serve, path):
    running = serve("--no-cache", env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    body = {"prompt": "A", "ignore_eos": True, "n_probs": 256}
    running(path, {**body, "n_predict": 2})
    before = peak_mib(running)
    reply = running.send(path, {**body, "n_predict": 200})
    assert reply.json and reply.body.count(b'"logprob"') == 200 * 257
    assert peak_mib(running) - before < 8


@pytest.mark.parametrize(("count", "words"), [(200_000, 1), (8000, 30), (2, 100_000)])
def test_a_history_that_cannot_fit_takes_little_memory(serve, count, words):
    running = serve("--no-cache", env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    running(CHAT, {"messages": HELLO, "max_tokens": 1})
    before = peak_mib(running)
    messages = [{"role": ["user", "assistant"][i % 2], "content": "a b " * words} for i in range(count)]
    body = json.dumps({"messages": messages + HELLO}).encode()
    assert running.send(CHAT, body).json["error"]["type"] == "exceed_context_size_error"
    assert peak_mib(running) - before < 4 + 8 * len(body) / 2**20
