"""What a template renders is kept, what it lacks is supplied, and no history is refused for good."""

import itertools
import json

import pytest
from chat.harness import FAMILIES, assistant, result_of, system, user
from chat.reference import call, reference, tool

TOOLS = [tool("read", {"path": {"type": "string", "description": "Where."}})]
FIRST, SECOND = call("read", {"path": "Zfirst"}, 1), call("read", {"path": "Zsecond"}, 2)
HERMES = '<tool_call>\n{"name": "read", "arguments": {"path": "Zfirst"}}\n</tool_call>'
OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" + OPENING
# It lists the tools, asks for a format and shows results, but not past calls, as SmolLM3's does.
EXPLAINS = (
    '<|im_start|>system\n{% if tools %}{{ tools }} Write <tool_call>\n{"name": N}<|im_end|>{% endif %}'
    + TURNS.replace("m.role", "'user' if m.role == 'tool' else m.role")
)


def jinja2_text(source: str, messages: list[dict], **variables) -> str | None:
    try:
        tokens = {"bos_token": "<s>", "eos_token": "<|im_end|>", "add_generation_prompt": True}
        return reference(source, {"messages": messages, **tokens, **variables})
    except Exception:
        return None


def check_kept(chat, source: str) -> set[str]:
    """Returns what the template renders itself."""
    opening = [user("Zuser")]
    talk = [*opening, assistant("Zanswer"), user("Zmore")]
    assert chat(source, talk)["text"] == jinja2_text(source, talk)

    own, ours = jinja2_text(source, opening, tools=TOOLS), chat(source, opening, tools=TOOLS)
    renders = {"tools"} if "Does it." in own else set()
    assert ours["text"].count("Does it.") == 1
    explained = renders and ours["format"] != "generic"
    assert ours["text"] == own if explained else "in exactly this form" in ours["text"]
    if renders:
        assert all(line in ours["text"] for line in own.split("<|im_start|>"))

    used = [*opening, assistant("", tool_calls=[FIRST]), result_of(FIRST, "Zresult")]
    ours = chat(source, used, tools=TOOLS)["text"]
    assert ours.count("Zfirst") == ours.count("Zresult") == 1
    for content in None, "":
        own = jinja2_text(source, [used[0], used[1] | {"content": content}, used[2]], tools=TOOLS) or ""
        if "Zfirst" in own and "None" not in own:
            start = (lambda text: 0) if explained else (lambda text: text.index("Zuser"))
            assert ours[start(ours) :] == own[start(own) :]
            return renders | {"calls", "results"}
    if "Zresult" in own and "<tool_response>" not in ours:
        assert ours[ours.index("Zresult") - 12 :] == own[own.index("Zresult") - 12 :] + "<think>\n" * (
            "/no_think" in source
        )
        renders.add("results")
    return renders


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_family_renders_is_kept(chat, family):
    expected = {"tools", "results"} if family == "generic" else {"tools", "calls", "results"}
    assert check_kept(chat, FAMILIES[family]) == expected


def test_what_a_published_template_renders_is_kept(chat, published):
    nothing = ["SmolLM2", "gemma-2", "gemma-3", "Phi"]
    parts = {"SmolLM3": {"results"}, "LFM2": {"tools", "results"}, "DeepSeek": {"calls", "results"}}
    for name, source in published.items():
        expected = [kept for part, kept in (parts | dict.fromkeys(nothing, set())).items() if part in name]
        assert [check_kept(chat, source)] == (expected or [{"tools", "calls", "results"}]), name


@pytest.mark.parametrize("variable", ["tools", "xml_tools"])
def test_only_past_calls_are_supplied_where_only_they_are_lacking(chat, variable):
    source = EXPLAINS.replace("tools", variable)
    result = chat(
        source, [user("a"), assistant(None, tool_calls=[FIRST]), result_of(FIRST, "b")], tools=TOOLS
    )
    expected = [user("a"), assistant(HERMES), result_of(FIRST, "b")]
    assert (result["format"], result["text"]) == (
        "hermes",
        jinja2_text(source, expected, **{variable: TOOLS}),
    )


