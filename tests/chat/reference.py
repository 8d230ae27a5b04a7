"""Jinja2 set up as Hugging Face sets it up, and conversations to render."""

import copy
import functools
import json
import random
from collections.abc import Iterator
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def refuse(message):
    raise jinja2.TemplateError(message)


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


# Hugging Face's sandbox also forbids changing lists and dicts, which wyrm allows, and lacks from_json.
ENVIRONMENT = jinja2.sandbox.SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
ENVIRONMENT.filters.update(tojson=to_json, from_json=json.loads)
ENVIRONMENT.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().strftime(form))
compile_template = functools.cache(ENVIRONMENT.from_string)


def reference(source: str, variables: dict) -> str:
    return compile_template(source).render(copy.deepcopy(variables))


TEXTS = [
    "Hello.",
    "  padded \n",
    "quotes \" and ' and \\ <b>&",
    "héllo 世界 😀\r\nnext\tline",
    "<think>\nplan\n</think>\n\nanswer",
    "{{ not a tag }} /no_think",
    "",
]
PROPERTIES = {
    "path": {"type": "string", "description": "Where it is, e.g. 'a.c'"},
    "mode": {"type": "string", "enum": ["fast", "slow"]},
    "limit": {"type": "integer", "minimum": 0, "maximum": 2**53 - 1},
    "ratio": {"type": "number", "default": 0.25},
    "force": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "where": {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]},
}
VALUES = {
    "path": 'dir/é "x".c\nline',
    "mode": "fast",
    "limit": 12,
    "ratio": 1e-07,
    "force": True,
    "tags": ["a", "b'"],
    "where": {"line": 3},
}


def tool(name: str, properties: dict = PROPERTIES, required: tuple = ("path",)) -> dict:
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": parameters},
    }


def call(name: str, arguments: dict | str, number: int = 0) -> dict:
    return {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_exchange(rng: random.Random) -> list[dict]:
    calls = [
        call("read", dict(rng.sample(list(VALUES.items()), rng.randrange(8))), number)
        for number in range(rng.choice([1, 1, 2]))
    ]
    request = {"role": "assistant", "content": rng.choice([*TEXTS, None]), "tool_calls": calls}
    if rng.random() < 0.5:
        request["reasoning_content"] = rng.choice(TEXTS)
    return [
        request,
        *({"role": "tool", "tool_call_id": c["id"], "content": rng.choice(TEXTS)} for c in calls),
    ]


def conversations(count: int) -> Iterator[dict]:
    """Every other one has tools."""
    for seed in range(count):
        rng = random.Random(seed)
        messages = [{"role": "system", "content": rng.choice(TEXTS)}] if seed % 4 > 1 else []
        for _ in range(rng.randint(1, 3)):
            text = rng.choice(TEXTS)
            messages.append(
                {"role": "user", "content": text if seed % 11 else [{"type": "text", "text": text}]}
            )
            if seed % 2:
                messages += tool_exchange(rng)
            messages.append({"role": "assistant", "content": rng.choice(TEXTS)})
            if rng.random() < 0.4:
                messages[-1]["reasoning_content"] = rng.choice(TEXTS)
        prompting = rng.random() < 0.7
        variables = {"messages": messages[:-1] if prompting else messages, "add_generation_prompt": prompting}
        if seed % 2:
            variables["tools"] = [tool("read"), tool("list", {}, ())]
        if seed % 3:
            variables["enable_thinking"] = seed % 3 == 1
        yield {**variables, "bos_token": "<s>", "eos_token": "</s>"}


def long_conversation(messages: int, tools: int) -> dict:
    turns = []
    for number in range(messages // 4):
        turns += [
            {"role": "user", "content": "question " * 100},
            {"role": "assistant", "content": "", "tool_calls": [call("tool_0", VALUES, number)]},
            {"role": "tool", "tool_call_id": f"call{number:05}", "content": "result" + " text" * 400},
            {"role": "assistant", "content": "answer " * 100},
        ]
    return {"messages": turns, "tools": [tool(f"tool_{i}") for i in range(tools)], "bos_token": "<s>"}
