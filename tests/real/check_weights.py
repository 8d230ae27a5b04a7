"""Real checkpoints, pulled from the hub, against recordings of transformers. `./test.sh real` runs this file;
its name keeps it out of the other stages, since it downloads 11 GB. The models stay in the tests' cache."""

import functools
import json

import numpy as np
import pytest
from checkpoint_reference import log_softmax
from real.samples import AWKWARD, RECORDING, REPOSITORIES, TEXT
from server.serving import CHAT, WEATHER, Server
from support import BUILD, CACHE, Wyrm

from text import vocabs

RECORDED = np.load(RECORDING)


@functools.cache
def pull(name, quant):
    puller = Wyrm(BUILD / "wyrm", CACHE / "real")
    return puller("pull", f"{REPOSITORIES[name]}:{quant}", timeout=None).text.strip()


def mean_kl(expected, got):
    """Over the recorded best tokens, with all the others as one more."""
    p, q = (np.exp(side.astype(np.float64)) for side in (expected, got))
    p, q = (np.column_stack([side, np.maximum(1 - side.sum(-1), 1e-6)]) for side in (p, q))
    return (p * np.log(p / q)).sum(-1).mean()


@pytest.mark.parametrize("name", REPOSITORIES)
def test_token_ids(name):
    with vocabs.driver(pull(name, "Q8_0")) as ask:
        ours = [ask(tokenize=list(text.encode()), flags=vocabs.BOS)["ids"] for text in [TEXT, *AWKWARD]]
    assert ours[0] == list(RECORDED[f"{name} ids"])
    assert [vocabs.digest(ids) for ids in ours[1:]] == list(RECORDED[f"{name} digests"])


@pytest.mark.parametrize(
    ("name", "quant", "most_kl", "least_agreement"),
    [("smollm3", "Q8_0", 0.005, 0.95), ("granite", "Q8_0", 0.005, 0.95), ("granite", "Q4_0", 0.15, 0.8)],
)
def test_log_probabilities(wyrm, tmp_path, name, quant, most_kl, least_agreement):
    (tmp_path / "text").write_text(TEXT + "\n")  # -f drops one final newline
    flags = ["-no-cnv", "-f", tmp_path / "text", "-n", 1, "--save-logits", tmp_path / "logits"]
    wyrm("run", pull(name, quant), "-dev", "cpu", "-c", 512, *flags)
    best, expected = RECORDED[f"{name} best"], RECORDED[f"{name} log_probabilities"]
    ours = log_softmax(np.fromfile(tmp_path / "logits", np.float32).reshape(len(best), -1).astype(np.float64))
    kl = mean_kl(expected, np.take_along_axis(ours, best, -1))
    agreement = (ours.argmax(-1) == best[:, 0]).mean()
    print(f"\n{name} {quant}, {len(best)} tokens: mean KL {kl:.2g}, the same top token at {agreement:.1%}")
    assert kl < most_kl and agreement > least_agreement


@pytest.mark.parametrize("thinking", [True, False])
def test_smollm3_completes_a_tool_loop(wyrm, thinking):
    with Server(wyrm, pull("smollm3", "Q8_0"), "-c", 2048) as server:
        messages = [{"role": "user", "content": "How warm is it in Oslo right now?"}]
        request = {"messages": messages, "tools": [{"type": "function", "function": WEATHER}]}
        request |= {"temperature": 0, "max_tokens": 800} | ({} if thinking else {"enable_thinking": False})
        messages.append(server(CHAT, request)["choices"][0]["message"])
        (call,) = messages[-1]["tool_calls"]
        assert call["function"]["name"] == "get_weather"
        assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "17 C, cloudy"})
        (choice,) = server(CHAT, request)["choices"]
    answer = choice["message"]
    print(f"\n{answer}")
    assert (
        choice["finish_reason"] == "stop" and "17" in answer["content"] and "think>" not in answer["content"]
    )
    assert ("17" in answer.get("reasoning_content", "")) == thinking
