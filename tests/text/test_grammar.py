"""GBNF: its notation, tokens, triggers and limits."""

import itertools
import random
import re

import pytest
from text.vocabs import SPECIAL


def matching(ask, gbnf, texts, **options):
    reply = ask(gbnf=gbnf, texts=[list(text.encode()) for text in texts], **options)
    return [text for text, matched in zip(texts, reply["matches"], strict=True) if matched]


def random_expression(rng, depth):
    """The same language as GBNF and as a regular expression."""
    if depth == 0:
        return rng.choice(
            [('"a"', "a"), ('"ab"', "ab"), ('""', ""), ("[^a]", "[^a]"), (".", "."), ("[b-é]", "[b-é]")]
        )
    (a, a_re), (b, b_re) = random_expression(rng, depth - 1), random_expression(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "{0}", "{,2}"])
    return rng.choice(
        [
            (f"{a} {b}", a_re + b_re),
            (f"({a} | {b})", f"(?:{a_re}|{b_re})"),
            (f"({a}){count}", f"(?:{a_re}){count}"),
        ]
    )


def test_random_grammars_agree_with_regular_expressions(ask):
    rng = random.Random(1)
    texts = ["".join(letters) for n in range(4) for letters in itertools.product("abé", repeat=n)] + [
        "abab",
        "aaaaa",
    ]
    for _ in range(40):
        gbnf, pattern = random_expression(rng, 4)
        assert matching(ask, f"root ::= {gbnf}", texts) == [t for t in texts if re.fullmatch(pattern, t)], (
            gbnf
        )


@pytest.mark.parametrize(
    ("gbnf", "good", "bad"),
    [
        (
            '\ufeff# sums\r\nroot ::= t ("+"\r\n t)* # more\r\nt ::=\r\n\t[0-9] | "(" root ")"',
            ["1+(2+(3))"],
            ["1+", "(1"],
        ),
        (r'root ::= "\x41\u00e9\U0001F600\n\"\\" [\]\-^-]', ['Aé😀\n"\\]', 'Aé😀\n"\\-'], ['Aé😀\n"\\a']),
        (
            r"root ::= [\u07FE-\U00010001]",
            ["\u07ff", "\u0800", "\ud7ff", "\ue000", "\U00010001"],
            ["\u07fd", "\U00010002"],
        ),
        ('root ::= &("a" "b"? "c"*) % ","', ["a", "c,b,a,c"], ["", "b", "a,a", "a,b,b", "ab", "a,"]),
        ('root ::= &{2,3}("a" [b-d]* &("x" "y"))', ["ayx", "xyba"], ["a", "xay", "bbaxy"]),
        ('root ::= "a" | "b" endless\nendless ::= "b" endless', ["a"], ["b", "bb"]),
        ('root ::= ("a"?){3,1000000000} "b"', ["b", "aaaab"], ["a"]),
        ('root ::= "(" root ")" | ""', ["(" * 9000 + ")" * 9000], ["(" * 9000 + ")" * 8999]),
        ('root ::= [^"]{20000} "."', ["é" * 20000 + "."], ["é" * 19999 + ".", "é" * 20001 + "."]),
        ("root ::= <|im_start|> !<[6]>* <[6]>", ["<|im_start|>é<s>[CALL]"], ["<|im_start|>[CALL]x[CALL]"]),
        ('root ::= "x[CALL]" .*', ["x[CALL]<b>"], ["x[CALL]<|im_start|>"]),
        (
            "root ::= <tool_call> .* </tool_call>",
            ["<tool_call>a</tool_call>"],
            ["<tool_call></tool_call></tool_call>"],
        ),
        ('root ::= "a" <|im_end|> | "b" <|im_end|> "c"', ["a<|im_end|>"], ["a", "a</s>", "b<|im_end|>c"]),
    ],
    ids=range(13),
)
def test_notation(ask, gbnf, good, bad):
    assert matching(ask, gbnf, good + bad, flags=SPECIAL) == good


def test_a_lazy_grammar_begins_at_its_trigger(ask):
    gbnf = 'root ::= "aab" [0-9] | "the" "!" | <[6]> "x" | <tool_call> "y"'
    good = ["", "free <s> aa th", "aaaab1", "aa<s>b", " the!", "hi[CALL]x", "<tool_call>y"]
    bad = ["aaab", "aab1 more", "aaabx", " the ", "hi[CALL]", "[CALL]y", "<tool_call>x"]
    triggers = ["aab", "the", "[CALL]", "<tool_call>"]
    assert matching(ask, gbnf, good + bad, flags=SPECIAL, triggers=triggers) == good
    assert "cannot begin with its trigger 'zz'" in ask(gbnf=gbnf, triggers=["zz"])["error"]
    assert "trigger is empty" in ask(gbnf=gbnf, triggers=[""])["error"]


def test_only_utf8_is_generated(ask):
    outputs = ask(gbnf=r"root ::= [^\x00-\x7F]{8} .{8}", runs=100)["outputs"]
    assert {len(bytes(output).decode()) for output in outputs} == {16}


def test_readings_that_double_with_each_byte_are_all_followed(ask):
    texts = ["a" * 40 + "bc" * n for n in (19, 20, 21)]
    assert matching(ask, 'root ::= "a" root "b" | "a" root "c" | ""', texts) == [texts[1]]


def test_an_explosive_grammar_is_cut_down_and_says_so(ask):
    reply = ask(gbnf="root ::= &(" + '"a"? ' * 20 + ') "b"', texts=[list(b"a" * 12)])
    assert reply["matches"] == [False]
    assert len(reply["warnings"]) == 1
    assert "too ambiguous" in reply["warnings"][0]


@pytest.mark.parametrize(
    ("gbnf", "message"),
    [
        ("", "no rule 'root'"),
        ("root ::= other", "no rule 'other'"),
        ('root = "a"', "line 1 of the grammar has 'root = \"a\"' where it needs a rule"),
        ('root ::= "a"\nb ::= "open', "ends on line 2 where it needs a closing"),
        ("root ::= [a-", "a closing ']'"),
        ("root ::= [z-a]", "from low to high"),
        ('root ::= "\\', "an escape"),
        ('root ::= "\\q"', "an escape"),
        ('root ::= "\\U00110000"', "an escape"),
        ('root ::= ("a"', "needs ')'"),
        ('root ::= "a"{3,2}', "a count"),
        ("root ::= <nope>", "one of this model's tokens"),
        ("root ::= <[99999999999999999999]>", "one of this model's tokens"),
        ('root ::= sum\nsum ::= "x"? sum "+" | "1"', "'sum' is left-recursive"),
        ('root ::= "a" root', "no text can satisfy"),
        ("root ::= " + "(" * 100000, "fewer nested"),
        ('root ::= "' + "a" * 600000 + '"', "more than 1048576 parts"),
    ],
    ids=range(17),
)
def test_a_bad_grammar_is_refused(ask, gbnf, message):
    assert message in ask(gbnf=gbnf)["error"]


def test_a_lazy_grammar_may_wait_again(ask):
    gbnf = 'root ::= "<" ("1>" | . ^)'
    texts = ["a<b", "<b<1>", "<<1>", "<12", "<<12", "<b<1>c"]
    assert matching(ask, gbnf, texts, triggers=["<"]) == texts[:3]
    assert "no triggers" in ask(gbnf=gbnf)["error"]
    assert "left-recursive" in ask(gbnf='root ::= &("a" root?)')["error"]
