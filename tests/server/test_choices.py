"""Several choices in one request: `n`, and lists of prompts."""

import pytest
from models.tiny_models import PROMPT
from server.serving import CHAT, ENDLESS, HELLO, eventually, saying

WARM = {"temperature": 3, "max_tokens": 8, "ignore_eos": True, "logprobs": 1}


def texts(reply):
    return [choice["logprobs"]["tokens"] for choice in reply["choices"]]


@pytest.mark.parametrize("architecture", ["qwen2", "qwen35"])
def test_each_choice_is_that_of_its_own_request_and_each_prompt_is_read_once(serve, tiny, architecture):
    running, prompts = serve("--parallel", 2, model=tiny(architecture)), [PROMPT[:60], PROMPT[100:190]]
    reply = running("/v1/completions", {"prompt": prompts, "n": 3, "seed": 5, **WARM})
    assert running.metric("prompt_tokens_total") == 60 + 90 + 4  # a repeat reads the last token again
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (150, 48)
    alone = [
        texts(running("/v1/completions", {"prompt": prompt, "seed": seed, "cache_prompt": False, **WARM}))[0]
        for prompt in prompts
        for seed in (5, 6, 7)
    ]
    assert texts(reply) == alone and len(set(map(tuple, alone))) == 6


def test_a_stream_of_choices_ends_once(server):
    body = {"messages": HELLO, "n": 6, "stream": True, "stream_options": {"include_usage": True}}
    reply = server.send(CHAT, {**body, **saying("ABC")})
    assert reply.body.count(b"[DONE]") == 1 and reply.body.endswith(b"[DONE]\n\n")
    *events, totals = reply.events
    assert len({event["id"] for event in reply.events}) == 1 and totals["usage"]["completion_tokens"] == 24
    for index in range(6):
        first, *middle, last = (e["choices"][0] for e in events if e["choices"][0]["index"] == index)
        assert (first["delta"]["role"], last["finish_reason"]) == ("assistant", "stop")
        assert "".join(choice["delta"]["content"] for choice in middle) == "ABC"


def test_the_other_forms(server):
    echoed = server("/v1/completions", {"prompt": ["A", "B"], "n": 2, "echo": True, **saying("C")})
    assert [choice["text"] for choice in echoed["choices"]] == ["AC", "AC", "BC", "BC"]
    results = server("/completion", {"prompt": [[32, 33], "C"], **saying("D")})
    assert [(r["index"], r["prompt"], r["content"]) for r in results] == [(0, "AB", "D"), (1, "C", "D")]
    assert len(server("/infill", {"input_prefix": "A", "input_suffix": "B", "n_cmpl": 2, **saying("C")})) == 2


def test_choices_never_fill_the_queue_and_all_stop_with_their_client(serve):
    running = serve("--parallel", 2, "--max-queue", 0)
    assert len(running(CHAT, {"messages": HELLO, "n": 9, "max_tokens": 2})["choices"]) == 9
    connection = running.open(CHAT, {**ENDLESS, "n": 9})
    eventually(lambda: running.metric("requests_processing") == 2)
    connection.close()
    eventually(lambda: running.metric("requests_processing") == 0)
    assert running.metric("requests_total") == 9 + 2
