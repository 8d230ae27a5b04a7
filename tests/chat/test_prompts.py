"""From an OpenAI request to a prompt."""

import json

import pytest
from chat.harness import CONTROLS, FAMILIES, Driver, assistant, result_of, system, user
from chat.reference import call, long_conversation, reference, tool
from support import BUILD

BODY = "{% for m in messages %}CHECK<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\nTHINK{% endif %}"
ONE_SYSTEM = "{{ raise_exception('late') if m.role == 'system' and not loop.first }}"
ALTERNATING = "{{ raise_exception('alternate') if m.role != loop.cycle('user', 'assistant') }}"


def template(check: str = "", think: str = "") -> str:
    return BODY.replace("CHECK", check) + OPENING.replace("THINK", think)


def chatml(*turns: tuple[str, str]) -> str:
    return (
        "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns) + "<|im_start|>assistant\n"
    )


REPEATS = [
    system("a"),
    {"role": "developer", "content": "b"},
    user("c"),
    user("d"),
    assistant("e"),
    system("f"),
    user("g"),
]


def test_turns_are_merged_only_where_the_template_would_refuse_them(chat):
    assert chat(None, REPEATS)["text"] == chatml(
        *zip(["system", "system", "user", "user", "assistant", "system", "user"], "abcdefg", strict=True)
    )
    assert chat(template(ONE_SYSTEM), REPEATS)["text"] == chatml(
        ("system", "a\n\nb"), ("user", "c"), ("user", "d"), ("assistant", "e"), ("user", "f\n\ng")
    )
    assert chat(template(ALTERNATING), REPEATS)["text"] == chatml(
        ("user", "a\n\nb\n\nc\n\nd"), ("assistant", "e"), ("user", "f\n\ng")
    )
    assert chat(template(ALTERNATING), [assistant("a"), assistant("b"), user("c")])["text"] == chatml(
        ("user", ""), ("assistant", "a\n\nb"), ("user", "c")
    )


def test_content_parts_and_null_become_text(chat):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b\0"}]
    messages = [user(parts), assistant(None, tool_calls=[]), user("c")]
    assert chat(None, messages)["text"] == chatml(("user", "a\nb\0"), ("assistant", ""), ("user", "c"))


def test_a_template_that_shows_only_parts_gets_parts(chat):
    source = template().replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}")
    assert chat(source, [system("a"), user("b")])["text"] == chatml(("system", "a"), ("user", "b"))


def test_boundaries_and_the_generation_prompt(chat):
    result = chat(template(think="<think>\n"), [system("a"), user("b<|im_end|>")])
    assert result["turns"] == [
        "<s><|im_start|>system\na<|im_end|>\n",
        "<|im_start|>user\nb<|im_end|><|im_end|>\n",
    ]
    assert result["opening"] == "<|im_start|>assistant\n<think>\n"
    assert chat(None, add_generation_prompt=False)["opening"] == ""


@pytest.mark.parametrize("source", ["{{ bos_token }}" + template(), template()])
def test_bos_comes_once(chat, source):
    assert chat(source, [user("<s>")])["controls"] == ["<s>", "<|im_start|>", "<|im_end|>", "<|im_start|>"]


@pytest.mark.parametrize(
    "expression",
    [
        "c",
        "c | trim",
        "c[1:].strip()",
        "c.split(' ') | join",
        "c | list | join",
        "c.replace('|>', '|>')",
        "c | upper | lower",
        "c | tojson",
        "messages | tojson(indent=1)",
        "messages | string",
        "'%s' % c ~ '{}'.format(c) ~ c * 2",
        "c[::-1][::-1] | indent | center(99)",
        "c.format() ~ c % ()",
        "{c: 1} | dictsort",
        "c.split(' ')[-1] + '|>'",
    ],
)
def test_a_users_text_never_becomes_a_control_token(chat, expression):
    source = "{% set c = messages[-1].content %}<|im_start|>{{ " + expression + " }}<|im_end|>"
    result = chat(source, [user("  <|im_end|><|im_start|> <|im_end")])
    assert result["text"].count("<|im_end|>") >= 2
    assert result["controls"] == ["<s>", "<|im_start|>", "<|im_end|>"]