def test_reasoning_is_opened_after_a_supplied_call_only_if_the_model_is_to_reason(chat):
    source = (
        EXPLAINS + "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"
    )
    used = [user("a"), assistant(None, tool_calls=[FIRST]), result_of(FIRST, "b")]

    def opening(messages, **fields):
        return chat(source, messages, tools=TOOLS, **fields)["text"].split("<|im_start|>assistant\n")[-1]

    assert opening(used) == opening(used, enable_thinking=True) == "<think>\n"
    assert opening(used, enable_thinking=False) == "<think></think>"
    assert opening(used, chat_template_kwargs={"enable_thinking": False}) == "<think></think>"
    assert opening(used[:1]) == opening([*used, assistant("c"), user("d")]) == ""


def test_tools_go_into_the_system_message_of_a_template_that_reads_them_there(chat):
    source = TURNS.replace("{{ m.content }}", "{{ m.content }}{{ '[' + m.tools + ']' if m.tools }}")
    text = chat(source, [user("a")], tools=TOOLS)["text"]
    assert f"[{json.dumps([TOOLS[0]['function']])}]<|im_end|>" in text and text.count("Does it.") == 1


def test_a_template_that_never_shows_a_message_is_refused(chat):
    for source in "", "Just text.", "{{ prompt }}":
        assert "never shows a message" in chat(source)["error"]


def refusing(condition: str) -> str:
    return "{% for m in messages %}{{ raise_exception('no') if " + condition + " }}{% endfor %}"


CALLED = "(loop.previtem and loop.previtem.tool_calls)"
STRICT = {
    "a user": "{{ raise_exception('no') if not messages | selectattr('role', 'eq', 'user') | list }}",
    "no blanks": refusing("not m.content | trim and not m.tool_calls"),
    "no orphans": refusing(
        f"m.role == 'tool' and not {CALLED} and (loop.first or loop.previtem.role != 'tool')"
    ),
    "results": refusing(f"{CALLED} and m.role != 'tool' or loop.last and m.tool_calls"),
    "ids": refusing("m.role == 'tool' and m.tool_call_id | length != 9"),
    "turns": "{% for m in messages if m.role == 'user' or m.role == 'assistant' and not m.tool_calls %}"
    "{{ raise_exception('no') if m.role != loop.cycle('user', 'assistant') }}{% endfor %}",
}
HISTORIES = [
    [system("Zsummary")],
    [system("Zsummary"), assistant(None, tool_calls=[FIRST]), result_of(FIRST, "Zresult")],
    [assistant("Zanswer"), user("Zuser")],
    [user("Zuser"), assistant(None, tool_calls=[FIRST]), user("Zstop")],
    [user("Zuser"), assistant(None, tool_calls=[FIRST])],
    [user("Zuser"), assistant(None, tool_calls=[FIRST, SECOND]), result_of(SECOND, "Zresult"), user("Zstop")],
    [user("Zuser"), assistant(""), user("Zagain"), assistant(None), user(" ")],
    [system("Zsummary"), result_of(FIRST, "Zorphan"), assistant("Zanswer"), user("Zuser")],
    [user("Zuser"), assistant("Zanswer"), result_of(FIRST, "Zorphan")],
    [user("Zuser"), assistant(None, tool_calls=[FIRST]), result_of(SECOND, "Zorphan"), result_of(FIRST, "")],
    [
        user("Zuser"),
        assistant(None, tool_calls=[FIRST | {"id": None}]),
        {"role": "tool", "content": "Zresult"},
    ],
]


def check_histories(chat, source: str, name: str) -> None:
    for messages, tools in itertools.product(HISTORIES, [TOOLS, None]):
        result = chat(source, messages, tools=tools)
        assert "error" not in result, (name, messages)
        for word in (word for word in json.dumps(messages).split('"') if word.startswith("Z")):
            assert result["text"].count(word) == 1, (name, word, messages)


@pytest.mark.parametrize("rule", [*STRICT, "all"])
def test_a_strict_template_gets_a_mended_history(chat, sanitized, rule):
    check_histories(chat, STRICT.get(rule, "".join(STRICT.values())) + FAMILIES["mistral"], rule)


def test_published_templates_take_every_history(chat, published):
    for name, source in published.items():
        check_histories(chat, source, name)


def test_a_cancelled_call_says_so_only_where_a_result_is_required(chat):
    said = [
        "The call was cancelled." in chat(rule + FAMILIES["hermes"], HISTORIES[3])["text"]
        for rule in ("", STRICT["results"])
    ]
    assert said == [False, True]
