"""A tiny model that plays one part, for clients that cannot be made to send a grammar.

Its layers add nothing, so each token decides the next. Its template ends with a cue, which a whole reply
follows as one token: the call, until the history has a tool's result; then DONE if that has PROOF in it.
"""

import json
import re

import numpy as np
from models import tiny_models
from server.serving import TEMPLATE, eventually

PROOF, DONE = "6x7=42", "The tool said so."
COMMAND = "echo 6x7=$((6*7))"
CUES = """\
{%- set results = messages | selectattr("role", "eq", "tool") | map(attribute="content") | join %}
{%- if add_generation_prompt %}
{%- if not results %}<cue0>{% elif "PROOF" in results %}<cue1>{% else %}<cue2>{% endif %}
{%- endif %}""".replace("PROOF", PROOF)


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def write(path, first_reply):
    model = tiny_models.Model("llama", 1, {}).plain_layers()
    model.keys["tokenizer.chat_template"] = (
        TEMPLATE.replace("{% if enable_thinking %}<think>\n{% endif %}", "") + CUES
    )
    model.keys["tokenizer.ggml.tokens"][-9:-3] = [
        "<cue0>",
        "<cue1>",
        "<cue2>",
        first_reply,
        DONE,
        "It failed.",
    ]
    model.keys["tokenizer.ggml.token_type"][-9:-3] = 4
    rows = model.tensors["token_embd.weight"][0]
    output = np.zeros_like(rows)
    output[-6:-3] = 20 * rows[-9:-6]
    output[-1] = 20 * rows[-6:-3].sum(axis=0)
    model.floats("output.weight", output)
    for name in "blk.0.attn_output.weight", "blk.0.ffn_down.weight":
        model.floats(name, 0 * model.tensors[name][0])
    return model.write(path)


def check_reuse(running, requests):
    """There were this many, and each but the first had 95% of its prompt cached."""
    eventually(lambda: sum("cached" in line for line in running.log) >= requests)
    _, *later = re.findall(r"prompt (\d+) \((\d+) cached", "\n".join(running.log))
    assert len(later) == requests - 1 and all(int(cached) >= 0.95 * int(prompt) for prompt, cached in later)
