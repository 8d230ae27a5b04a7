"""The shapes of requests and responses. A grammar decides what the model says."""

import json
import math

import pytest
from server.serving import CHAT, HELLO, WEATHER, saying

TOOLS = [{"type": "function", "function": WEATHER}]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"}}\n</tool_call>'
EVERYTHING = saying(f"Hmm.\n</think>\n\nLooking 😀\n{CALL % 'Oslo'}\n{CALL % 'Köln'}")


def test_a_whole_reply(server):
    reply = server(
        CHAT, {"messages": HELLO, "tools": TOOLS, "unknown": [1], "seed": None, **THINKING, **EVERYTHING}
    )
    (choice,) = reply["choices"]
    message = choice["message"]
    assert (reply["object"], reply["model"], choice["finish_reason"]) == (
        "chat.completion",
        "tools.gguf",
        "tool_calls",
    )
    assert (message["reasoning_content"], message["content"].strip()) == ("Hmm.", "Looking 😀")
    assert [json.loads(call["function"]["arguments"])["city"] for call in message["tool_calls"]] == [
        "Oslo",
        "Köln",
    ]
    assert len({call["id"] for call in message["tool_calls"]}) == 2
    usage, timings = reply["usage"], reply["timings"]
    assert usage["prompt_tokens"] == timings["cache_n"] + timings["prompt_n"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + timings["predicted_n"]


def test_a_stream(server):
    extras = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
    reply = server.send(CHAT, {"messages": HELLO, "tools": TOOLS, **THINKING, **EVERYTHING, **extras})
    assert reply.headers["Content-Type"] == "text/event-stream"
    assert reply.body.endswith(b"\n\ndata: [DONE]\n\n")
    first, *middle, last, totals = reply.events
    assert {(event["id"], event["object"]) for event in reply.events} == {
        (first["id"], "chat.completion.chunk")
    }
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": None}
    assert (last["choices"][0]["delta"], last["choices"][0]["finish_reason"]) == ({}, "tool_calls")
    assert (
        totals["choices"] == [] and middle[0]["prompt_progress"]["total"] == totals["usage"]["prompt_tokens"]
    )
    deltas = [event["choices"][0]["delta"] for event in middle]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "Hmm."
    assert "".join(delta.get("content", "") for delta in deltas).strip() == "Looking 😀"
    opening, *rest = (call for delta in deltas for call in delta.get("tool_calls", []) if call["index"] == 1)
    assert (len(opening["id"]), opening["function"]) == (32, {"name": "get_weather", "arguments": ""})
    assert json.loads("".join(call["function"]["arguments"] for call in rest)) == {"city": "Köln"}
    assert all(call.keys() == {"index", "function"} for call in rest)


def test_a_repeated_prompt_is_cached(server):
    body = {"messages": [{"role": "user", "content": "Say it again"}], "max_tokens": 5, "temperature": 0}
    first, again, cold = server(CHAT, body), server(CHAT, body), server(CHAT, {**body, "cache_prompt": False})
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == first["usage"]["prompt_tokens"] - 1
    assert cold["timings"]["cache_n"] == 0
    assert first["choices"] == again["choices"] == cold["choices"]


def test_what_ends_a_reply(server):
    def ending(**fields):
        (choice,) = server(CHAT, {"messages": HELLO, **saying("ABCDEF"), **fields})["choices"]
        return choice["message"]["content"], choice["finish_reason"]

    assert ending(max_tokens=10**12) == ("ABCDEF", "stop")
    assert ending(max_completion_tokens=2) == ("AB", "length")
    assert ending(stop="DE") == ending(stop=["X", "", "DEF"]) == ("ABC", "stop")


def test_the_reasoning_switch_and_budget(serve):
    running = serve("--reasoning", "on", "--reasoning-budget", 3, "-n", 30, "--ignore-eos")

    def message(**fields):
        only_a = {"logit_bias": {str(ord("A") - 33): 1000}}
        return running(CHAT, {"messages": HELLO, **only_a, **fields})["choices"][0]["message"]

    assert message()["reasoning_content"] == "AAA" and set(message()["content"]) == {"A"}
    assert message(reasoning_budget=5)["reasoning_content"] == "AAAAA"
    assert message(enable_thinking=False) == {"role": "assistant", "content": "A" * 30}
    assert message(chat_template_kwargs={"enable_thinking": False})["content"] == "A" * 30


def test_logprobs_agree_in_every_form(server):
    settings = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
    body = {"messages": HELLO, "logprobs": True, "top_logprobs": 3, **settings}
    entries = server(CHAT, body)["choices"][0]["logprobs"]["content"]
    assert [len(entry["top_logprobs"]) for entry in entries] == [3] * 6
    assert all(sum(math.exp(top["logprob"]) for top in entry["top_logprobs"]) <= 1 for entry in entries)
    streamed = [
        event["choices"][0]["logprobs"] for event in server.send(CHAT, {**body, "stream": True}).events
    ]
    assert [entry for part in streamed if part for entry in part["content"]] == entries
    prompt = server("/apply-template", body)["prompt"]
    legacy = server("/v1/completions", {"prompt": prompt, "logprobs": 3, **settings})["choices"][0][
        "logprobs"
    ]
    assert legacy["token_logprobs"] == [entry["logprob"] for entry in entries]
    assert (
        server("/completion", {"prompt": prompt, "n_probs": 3, **settings})["completion_probabilities"]
        == entries
    )


def test_raw_completions(server):
    done = server(
        "/completion", {"prompt": ["AB", 34], "stop": ["Z"], "return_tokens": True, **saying("XYZ")}
    )
    assert (done["content"], done["prompt"], done["stop_type"], done["stopping_word"]) == (
        "XY",
        "ABC",
        "word",
        "Z",
    )
    assert done["tokens"] == [ord(c) - 33 for c in "XYZ"]
    events = server.send("/completion", {"prompt": "AB", "stream": True, **saying("XY")}).events
    assert [(event["content"], event["stop"]) for event in events] == [("X", False), ("Y", False), ("", True)]
    echoed = {"prompt": "AB", "echo": True, **saying("XY")}
    assert server("/v1/completions", echoed)["choices"][0]["text"] == "ABXY"
    events = server.send("/v1/completions", {**echoed, "stream": True}).events
    assert "".join(event["choices"][0]["text"] for event in events) == "ABXY"


def test_infill(server, serve, tiny):
    body = {"input_prefix": "A", "prompt": "B", "input_suffix": "D", **saying("C")}
    done = server("/infill", body)
    assert (done["prompt"], done["content"]) == ("<|fim_prefix|>AB<|fim_suffix|>D<|fim_middle|>", "C")
    extra = server("/infill", {**body, "input_extra": [{"filename": "a.c", "text": "int a;"}]})["prompt"]
    assert extra.index("a.c") < extra.index("int a;") < extra.index("<|fim_prefix|>")
    assert serve(model=tiny("qwen2")).send("/infill", body).json["error"]["type"] == "not_supported_error"


def test_tokens_there_and_back(server):
    text = "<|im_start|>the é\0"
    tokens = server("/tokenize", {"content": text})["tokens"]
    assert server("/detokenize", {"tokens": tokens}) == {"content": text}
    assert len(server("/tokenize", {"content": text, "parse_special": False})["tokens"]) > len(tokens)
    pieces = server("/tokenize", {"content": "Aé", "with_pieces": True})["tokens"]
    assert [token["piece"] for token in pieces] == ["A", [0xC3], [0xA9]]
    assert server("/detokenize", {"tokens": [pieces[1]["id"]]}) == {"content": "\ufffd"}


def test_half_a_surrogate_pair_is_mended(server):
    prompt = server(
        "/apply-template", {"messages": [{"role": "user", "content": "\ud83d 😀 \\ud83d \ude00"}]}
    )
    assert "\ufffd 😀 \\ud83d \ufffd" in prompt["prompt"]


def test_integers_beyond_64_bits_are_read(server):
    tool = {"name": "f", "parameters": {"properties": {"n": {"type": "integer", "maximum": 2**64 - 1}}}}
    body = {"messages": HELLO, "tools": [{"type": "function", "function": tool}], "seed": 2**64 - 1}
    assert (
        server(CHAT, {**body, "max_tokens": 10**30, **saying("A")})["choices"][0]["message"]["content"] == "A"
    )
    assert '"maximum": 1.8446744073709552e+19' in server("/apply-template", body)["prompt"]


def test_descriptions(server):
    assert server("/health") == server("/v1/health") == {"status": "ok"}
    (model,) = server("/v1/models")["data"]
    assert (model["id"], model["meta"]["n_ctx"], model["meta"]["n_ctx_train"]) == ("tools.gguf", 16384, 32768)
    props = server("/props")
    assert (props["default_generation_settings"]["n_ctx"], props["device"]["id"]) == (16384, "cpu")
    assert props["total_slots"] == len(server("/slots")) == 4
    before = server.metric("tokens_predicted_total")
    server(CHAT, {"messages": HELLO, "max_tokens": 7, "ignore_eos": True})
    assert server.metric("tokens_predicted_total") == before + 7


def test_slot_files(serve, tmp_path):
    flags = ["--slot-save-path", tmp_path / "slots", "--no-cache"]
    body = {"prompt": "A" * 90, "n_predict": 1, "id_slot": 0}
    first, second = serve(*flags), serve(*flags)
    first("/completion", body)
    saved = first("/slots/0?action=save", {"filename": "a.bin"})
    assert (saved["n_saved"], saved["n_written"]) == (90, (tmp_path / "slots" / "a.bin").stat().st_size)
    assert b'"n_restored":90,' in second.send("/slots/0?action=restore", {"filename": "a.bin"}).body
    assert second("/completion", body)["timings"]["cache_n"] == 89
    assert second("/slots/0?action=erase", b"") == {"id_slot": 0, "n_erased": 90}
    (tmp_path / "slots" / "junk").write_bytes(b"junk" * 100)
    assert second.send("/slots/0?action=restore", {"filename": "junk"}).status == 400


def test_anthropic_and_openai_requests_make_one_prompt(server):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'},
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": "", "reasoning_content": "Hmm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        {"role": "user", "content": "And?"},
    ]
    count = server(CHAT, {"messages": messages, "tools": TOOLS, "max_tokens": 1})["usage"]["prompt_tokens"]
    use = {"type": "tool_use", "id": "1", "name": "get_weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "Rain"}]}
    body = {
        "system": [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: 1", "Be brief.")],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hmm."}, use]},
            {"role": "user", "content": [result, {"type": "text", "text": "And?"}]},
        ],
        "tools": [
            {
                "name": "get_weather",
                "description": WEATHER["description"],
                "input_schema": WEATHER["parameters"],
            }
        ],
        "max_tokens": 1,
    }
    usage = server("/v1/messages", body)["usage"]
    assert (usage["cache_read_input_tokens"], usage["input_tokens"]) == (count - 1, 1)
    assert server("/v1/messages/count_tokens", body) == {"input_tokens": count}


