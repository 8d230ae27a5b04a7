"""The grammar and the parser keep what a model meant to say, and a schema is obeyed or fails by name."""

import json

import pytest
from chat.harness import FAMILIES
from chat.reference import tool
from chat.test_replies import READ, THINKING, TOOLS, written

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
NOTE = tool("note", {"title": STRING, "stars": INTEGER}, ("title",))
# What opens a call to it, what goes round an argument, and what closes the call.
TAGS = {
    "qwen-xml": (
        "<tool_call>\n<function=note>\n",
        "<parameter={}>\n{}\n",
        "</parameter>\n",
        "</function>\n</tool_call>",
    ),
    "minicpm": ('<function name="note">', '<param name="{}">{}', "</param>", "</function>"),
    "key-value": ("<tool_call>note", "<arg_key>{}</arg_key><arg_value>{}", "</arg_value>", "</tool_call>"),
}
MARKERS = {
    "hermes": "<tool_call>",
    "generic": "<tool_call>",
    "qwen-xml": "<tool_call>",
    "key-value": "<tool_call>",
    "minicpm": '<function name="',
    "deepseek": "<｜tool▁calls▁begin｜>",
    "mistral": "[TOOL_CALLS]",
    "lfm": "<|tool_call_start|>",
    "gemma4": "<|tool_call>",
}


def function(parameters: dict, **more) -> list[dict]:
    return [{"type": "function", "function": {"name": "f", "parameters": parameters, **more}}]


def allowed(chat, family: str, parameters: dict, values: list[dict]) -> list[bool]:
    texts = [written(chat, FAMILIES[family], [("f", value)]) for value in values]
    result = chat(FAMILIES[family], replies=texts, tools=function(parameters), every_split=False)
    for value, reply in zip(values, result["replies"], strict=True):
        assert not reply["allowed"] or reply["parsed"].calls == [("f", value)]
    return [reply["allowed"] for reply in result["replies"]]


