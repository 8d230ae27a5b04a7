"""Parsing replies, which the driver does at every split, and holding them to their grammars."""

import json
import os
import re
import subprocess

import jsonschema
import pytest
from chat.harness import FAMILIES, assistant, read_runs, user
from chat.reference import PROPERTIES, VALUES, call, tool
from support import SANITIZED

TOOLS = [tool("read"), tool("list", {}, ())]
ARGUMENT_SETS = [
    VALUES,
    dict(reversed(VALUES.items())),
    {"path": "12"},
    {"path": ""},
    {"path": "\n  a <b> {c}, [d]) \\n ``` 世界 😀\t\n", "force": False, "tags": []},
]
PUBLISHED_FORMATS = {
    "LFM2-8B-A1B": "lfm",
    "LFM2.5-Instruct": "lfm",
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "Qwen3-Coder": "qwen-xml",
    "Qwen3.5-4B": "qwen-xml",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "deepseek",
    "google-gemma-4-31B-it": "gemma4",
    "meta-llama-Llama-3.2-3B-Instruct": "llama",
}
THINKING = FAMILIES["hermes"].replace("assistant\\n", "assistant\\n<think>\\n")


def written(chat, source: str, calls: list[tuple[str, dict]]) -> str:
    """What the template writes for an assistant's calls."""

    def render(message: dict) -> str:
        return chat(source, [user("Hi"), message], tools=TOOLS, add_generation_prompt=False)["text"]

    empty = render(assistant(""))
    full = render(assistant("", tool_calls=[call(name, json.dumps(values)) for name, values in calls]))
    shared = re.sub(r"<[^>]*$", "", os.path.commonprefix([empty, full]))  # not part of a marker
    text = full[len(shared) :]
    for ending in ["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|tool_response>", "<|end|>", "<｜end"]:
        text = text.split(ending)[0]
    return text.strip()


def check_round_trips(chat, source: str, family: str) -> None:
    cases = [[("read", values)] for values in ARGUMENT_SETS] + [[("list", {})]]
    if family != "llama":
        cases.append([("read", {"path": "a"}), ("list", {}), ("read", {"path": "b"})])
    texts = [written(chat, source, calls) for calls in cases]
    for choice in ["auto", "required"]:
        result = chat(source, replies=texts, tools=TOOLS, tool_choice=choice, enable_thinking=False)
        assert result["format"] == family
        for calls, reply in zip(cases, result["replies"], strict=True):
            assert (reply["parsed"].calls, reply["parsed"].content) == (calls, ""), reply["text"]
            assert reply["allowed"], reply["text"]


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_template_writes_is_read_back_and_allowed(chat, family):
    check_round_trips(chat, FAMILIES[family], family)


def test_the_same_for_published_templates(chat, published):
    for name, source in published.items():
        check_round_trips(chat, source, PUBLISHED_FORMATS.get(name, "generic"))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_grammar_refuses_what_the_request_rules_out(chat, family):
    source = FAMILIES[family]
    wrong = [{}, {"path": "a", "limit": -1}, {"path": "a", "mode": "odd"}, {"path": "a", "other": 1}]
    texts = ["Sure. " + written(chat, source, [("read", values)]) for values in wrong]
    replies = chat(source, replies=["No call.", *texts], tools=TOOLS)["replies"]
    assert [reply["allowed"] for reply in replies] == [True] + [False] * len(wrong)

    one, other = written(chat, source, [("list", {})]), written(chat, source, [("read", {"path": "a"})])
    named = {"type": "function", "function": {"name": "list"}}
    replies = chat(source, replies=[one, other, "Sure. " + one, ""], tools=TOOLS, tool_choice=named)[
        "replies"
    ]
    assert [reply["allowed"] for reply in replies] == [True, False, False, False]

    two = written(chat, source, [("list", {})] * 2) if family != "llama" else f"{one}; {one}"
    replies = chat(source, replies=[one, two, one + " More."], tools=TOOLS, parallel_tool_calls=False)[
        "replies"
    ]
    assert [reply["allowed"] for reply in replies] == [True, False, False]

    result = chat(source, replies=[one], tools=TOOLS, tool_choice="none")
    assert result["replies"][0]["parsed"].content == one and "Does it." not in result["text"]


