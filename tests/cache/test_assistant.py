"""A coding assistant's real requests, through real templates, on each kind of layer."""

import json
import re
import subprocess

import numpy as np
import pytest
import shaped_model
from cache.prompts import pieces
from models import tiny_models
from server.serving import CHAT, eventually

# The template, and the tokens that begin a text and end a turn.
FAMILIES = {
    "qwen2": ("Qwen-Qwen2.5-7B-Instruct", "<|endoftext|>", "<|im_end|>"),
    "qwen35": ("Qwen3.5-4B", "<|endoftext|>", "<|im_end|>"),
    "gemma4": ("google-gemma-4-31B-it", "<bos>", "<turn|>"),
    "lfm2": ("LFM2.5-Instruct", "<|startoftext|>", "<|im_end|>"),
}


def vocabulary(text, template, bos, eos):
    """Has the request's own words, so that its prompt is about as long as with a real model."""
    spellings = re.findall("\u0120?[A-Za-z]+", text.replace(" ", "\u0120"))
    starts = {word[:end] for word in spellings for end in range(2, len(word) + 1)}
    starts = sorted(starts, key=lambda word: (word[0] != "\u0120", -len(word), word))
    plain = shaped_model.vocabulary(512)["tokenizer.ggml.tokens"][:256] + starts
    control = sorted({bos, eos, *re.findall(r'<\|[\w"]+\|?>|<\w+\|>', template)})
    words = plain + control
    return {
        "tokenizer.ggml.tokens": words,
        "tokenizer.ggml.token_type": np.array([1] * len(plain) + [3] * len(control)),
        "tokenizer.ggml.merges": [f"{word[:-1]} {word[-1]}" for word in starts],
        "tokenizer.ggml.bos_token_id": words.index(bos),
        "tokenizer.ggml.eos_token_id": words.index(eos),
        "tokenizer.chat_template": template,
    }


def ask(server, request):
    """The prompt's length, the share of it that was reused, and the greedy tokens with their logprobs."""
    fields = {"stream": False, "temperature": 0, "max_tokens": 6, "ignore_eos": True, "logprobs": True}
    reply = server(CHAT, request | fields)
    usage = reply["usage"]
    said = [(token["bytes"], token["logprob"]) for token in reply["choices"][0]["logprobs"]["content"]]
    assert len(said) == 6
    length = usage["prompt_tokens"]
    return length, usage["prompt_tokens_details"]["cached_tokens"] / length, said


@pytest.mark.parametrize("name", FAMILIES)
def test_no_prompt_is_read_twice(wyrm, serve, outside_data, tmp_path, monkeypatch, record_property, name):
    main, title, next_turn = (
        json.loads((outside_data / "client-requests" / f"opencode-1.19.5-{part}.json").read_text())
        for part in ["first-turn", "title", "after-tool-call"]
    )
    template, bos, eos = FAMILIES[name]
    template = (outside_data / "templates" / f"{template}.jinja").read_text()
    keys = vocabulary(json.dumps(main), template, bos, eos)
    monkeypatch.setattr(tiny_models, "VOCABULARY", len(keys["tokenizer.ggml.tokens"]))
    model = tiny_models.build("gemma4-experts" if name == "gemma4" else name)  # it has fewer layers
    model.keys |= keys
    path = model.write(tmp_path / "model.gguf")

    server = serve("--parallel", 1, model=path)  # so that the title takes the main request's slot
    length, reused, cold = ask(server, main)
    assert reused == 0 and length > 6000
    ask(server, title)
    shares = {}
    _, shares["after the title"], said = ask(server, main)
    assert said == cold
    page, row = divmod(length + len(cold) - 2, 64)
    last = {"qwen2": "full", "gemma4": "window"}.get(name, "state")  # the kind that is written last
    eventually(lambda: any(p.name.startswith(f"{page:05x}-{row + 1:02x}") for p in pieces(wyrm, [last])))
    server.stop(subprocess.Popen.kill)

    server = serve(model=path)
    _, shares["after SIGKILL"], said = ask(server, main)
    assert said == cold
    ask(server, title)
    longer, reused, _ = ask(server, next_turn)
    shares["next turn"] = reused * longer / length  # of the tokens that it has seen before
    record_property("reused", (length, shares))
    assert min(shares.values()) >= 0.98, shares