def test_anthropic_blocks_stream_in_order(server):
    tools = [{"name": "get_weather", "input_schema": WEATHER["parameters"]}]
    body = {"messages": HELLO, "tools": tools, "thinking": {"type": "enabled"}, **EVERYTHING}
    kinds = ["thinking", "text", "tool_use", "tool_use"]
    assert [block["type"] for block in server("/v1/messages", body)["content"]] == kinds
    events = server.send("/v1/messages", {**body, "stream": True}).events
    assert [event["content_block"]["type"] for event in events if "content_block" in event] == kinds
    assert [event["type"] for event in events if event["type"] != "content_block_delta"] == [
        "message_start",
        *["content_block_start", "content_block_stop"] * 4,
        "message_delta",
        "message_stop",
    ]
    stopped = server("/v1/messages", {"messages": HELLO, "stop_sequences": ["C"], **saying("ABC")})
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "C")


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (CHAT, b"", 400, "not valid JSON"),
        (CHAT, b'{"messages": [', 400, "not valid JSON"),
        (CHAT, b'{"a": "\xff\\', 400, "not valid JSON"),
        (CHAT, b"[]", 400, "object"),
        (CHAT, {}, 400, "messages"),
        (CHAT, {"messages": IMAGE}, 400, "image"),
        (CHAT, {"messages": HELLO, "temperature": "hot"}, 400, "'temperature'"),
        (CHAT, {"messages": HELLO, "max_tokens": 1.5}, 400, "'max_tokens'"),
        (CHAT, {"messages": HELLO, "stream": 1}, 400, "'stream'"),
        (CHAT, {"messages": HELLO, "stop": [1]}, 400, "'stop'"),
        (CHAT, {"messages": HELLO, "n": 129}, 400, "'n'"),
        ("/v1/messages", {"messages": HELLO, "n": 2}, 400, "'n'"),
        (CHAT, {"messages": HELLO, "id_slot": 4}, 400, "'id_slot'"),
        (CHAT, {"messages": HELLO, "logit_bias": {"9999": 1}}, 400, "'logit_bias'"),
        (CHAT, {"messages": HELLO, "stream": True, "grammar": "root ::= absent"}, 400, "absent"),
        (CHAT, None, 405, "POST"),
        ("/completion", {"prompt": ""}, 400, "'prompt'"),
        ("/completion", {"prompt": ["a", ""]}, 400, "'prompt'"),
        ("/completion", {"prompt": ["a"] * 129}, 400, "128 prompts"),
        ("/completion", {"prompt": ["a"] * 65, "n": 2}, 400, "over 128"),
        ("/completion", {"prompt": ["a", "A" * 20000], "stream": True}, 400, "context size"),
        ("/detokenize", {"tokens": [-1]}, 400, "'tokens'"),
        ("/v1/messages", {"messages": HELLO, "tools": [{}]}, 400, "name"),
        ("/slots/0?action=save", {"filename": "a"}, 501, "--slot-save-path"),
        ("/slots/4?action=erase", b"", 400, "no slot"),
        ("/slots/0", b"", 400, "action"),
        ("/absent", None, 404, "/absent"),
    ],
)
def test_a_bad_request(server, path, body, status, cause):
    reply = server.send(path, body)
    assert reply.status == reply.json["error"]["code"] == status
    assert cause in reply.json["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_refused_in_the_words_that_clients_know(server, stream):
    body = {"messages": [{"role": "user", "content": "A" * 20000}], "stream": stream}
    error = server.send(CHAT, body).json["error"]
    assert "exceeds the available context size" in error["message"]
    assert (error["code"], error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 16384)
    assert error["n_prompt_tokens"] > 20000
    assert "prompt is too long" in server.send("/v1/messages", body).json["error"]["message"]