NESTED = tool("nested", {"at": {"$ref": "#/$defs/at"}, "note": {"type": ["string", "null"]}}, ("at", "note"))
NESTED["function"]["parameters"]["$defs"] = {"at": PROPERTIES["where"]}
MANY = tool("many", {key: {"type": "boolean"} for key in "abcdefghi"}, tuple("abcdefgh"))
FREE = {"type": "function", "function": {"name": "free.form", "parameters": {"type": "object"}}}


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_under_the_grammar_is_a_valid_call(chat, family):
    tools = [*TOOLS, NESTED, MANY, FREE]
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in tools}
    result = chat(
        FAMILIES[family], generate=25, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    finished = [reply for reply in result["replies"] if reply["allowed"]]
    assert len(finished) >= 15
    for reply in finished:
        assert (len(reply["parsed"].raw_calls), reply["parsed"].content) == (1, ""), reply["text"]
        name, arguments = reply["parsed"].calls[0]
        jsonschema.validate(arguments, schemas[name])


def test_response_formats(chat):
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": PROPERTIES["where"]}}
    for reply in chat(THINKING, generate=5, response_format=schema)["replies"]:
        jsonschema.validate(json.loads(reply["parsed"].content), PROPERTIES["where"])
    texts = ['{"a": [1]}', "[1]", "Sure", 'a < </thin b\n</think>\n\n{"a": 1}', "hm</think>no"]
    any_object = {"response_format": {"type": "json_object"}, "replies": texts}
    assert [r["allowed"] for r in chat(THINKING, **any_object)["replies"]] == [
        True,
        False,
        False,
        False,
        False,
    ]
    replies = chat(THINKING, **any_object, enable_thinking=True)["replies"]
    assert [r["allowed"] for r in replies] == [False, False, False, True, False]
    assert replies[3]["parsed"].content == '{"a": 1}'
    either = ['{"line": 1}', written(chat, FAMILIES["hermes"], [("list", {})]), "Sure"]
    replies = chat(FAMILIES["hermes"], replies=either, response_format=schema, tools=TOOLS)["replies"]
    assert [r["allowed"] for r in replies] == [True, True, False]


def test_a_schema_that_cannot_be_held_spoils_only_its_own_argument(chat):
    odd = tool("read", {"path": {"type": "string", "pattern": "(?=a)\\1"}, "limit": {"$ref": "#/nowhere"}})
    texts = [written(chat, FAMILIES["hermes"], [("read", {"path": value, "limit": 1})]) for value in ["a", 1]]
    assert [r["allowed"] for r in chat(FAMILIES["hermes"], replies=texts, tools=[odd])["replies"]] == [
        True,
        False,
    ]


READ = '{"name": "read", "arguments": {"path": "a"}}'
PRETTY = json.dumps(json.loads(READ), indent=2)


@pytest.mark.parametrize(
    ("family", "text", "content", "n_calls"),
    [
        ("hermes", READ, "", 1),
        ("hermes", f"I will look.\n\n```json\n{PRETTY}\n```", "I will look.", 1),
        ("hermes", f"```\n{READ}\n```\n```json\n{READ}\n```\n", "", 2),
        ("hermes", f"<tools>\n{READ}\n</tools>", "", 1),
        ("hermes", f"```json\n[{READ}, {READ}]\n```", "", 2),
        ("hermes", f"<tool_call>{READ}", "", 1),
        ("generic", f"{READ}\n{READ}", "", 2),
        ("llama", '<|python_tag|>{"type": "function", "name": "read", "parameters": {"path": "a"}}', "", 1),
        ("qwen-xml", "Now.\n<function=read>\n<parameter=path>a</parameter></function>", "Now.", 1),
        ("lfm", '<|tool_call_start|>[read(path = "\\x61")]<|tool_call_end|>Looking.', "Looking.", 1),
    ],
)
def test_calls_in_the_forms_that_models_slip_into(chat, family, text, content, n_calls):
    parsed = chat.reply(FAMILIES[family], text, tools=TOOLS)["parsed"]
    assert (parsed.content, parsed.calls) == (content, [("read", {"path": "a"})] * n_calls)


def test_bare_calls_are_held_to_their_schema_too(chat):
    texts = [READ, f"```json\n{PRETTY}\n```", READ.replace("path", "file"), PRETTY.replace('"a"', "1")]
    replies = chat(FAMILIES["hermes"], replies=texts, tools=TOOLS)["replies"]
    assert [reply["allowed"] for reply in replies] == [True, True, False, False]


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"name": "unknown", "arguments": {}}\n```',
        '{"name": "read", "version": "1.0"}',
        "  if (a < b) { return [1]; }\n\n",
        "Almost <tool_cal",
        "Later <think> is only text</think>",
        "<thin",
        "a" + " " * 200 + "b",
    ],
)
def test_text_that_only_looks_like_a_marker_is_kept(chat, text):
    reply = chat.reply(FAMILIES["hermes"], text, tools=TOOLS)
    assert (reply["parsed"].content, reply["parsed"].calls, reply["allowed"]) == (text, [], True)


def test_unquoted_values_take_their_type_from_the_schema(chat, sanitized):
    properties = {
        "s": {"type": "string"},
        "n": {"type": ["string", "null"]},
        "o": {"type": "object"},
        "any": {},
    }
    for key, text, value in [
        ("s", "null", "null"),
        ("n", "None", None),
        ("n", "12", "12"),
        ("o", "{'k': (True, 'it\\'s')}", {"k": [True, "it's"]}),
        ("any", "1.5", 1.5),
        ("any", "1 2", "1 2"),
        ("any", '"q"', '"q"'),
    ]:
        reply = (
            f"<tool_call>\n<function=f>\n<parameter={key}>\n{text}\n</parameter>\n</function>\n</tool_call>"
        )
        parsed = chat.reply(FAMILIES["qwen-xml"], reply, tools=[tool("f", properties, ())])["parsed"]
        assert parsed.calls == [("f", {key: value})]
    reply = chat.reply(
        FAMILIES["lfm"], "<|tool_call_start|>[read(path='it's \\d')]<|tool_call_end|>", tools=TOOLS
    )
    assert reply["parsed"].calls == [("read", {"path": "it's \\d"})] and reply["allowed"]


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_stream_and_a_cut_call_stays_partial(chat, sanitized, family):
    whole = written(chat, FAMILIES[family], [("read", {"path": "abcXdef", "limit": 1})])
    reply = chat.reply(FAMILIES[family], whole[: whole.index("X")], tools=TOOLS)
    assert read_runs(reply["streamed"]).raw_calls[0][1].endswith('"abc')
    for cut in chat(
        FAMILIES[family], replies=[whole[:n] for n in range(0, len(whole), 3)], tools=TOOLS, cut=True
    )["replies"]:
        marker = "<｜tool▁calls▁begin｜>" if family == "deepseek" else "<|tool_call_start|>"
        assert family == "llama" or len(cut["parsed"].content) < len(marker)
        for _, arguments in cut["parsed"].raw_calls:
            assert not arguments.endswith("}") or json.loads(arguments) == {"path": "abcXdef", "limit": 1}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_nested_string_may_spell_a_closing_tag(chat, family):
    calls = [("read", {"path": "a", "tags": ["</parameter></param></arg_value></tool_call>"]})]
    assert (
        chat.reply(FAMILIES[family], written(chat, FAMILIES[family], calls), tools=TOOLS)["parsed"].calls
        == calls
    )


def test_a_long_argument_takes_linear_time(chat):
    text = "line <of> text  \n" * 12000
    reply = f"<tool_call>\n<function=read>\n<parameter=path>\n{text}\n</parameter>\n</function>\n</tool_call>"
    result = chat.reply(FAMILIES["qwen-xml"], reply, tools=[tool("list")] + TOOLS, tool_choice="required")
    assert result["parsed"].calls == [("read", {"path": text})]


@pytest.mark.parametrize(
    ("source", "text", "reasoning", "content", "end"),
    [
        (None, "<think>\nhm\n\nso\n</think>\n\nYes\n", "hm\n\nso", "Yes\n", None),
        (None, "\n<think>a < b", "a < b", "", "\n</think>\n\n"),
        (THINKING, "hm\n</think>\n\nYes", "hm", "Yes", None),
        (THINKING, "<think>hm</think>", "hm", "", None),
        (THINKING, "", "", "", "\n</think>\n\n"),
        (THINKING, "hm</thi", "hm</thi", "", "\n</think>\n\n"),
        ("{# <channel|> #}{{ messages }}", "<|channel>thought\nhm\n<channel|>Yes", "hm", "Yes", None),
        ("{# [THINK] #}{{ messages }}", "[THINK]hm", "hm", "", "[/THINK]"),
    ],
)
def test_reasoning_is_split_from_content(chat, source, text, reasoning, content, end):
    reply = chat.reply(source, text)
    assert (reply["parsed"].reasoning, reply["parsed"].content, reply["reasoning_end"]) == (
        reasoning,
        content,
        end,
    )
    assert chat.reply(source, text, reasoning_format="none")["parsed"].content == text


def test_a_call_ends_reasoning_but_a_draft_does_not(chat):
    reply = chat.reply(THINKING, f"Maybe {READ}?\n<tool_call>\n{READ}\n</tool_call>", tools=TOOLS)
    assert (reply["parsed"].reasoning, len(reply["parsed"].calls), reply["allowed"]) == (
        f"Maybe {READ}?",
        1,
        True,
    )
    assert chat(THINKING, tools=TOOLS, tool_choice="required")["opening"].endswith("</think>\n\n")


@pytest.mark.parametrize("family", ["generic", "qwen-xml", "gemma4"])
def test_running_out_of_memory_is_reported(chat, vocabulary, family):
    request = json.dumps({"messages": [user("Hi")], "tools": TOOLS})
    reply = "<think>hm</think>" + written(chat, FAMILIES[family], [("read", VALUES)])
    command = [SANITIZED / "check_chat_memory", vocabulary, FAMILIES[family], request, reply]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"allocation {done.stdout} {done.stderr}"
    assert int(done.stdout) > 30