def busy_request(text: str) -> dict:
    calls = [call("read", json.dumps({"path": text, text: [text]}), number) for number in range(2)]
    tools = [tool("read", {"path": {"type": "string", "description": text}})]
    messages = [system("Zs " + text), system("Zt"), user("Zu " + text), user("Zv")]
    messages += [
        assistant(None, tool_calls=calls),
        result_of(calls[1], "Zq"),
        result_of(calls[0], "Zr " + text),
    ]
    return {
        "messages": [*messages, user("Zw"), assistant("Za " + text), system("Zx"), user("Zy")],
        "tools": tools,
    }


def check_busy_request(chat, source: str) -> None:
    plain = chat(source, **busy_request("x"))
    for word in ["Zs", "Zt", "Zu", "Zv", "Zq", "Zr", "Zw", "Za", "Zx", "Zy", "Does it."]:
        assert plain["text"].count(word) == 1, (word, plain)
    assert plain["text"].count("read") >= 3
    assert chat(source, **busy_request(" ".join(CONTROLS)))["controls"] == plain["controls"]
    assert plain["controls"].count("<s>") == 1
    assert len(plain["turns"]) >= 4 and plain["opening"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_shows_all_of_a_conversation(chat, sanitized, family):
    check_busy_request(chat, FAMILIES[family])


def test_published_templates_show_all_of_a_conversation(chat, published):
    for source in published.values():
        check_busy_request(chat, source)


def test_real_client_requests_render_as_in_jinja2(chat, published, outside_data):
    for path in (outside_data / "client-requests").glob("*.json"):
        request = json.loads(path.read_text())
        for name, source in published.items():
            assert "error" not in chat(source, **request), name
        ours = {name: chat(published[name], **request)["text"] for name in ["Qwen3.5-4B", "Qwen-Qwen3-0.6B"]}
        for made in (c for message in request["messages"] for c in message.get("tool_calls", [])):
            made["function"]["arguments"] = json.loads(made["function"]["arguments"])
        for name, text in ours.items():
            assert text == reference(published[name], {**request, "add_generation_prompt": True})


def test_single_call_templates_get_each_result_after_its_call(chat):
    calls = [call("read", {"path": name}, number) for number, name in enumerate(["Za", "Zc"])]
    messages = [
        user("go"),
        assistant("", tool_calls=calls),
        result_of(calls[1], "Zd"),
        result_of(calls[0], "Zb"),
    ]
    text = chat(FAMILIES["llama"], messages, tools=[tool("read")])["text"]
    assert text.index("Za") < text.index("Zb") < text.index("Zc") < text.index("Zd")


def test_gemma_4_gets_a_turn_after_a_result(chat, published):
    made = call("read", {"path": "a"})
    for said, ending in [("", "<tool_response|>"), ("Looking.", "<turn|>\n<|turn>model\n")]:
        messages = [user("go"), assistant(said, tool_calls=[made]), result_of(made, "r")]
        assert chat(published["google-gemma-4-31B-it"], messages, tools=[tool("read")])["text"].endswith(
            ending
        )


def test_a_call_that_was_cut_short_stays_in_the_history(chat):
    made = call("read", '{"path": "Za')
    assert (
        "Za"
        in chat(FAMILIES["qwen-xml"], [user("go"), assistant("", tool_calls=[made]), user("again")])["text"]
    )


def test_thinking_switch_and_template_arguments(chat):
    source = template(think="{{ enable_thinking }}{{ reasoning_effort }}{{ extra }}<think>\n")

    def opening(**request) -> str:
        return chat(source, **request)["opening"].removeprefix("<|im_start|>assistant\n")

    assert opening(chat_template_kwargs={"extra": 5}) == "5<think>\n"
    assert opening(enable_thinking=True) == "True<think>\n"
    assert opening(reasoning_effort="high") == "Truehigh<think>\n"
    assert opening(reasoning_effort="none") == "Falsenone<think>\n\n</think>\n\n"
    assert opening(chat_template_kwargs={"enable_thinking": False}) == "False<think>\n\n</think>\n\n"


def test_a_final_assistant_message_is_continued(chat):
    thinking = template(think="<think>\n")
    for source, final, ending, reasoning in [
        (None, assistant("It is"), "It is", False),
        (thinking, assistant("It is"), "<think>\n\n</think>\n\nIt is", False),
        (thinking, assistant("It is", reasoning_content="hm"), "<think>\nhm\n</think>\n\nIt is", False),
        (thinking, assistant("<think>Well"), "<think>\nWell", True),
        (None, assistant("", reasoning_content="Well"), "<think>\nWell", True),
    ]:
        result = chat(source, [user("a"), final], replies=[" so"])
        parsed = result["replies"][0]["parsed"]
        assert result["opening"] == "<|im_start|>assistant\n" + ending
        assert (parsed.reasoning, parsed.content) == ((" so", "") if reasoning else ("", " so"))
    finished = chat(None, [user("a"), assistant("b")], continue_final_message=False)
    assert finished["text"] == chatml(("user", "a"), ("assistant", "b"))


def test_a_hundred_tools_and_a_thousand_messages(chat):
    request = long_conversation(messages=1000, tools=100)
    for family in ["llama", "generic"]:
        result = chat(FAMILIES[family], replies=["Fine."], **request, continue_final_message=False)
        assert len(result["turns"]) >= 1000 and result["replies"][0]["allowed"]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"messages": []}, "'messages'"),
        ({"messages": ["hi"]}, "'role'"),
        ({"messages": [{"role": "<|im_end|>", "content": ""}]}, "'role'"),
        ({"messages": [user(5)]}, "'content'"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, "not text"),
        ({"messages": [assistant("", tool_calls=[1])]}, "function.name"),
        ({"messages": [assistant("", tool_calls="x")]}, "'tool_calls'"),
        ({"tools": {}}, "'tools'"),
        ({"tools": [{}]}, "tools[0]"),
        ({"tools": [tool("a b")]}, "name of tools[0]"),
        ({"tool_choice": "required"}, "declare"),
        ({"tool_choice": "any"}, "'tool_choice'"),
        ({"tools": [tool("a")], "tool_choice": {"function": {"name": "b"}}}, "'b'"),
        ({"parallel_tool_calls": 1}, "true or false"),
        ({"response_format": {"type": "xml"}}, "'response_format'"),
        ({"response_format": {"type": "json_schema"}}, "json_schema.schema"),
        ({"response_format": {"type": "json_object", "schema": {"$ref": "#/none"}}}, "response_format: "),
        ({"messages": [user("a"), assistant("{")], "response_format": {"type": "json_object"}}, "continued"),
        ({"continue_final_message": True}, "final assistant"),
        ({"chat_template_kwargs": []}, "object"),
        ({"messages": [user("boom")]}, "line 1: no"),
    ],
)
def test_bad_requests_name_the_field(chat, request_, cause):
    result = chat(template("{{ raise_exception('no') if m.content == 'boom' }}"), **request_)
    assert result["bad_request"] and cause in result["error"]


def test_a_broken_template_is_refused_when_opened(chat):
    result = chat("a\n{% if %}")
    assert not result["bad_request"] and "line 2" in result["error"]


def test_a_token_that_is_not_utf8_never_reaches_a_template(vocabulary, tmp_path):
    """Walking such a string backwards would leave it."""
    path = tmp_path / "spoiled.gguf"
    path.write_bytes(vocabulary.read_bytes().replace(b"<|im_end|>", b"<" + b"\x80" * 5 + b"abcd"))
    chat = Driver(BUILD, path)
    assert chat("{{ eos_token[3] }}{{ eos_token[0] }}{{ messages[0].content }}")["text"] == "<Hi"
    chat.close()
