"""`wyrm template` against Jinja2."""

import json
import resource
import subprocess
from pathlib import Path

import jinja2
import pytest
from chat.reference import conversations, long_conversation, reference

VARIABLES = {
    "n": 3,
    "s": "héllo wörld 😀",
    "xs": [3, 1, 2],
    "d": {"b": 1.5, "a": [True, None], "é": {"k": "v"}},
    "users": [
        {"name": "cy", "age": 30, "tags": ["x"]},
        {"name": "Al", "age": 41, "tags": []},
        {"name": "Bo", "age": 30, "tags": ["y", "z"]},
    ],
}
LINES = (Path(__file__).parent / "snippets.txt").read_text().split("\n")
SNIPPETS = [line.translate(str.maketrans("⏎␍␉", "\n\r\t")) for line in LINES if line and line[0] != "#"]


@pytest.fixture
def arguments(tmp_path):
    def write(source: str | bytes, variables: dict) -> list:
        (tmp_path / "t.jinja").write_bytes(source.encode() if isinstance(source, str) else source)
        (tmp_path / "c.json").write_text(json.dumps(variables))
        return ["template", "--chat-template-file", tmp_path / "t.jinja", "--context", tmp_path / "c.json"]

    return write


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_the_language_matches_jinja2(wyrm, arguments):
    wrong = []
    for source in (snippet for snippet in SNIPPETS if snippet[0] != "!"):
        result = wyrm(*arguments(source, VARIABLES), code=None)
        expected = reference(source, VARIABLES)
        if (result.code, result.text) != (0, expected):
            wrong.append(f"{source!r}\n    ours: {result.text!r} {result.stderr}\n  Jinja2: {expected!r}")
    assert not wrong, "\n".join(wrong)


def test_what_jinja2_refuses_is_refused(wyrm, arguments):
    for source in (snippet[1:] for snippet in SNIPPETS if snippet[0] == "!"):
        with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
            reference(source, VARIABLES)
        assert "line 1" in wyrm.fails(*arguments(source, VARIABLES)), source


def test_published_templates_match_jinja2(wyrm, arguments, outside_data):
    for path in sorted((outside_data / "templates").glob("*.jinja")):
        source, rendered = path.read_text(), 0
        for variables in conversations(24):
            try:
                expected = reference(source, variables)
            except (jinja2.TemplateError, TypeError):
                wyrm.fails(*arguments(source, variables))
                continue
            text = wyrm(*arguments(source, variables)).text
            # Some templates show the date, and midnight may have come between the two.
            assert text == expected or text == reference(source, variables), path.name
            rendered += 1
        assert rendered >= 6, path.name


@pytest.mark.parametrize("name", ["google-gemma-4-31B-it", "Qwen3.5-4B", "LFM2.5-Instruct"])
def test_a_long_conversation_is_within_the_limits(wyrm, arguments, outside_data, name):
    source = (outside_data / "templates" / f"{name}.jinja").read_text()
    text = wyrm(*arguments(source, long_conversation(messages=2000, tools=200))).text
    assert "tool_199" in text and text.count("result") == 500


def test_errors_name_the_line_and_the_cause(wyrm, arguments):
    assert "line 3: 'role' is undefined" in wyrm.fails(*arguments("a\r\n{# \n #}{{ m.role.x }}", {"m": {}}))
    assert "line 2: no way" in wyrm.fails(*arguments("\n{{ raise_exception('no ' ~ 'way') }}", {}))
    assert "JSON object" in wyrm.fails(*arguments("", []))
    assert "64 bits" in wyrm.fails(*arguments("{{ 2 ** 64 }}", {}))
    assert "--context" in wyrm.fails("template", code=2)


GROW = "{% set ns = namespace(v=START) %}{% for i in range(100000) %}{% set ns.v = STEP %}{% endfor %}"


def grow(start: str, step: str) -> str:
    return GROW.replace("START", start).replace("STEP", step)


def test_building_piece_by_piece_is_linear(wyrm, arguments):
    """Copying the whole value for each piece would run into the limits."""
    assert wyrm(*arguments(grow("''", "ns.v + 'abcdé' ~ 1") + "{{ ns.v | length }}", {})).text == "600000"
    assert wyrm(*arguments(grow("[]", "ns.v + [i]") + "{{ ns.v | length }}", {})).text == "100000"
    walk = "{% for i in range(s | length) %}{{ s[i] }}{% endfor %}{% for k in d %}{{ d[k] }}{% endfor %}"
    variables = {"s": "é" * 50000, "d": {f"{i:05}": 1 for i in range(50000)}}
    assert wyrm(*arguments(walk, variables)).text == "é" * 50000 + "1" * 50000


RUNAWAYS = {
    "loops": ("{% for a in range(99999) %}{% set b = s.rfind('x') %}{% endfor %}", "steps"),
    "range": ("{{ range(10 ** 9) | length }}", "100000"),
    "parsing": (
        "{% set t = ' ' * 10 ** 6 ~ 1 %}{% for a in range(99999) if t | from_json %}{% endfor %}",
        "steps",
    ),
    "parsed": ("{{ ('[' + '{},' * 5000000 + '0]') | from_json }}", "256 MiB"),
    "format": (
        "{% set t = '%' ~ '0' * 10 ** 6 ~ 'd' %}{% for a in range(99999) if t % 1 %}{% endfor %}",
        "steps",
    ),
    "doubling": (grow("s", "ns.v + ns.v"), "MiB"),
    "copies": ("{% for a in range(99999) %}{% set b = [a] + range(99999) | list %}{% endfor %}", "256 MiB"),
    "macro": ("{% macro f() %}{{ [f()] | join }}{% endmacro %}{{ f() }}", "deep"),
    "recursive loop": ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "deep"),
    "brackets": ("{{ " + "[(" * 5000 + " }}", "deep"),
    "signs": ("{{ " + "not " * 5000 + "- " * 5000 + "1 }}", "deep"),
    "chain": ("{{ 1" + " | abs" * 5000 + " }}", "deep"),
    "blocks": ("{% if 1 %}" * 5000, "deep"),
    "printing": (grow("[]", "[ns.v]") + "{{ ns.v }}", "deep"),
    "json": (grow("[]", "{'k': ns.v}") + "{{ ns.v | tojson }}", "deep"),
    "cycle": ("{% set a = [] %}{% set _ = a.append(a) %}{{ a == a }}", "deep"),
}


def restrain():
    for kind, most in (
        (resource.RLIMIT_STACK, 1 << 20),
        (resource.RLIMIT_DATA, 320 << 20),
        (resource.RLIMIT_CPU, 20),
    ):
        resource.setrlimit(kind, (most, most))


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_templates_stop_within_little_stack_memory_and_time(wyrm, arguments, name):
    source, cause = RUNAWAYS[name]
    done = subprocess.run(
        [wyrm.path, *arguments(source, {"s": "a" * 100000})],
        capture_output=True,
        env=wyrm.environment(),
        preexec_fn=restrain,
    )
    assert (done.returncode, done.stdout) == (1, b"")
    assert cause in done.stderr.decode()
