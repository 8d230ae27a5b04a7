"""What must hold for any input, tried on seeded random ones. That detokenising inverts tokenising is checked
by fuzz/fuzz_tokenizer.c and text/test_tokenize.py."""

import random

import pytest
from cache.prompts import ask, tokens
from models import tiny_models
from server.serving import CHAT, HELLO, WEATHER, saying
from support import BUILD, Wyrm


@pytest.mark.parametrize("name", [name for name in tiny_models.BUILDERS if name != "gemma3-27b"])
def test_any_batch_split_gives_the_same_logits(tiny, tmp_path, name):
    assert "PASSED" in Wyrm(BUILD / "check_splits", tmp_path)(tiny(name)).stderr


@pytest.mark.parametrize(("name", "kv_type"), [("qwen3", "q8_0"), ("gemma4", "f16"), ("qwen35", "f16")])
def test_cached_equals_uncached(serve, tiny, name, kv_type):
    """Each prompt continues a part of an earlier one, from a slot, from memory or from disk."""
    rng = random.Random(name)
    prompts, asked = [tokens(0, 100)], []
    for _ in range(3):
        with serve("-ctk", kv_type, "-np", 2, "-ub", rng.randint(8, 80), model=tiny(name)) as server:
            for _ in range(8):
                earlier = rng.choice(prompts)[:300]
                cut = rng.choice([len(earlier), len(earlier), rng.randint(1, len(earlier)), 64])
                prompts.append(earlier[:cut] + tokens(len(prompts), rng.choice([0, 1, 7, 90])))
                asked.append(ask(server, prompts[-1]))
    fresh = serve("-ctk", kv_type, "--no-cache", model=tiny(name))
    assert [said for _, said in asked] == [ask(fresh, p, cache_prompt=False)[1] for p in prompts[1:]]
    assert sum(cached for cached, _ in asked) > sum(map(len, prompts)) / 4


PIECES = ["a", "b", " ", "\n", "é", "😀", "<", "<think>", "</think>", "<tool_", "```", '{"name": "']
PIECES += ['<tool_call>\n{"name": "get_weather", "arguments": {"city": "Å😀\\n"}}\n</tool_call>'] * 3


def random_request(rng: random.Random) -> dict:
    """The reply is either noise, which is seldom UTF-8, or pieces of markers and calls."""
    text = "".join(rng.choices(PIECES, k=rng.randint(1, 8)))
    request = {
        "seed": rng.randrange(1000),
        "temperature": 3,
        "top_k": 0,
        "max_tokens": rng.choice([9, 40, 300]),
    }
    request |= saying(text) if rng.random() < 0.7 else {"max_tokens": 30}
    return request | {"stop": rng.sample(["ab", "é😀", "\n\n", "<th", "city", "😀!"], rng.randint(0, 2))}


def joined_chat(events: list[dict]) -> tuple:
    choices = [event["choices"][0] for event in events]
    deltas = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", [])]
    texts = ["".join(delta.get(key) or "" for delta in deltas) for key in ["reasoning_content", "content"]]
    written = "".join(call.get("name", "") + call["arguments"] for call in calls)
    return *texts, written, choices[-1]["finish_reason"]


def joined_messages(events: list[dict]) -> tuple:
    blocks = [
        part for e in events for part in e.get("content", [e.get("content_block"), e.get("delta")]) if part
    ]
    texts = ["".join(block.get(key, "") for block in blocks) for key in ["thinking", "text", "name"]]
    return *texts, [block["stop_reason"] for block in events + blocks if block.get("stop_reason")]


def joined_raw(events: list[dict]) -> tuple:
    said = [token for event in events for token in event["tokens"]]
    return "".join(event["content"] for event in events), said, events[-1]["stop_type"]


ROUTES = {
    CHAT: (joined_chat, {"messages": HELLO, "tools": [{"type": "function", "function": WEATHER}]}),
    "/v1/messages": (joined_messages, {"messages": HELLO, "tools": [{"name": "get_weather"}]}),
    "/completion": (joined_raw, {"prompt": "Hello", "return_tokens": True}),
}


@pytest.mark.parametrize("path", ROUTES)
def test_streamed_equals_unstreamed(serve, path):
    server, rng, (join, fields) = serve(), random.Random(1), ROUTES[path]
    results = []
    for _ in range(20):
        request = random_request(rng) | fields | {"enable_thinking": rng.random() < 0.3}
        results.append(join([server(path, request)]))
        assert join(server.send(path, request | {"stream": True}).events) == results[-1], request
    assert all(any(column) for column in zip(*results, strict=True))