@pytest.mark.parametrize("family", FAMILIES)
def test_unions_hold_their_enums_and_required_arguments(chat, family):
    size = {"anyOf": [{"type": "string", "enum": ["small", "large"]}, {"type": "null"}]}
    values = [{"size": "small"}, {"size": None}, {"size": "huge"}]
    assert allowed(chat, family, {"properties": {"size": size}}, values) == [True, True, False]

    def branch(action: str, parcel: dict) -> dict:
        return {
            "properties": {"action": {"const": action}, "parcel": parcel},
            "required": ["action", "parcel"],
        }

    union = {"oneOf": [branch("track", STRING), branch("count", INTEGER)]}
    values = [{"parcel": "404", "action": "track"}, {"parcel": 404, "action": "count"}]
    values += [{"action": "count", "parcel": "x"}, {"action": "track"}]
    assert allowed(chat, family, union, values) == [True, True, False, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_strings_are_held_to_their_pattern_and_length(chat, family):
    schema = {"properties": {"id": STRING | {"pattern": "^[a-f]+$"}, "s": STRING | {"maxLength": 3}}}
    values = [{"id": "abc", "s": "<é>"}, {"id": "xyz"}, {"s": "four"}]
    assert allowed(chat, family, schema, values) == [True, False, False]


def test_a_tool_without_parameters_takes_none_and_one_without_properties_any(chat):
    text = '<tool_call>{"name": "f", "arguments": {"year": 2019}}</tool_call>'
    for parameters, takes in [(None, False), ({"type": "object", "properties": {}}, True)]:
        assert chat.reply(FAMILIES["hermes"], text, tools=function(parameters))["allowed"] == takes


def test_gemma_keys_may_be_quoted(chat):
    tools = function({"properties": {"map": {"additionalProperties": INTEGER}}})
    text = "<|tool_call>call:f{QmapQ:{Q12:30Q:1,QQ:2, a b:3}}<tool_call|>".replace("Q", '<|"|>')
    reply = chat.reply(FAMILIES["gemma4"], text, tools=tools)
    assert reply["allowed"] and reply["parsed"].calls == [("f", {"map": {"12:30": 1, "": 2, "a b": 3}})]


@pytest.mark.parametrize("family", TAGS)
def test_a_closing_tag_may_be_missing(chat, sanitized, family):
    opening, argument, close, ending = TAGS[family]
    title, stars = argument.format("title", "Seeds"), argument.format("stars", 4)
    bodies = [title + stars + close, stars + close + title, stars + title + close, title + stars]
    texts = [opening + body + ending for body in bodies]
    texts += [texts[1] + texts[3]]
    for reply in chat(FAMILIES[family], replies=texts, tools=[NOTE])["replies"]:
        assert reply["allowed"] and not reply["in_call"], reply["text"]
        assert reply["parsed"].calls == [("note", {"title": "Seeds", "stars": 4})] * reply["text"].count(
            opening
        )
    assert chat.reply(FAMILIES[family], texts[1], tools=[NOTE], cut=True)["in_call"]


@pytest.mark.parametrize("family", TAGS)
def test_a_string_may_quote_tags(chat, sanitized, family):
    opening, argument, close, ending = TAGS[family]
    tag = close.strip()
    titles = [f"<job>7{tag}</job>", f"a\n{tag}\nb", f"ends with {tag}", f"a\n{ending}\nb", "]]>"]
    titles += ["a\n" + argument.format(key, "b") + "c" for key in ("other", "title")]
    texts = [opening + argument.format("title", title) + close + ending for title in titles]
    for title, reply in zip(
        titles, chat(FAMILIES[family], replies=texts, tools=[NOTE])["replies"], strict=True
    ):
        assert reply["allowed"] and reply["parsed"].calls == [("note", {"title": title})], title


def test_cdata_may_quote_whole_arguments(chat):
    title = '<param name="a">1</param><param name="stars">2</param></function>'
    text = f'<function name="note"><param name="title"><![CDATA[{title}]]></param></function>'
    reply = chat.reply(FAMILIES["minicpm"], text, tools=[NOTE])
    assert reply["allowed"] and reply["parsed"].calls == [("note", {"title": title})]


@pytest.mark.parametrize("family", MARKERS)
def test_a_marker_that_is_only_mentioned_is_text(chat, sanitized, family):
    marker, source = MARKERS[family], "{# <think> #}" + FAMILIES[family]
    good, bad = (written(chat, source, [("read", {"path": value})]) for value in ("a", None))
    bad = bad.replace("path", "file")
    for mention in [f"No {marker} is needed.", f"Use `{marker}` or {marker}</x>.\nSo", f"It is {marker}"]:
        texts = [mention, f"<think>{mention}</think>Seven.", f"{mention}.\n{good}", f"{mention}.\n{bad}"]
        replies = chat(source, replies=texts, tools=TOOLS)["replies"]
        assert [reply["allowed"] for reply in replies] == [True, True, True, False], mention
        assert [(r["parsed"].reasoning, r["parsed"].content, r["parsed"].calls) for r in replies[:3]] == [
            ("", mention, []),
            (mention, "Seven.", []),
            ("", mention + ".", [("read", {"path": "a"})]),
        ]


def test_the_quoted_instructions_are_no_call(chat):
    quoted = 'I am told to use <tool_call>\n{"name": <function-name>, "arguments": {...}}\n</tool_call>.'
    reply = chat.reply(THINKING, quoted + "</think>Seven.", tools=TOOLS)
    assert reply["allowed"] and (reply["parsed"].reasoning, reply["parsed"].content) == (quoted, "Seven.")


def test_where_a_call_is_required_one_in_the_reasoning_is_a_draft(chat):
    draft, call = f"<tool_call>{READ.replace('path', 'x')}</tool_call>", f"<tool_call>{READ}</tool_call>"
    request = {"tools": TOOLS, "tool_choice": "required", "enable_thinking": True}
    reply = chat.reply(THINKING, f"{draft}</think>{call}", **request)
    assert reply["allowed"] and (reply["parsed"].reasoning, len(reply["parsed"].calls)) == (draft, 1)


def test_a_response_may_hold_what_looks_like_a_call(chat):
    text = f'{{"example": {READ}}}'
    reply = chat.reply(FAMILIES["hermes"], text, tools=TOOLS, response_format={"type": "json_object"})
    assert reply["allowed"] and (reply["parsed"].content, reply["parsed"].calls) == (text, [])


def test_a_line_end_after_a_call_does_not_force_another(chat):
    assert chat.reply(FAMILIES["hermes"], f"<tool_call>{READ}</tool_call>\n", tools=TOOLS)["allowed"]


@pytest.mark.parametrize("family", ["hermes", "qwen-xml"])
def test_output_that_breaks_a_keyword_beyond_the_grammar_fails_by_name(chat, sanitized, family):
    schema = {"properties": {"ids": {"type": "array", "uniqueItems": True}}}
    values = [{"ids": [1, 2]}, {"ids": [1, 1]}]
    calls = [written(chat, FAMILIES[family], [("f", value)]) for value in values]
    for request in [
        {"replies": calls, "tools": function(schema, strict=True)},
        {"replies": map(json.dumps, values), "response_format": {"type": "json_schema", "schema": schema}},
    ]:
        good, bad = chat(FAMILIES[family], **request)["replies"]
        assert "problem" not in good and "'uniqueItems'" in bad["problem"]


def test_a_tools_schema_is_refused_for_a_wrong_type_or_when_strict(chat):
    wrong, broken = ({"properties": {"n": schema}} for schema in ({"minimum": "30"}, {"$ref": "#/nowhere"}))
    assert (
        "the tool 'f': the JSON schema's 'minimum' must be a number"
        in chat(None, tools=function(wrong))["error"]
    )
    assert "#/nowhere" in chat(None, tools=function(broken, strict=True))["error"]
    assert "error" not in chat(None, tools=function(broken))
