"""Stop strings, and how a reply that was cut short is reported."""

import pytest
from chat.harness import FAMILIES, user
from chat.test_replies import THINKING, TOOLS, written


def test_a_stop_string_matches_only_in_the_answer(chat, sanitized):
    text = "I end before END.\n</think>\n\nBlue. EN\nEND red"
    reply = chat.reply(THINKING, text, stop=["END"])
    assert (reply["parsed"].reasoning, reply["parsed"].content) == ("I end before END.", "Blue. EN\n")
    assert reply["released"] == text.removesuffix("END red")
    whole = chat.reply(THINKING, text, stop=["END"], reasoning_format="none")
    assert whole["parsed"].content == reply["released"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stop_string_never_cuts_a_call(chat, sanitized, family):
    calls = [("read", {"path": "a END\nb"})]
    call = written(chat, FAMILIES[family], calls)
    texts = [f"EN\n{call}", f"EN{call}", f"No END {call}"]
    replies = chat(FAMILIES[family], replies=texts, tools=TOOLS, stop=["END", "\n", "read"])["replies"]
    assert [(r["parsed"].content, r["parsed"].calls, r["released"], r["in_call"]) for r in replies] == [
        ("EN", calls, texts[0], False),
        ("EN", calls, texts[1], False),
        ("No ", [], "No ", False),
    ]


def test_a_stop_string_is_found_in_what_was_held_back_to_the_end(chat):
    assert chat.reply(FAMILIES["hermes"], "Blue.\n", tools=TOOLS, stop=["\n"])["released"] == "Blue."


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_complete_only_with_all_its_arguments(chat, family):
    values = {"path": "a}", "limit": 12, "tags": ["b"]}
    whole = written(chat, FAMILIES[family], [("read", values)])
    cuts = chat(FAMILIES[family], replies=[whole[:n] for n in range(len(whole) + 1)], tools=TOOLS, cut=True)[
        "replies"
    ]
    for cut in cuts:
        assert cut["in_call"] or cut["parsed"].calls in ([], [("read", values)]), cut["text"]
    assert any(cut["in_call"] for cut in cuts) and not cuts[-1]["in_call"]


def test_a_reasoning_budget_never_ends_inside_a_character(serve):
    """The grammar would refuse the closing marker there. The bias makes the model write 0xE4 0xA8 0xA8."""
    running = serve()
    lead, tail = running("/tokenize", {"content": "䨟"})["tokens"][:2]
    request = {"messages": [user("Hi")], "enable_thinking": True, "max_tokens": 60, "temperature": 0}
    request |= {
        "logit_bias": [[lead, 100], [tail, 50]],
        "response_format": {"type": "json_schema", "schema": {"const": 7}},
    }
    for budget in 1, 2, 3:
        message = running("/v1/chat/completions", request | {"reasoning_budget": budget})["choices"][0][
            "message"
        ]
        assert (message["reasoning_content"], message["content"].strip()) == ("䨨", "7")
