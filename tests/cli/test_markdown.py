"""Replies on a terminal, from a model that writes a byte at a time."""

import bisect
import re
import unicodedata

import pytest
from cli.screen import lines_left, on_screen
from cli.steering import saying
from cli.test_chat import Terminal
from faults.injection import fired, plan_for

TAGS = {"0": "/", "1": "b", "2": "dim", "3": "i", "4": "u", "9": "s", "36": "code"}
RULE = "─" * 45

SPANS = {
    "# Title **x**\n### Less": "<b><u>Title x</>\n<b>Less</>",
    "*a*, _b_, **c**, ***d*** ~~e~~": "<i>a</>, <i>b</>, <b>c</>, <b><i>d</> <s>e</>",
    "**a *b* c** *d **e***": "<b>a <i>b</><b> c</> <i>d <b>e</>",
    "`*a*`, `` ` ``, **`b`**": "<code>*a*</>, <code>`</>, <b><code>b</>",
    "[a b](x.org/(c)) [x.org](x.org)": "<u>a b</> <dim>(x.org/(c))</> <u>x.org</>",
    "这是**重点**。": "这是<b>重点</>。",
    r"\*a\* b\_c": "*a* b_c",
    "```c\n\tx = *a*;\n``\n```": f"<dim>── c {RULE[5:]}</>\n<code>\tx = *a*;</>\n<code>``</>\n<dim>{RULE}</>",
    "a\n\n    b = *c*": "a\n\n<code>    b = *c*</>",
}
NOT_MARKDOWN = [
    "2*3*4, a**2 + b**2, 2 * 3 * 4",
    "snake_case_name, __init__",
    "*args and **kwargs, src/*/*.c",
    r"\(x\) \\ m[i](j) [1] (2) ~5 `open",
    "#include -5 3.14 **open",
    "| no table |",
    "| nor | this |",
]
BLOCKS = """\
1. An item that is long enough to need a second line
   - and one inside it that is just as long as that
10. Ten
* * *
> A quotation that is long enough to need a second line

| Name | Year | Mark |
|:--|--:|:-:|
| C | 72 | a\\|b |
| 漢字🎉 | 2015 | x | more |

| Name | For | Against |
|---|---|---|
| C | Fast and small, runs everywhere | Memory<br>Headers |
| JavaScript | Browsers | None |

| Number | Description | Something | Otherwise | Lastly |
|-|-|-|-|-|
| 1 | a | b | c |
"""
LAID_OUT = """\
1. An item that is long enough to need a
   second line
   • and one inside it that is just as long
     as that
10. Ten
─────────────────────────────────────────────
│ A quotation that is long enough to need a
│ second line

Name    Year    Mark
──────  ────  ────────
C         72    a|b
漢字🎉  2015  x | more

Name          For              Against
────────────  ───────────────  ──────────────
C             Fast and small,  Memory
              runs everywhere  Headers
JavaScript    Browsers         None

Number: 1
Description: a
Something: b
Otherwise: c
Lastly:
"""


@pytest.fixture
def shown(wyrm, tiny):
    def run(text, *flags, **options) -> bytes:
        return on_screen(
            wyrm, "run", tiny("qwen2"), "-st", "-q", "-t", 1, "hi", *saying(text), *flags, **options
        )

    return run


def tagged(shown: bytes) -> str:
    return re.sub(r"\x1b\[(\d+)m", lambda m: f"<{TAGS[m[1]]}>", shown.decode())


def cells(line: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in line)


def test_marks_become_styles(shown):
    assert tagged(shown("\n".join(SPANS))) == "\n".join(SPANS.values()) + "\n"


def test_what_only_looks_like_a_mark_is_kept(shown):
    assert shown("\n".join(NOT_MARKDOWN)).decode().splitlines() == NOT_MARKDOWN


def test_lists_quotations_and_tables_fit_the_screen(shown):
    assert lines_left(shown(BLOCKS)) == LAID_OUT.splitlines()


def test_a_late_row_never_has_a_number_cut_in_two(shown):
    lines = lines_left(shown(f"| n | text |\n|-|-|\n| 1 | {'word ' * 12} |\n| 1234567890 | b |"))
    assert lines[-1].split() == ["1234567890", "b"] and max(map(cells, lines)) <= 45


def test_lines_break_by_cells_and_not_before_punctuation(shown):
    family, address = "👨‍👩‍👧", "https://example.org/" + "a" * 40
    text = [
        "漢" * 22 + "。字",
        "e\u0301" * 43 + " a b",
        "🎉" * 20 + family,
        "가나다 " * 7,
        f"see {address} now",
    ]
    assert lines_left(shown("\n".join(text))) == [
        *["漢" * 21, "漢。字"],
        *["e\u0301" * 43 + " a", "b"],
        *["🎉" * 20, family],
        *[("가나다 " * 6).strip(), "가나다"],
        f"see {address} now",
    ]


def test_the_same_however_the_text_is_cut(wyrm, tiny, tmp_path):
    """--continue shows the last reply all at once."""
    text = "\n".join([*SPANS, *NOT_MARKDOWN, BLOCKS])
    first = Terminal(wyrm, tmp_path, tiny("qwen2"), "-t", 1, *saying(text))
    streamed = first.enter("hi")
    first.leave()
    second = Terminal(wyrm, tmp_path, "--continue", "-t", 1)
    second.leave()
    assert "\x1b[1m" in streamed and streamed in second.opening


def test_without_colour_no_escape_is_written_and_no_mark_is_lost(shown):
    text = "# A **b** `c` [d](e.f)\n```c\nx\n```\n"
    for options in {"env": {"NO_COLOR": "1"}}, {"env": {"TERM": "dumb"}}:
        assert shown(text + "- g", **options).decode() == text + "• g\n"


def test_a_pipe_and_no_markdown_get_every_byte(wyrm, tiny, shown):
    assert wyrm("run", tiny("qwen2"), "-co", "on", "-t", 1, "hi", *saying(BLOCKS)).text == BLOCKS
    assert shown(BLOCKS, "--no-markdown").decode() == BLOCKS


def test_no_block_or_span_lets_an_escape_through(shown):
    bad = "\x1b[2J\x9b"
    text = f"**{bad}** `{bad}` [a](b/{bad})\n|{bad}|\n|-|\n|{bad}|\n```{bad}\n{bad}"
    assert tagged(shown(text)).count("?[2J?") == 7


def test_text_is_never_lost_in_silence_for_want_of_memory(wyrm, tiny):
    """The reply is rendered during the last allocations."""
    flags = ["-q", "-t", 1, "-dev", "cpu", *saying("| a |\n|-|\n| b |\n- c")]
    wyrm("chat", tiny("qwen2"), *flags, stdin=b"hi")

    def run(n):
        command = ["run", "--continue", "--no-cache", "-p", "hi", *flags]
        return on_screen(wyrm, *command, codes=(0, 1), env=plan_for(wyrm, f"memory {n}"))

    whole = run(1 << 30)
    count = bisect.bisect(range(1 << 15), False, key=lambda n: bool(run(n)) and not fired(wyrm))
    results = [run(n) for n in range(count - 40, count)]
    assert all(shown == whole or b"out of memory" in shown for shown in results)
    assert len(set(results)) > 2
