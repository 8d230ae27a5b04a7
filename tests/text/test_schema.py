"""Whatever a random model generates under a schema is valid, and what is valid can be generated."""

import json
import random

import jsonschema
import pytest
from text.vocabs import SPECIAL

INTEGER, STRING, BOOLEAN = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}
TREE = {
    "type": "object",
    "properties": {"v": BOOLEAN, "kids": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}},
    "required": ["v"],
}

# Each schema, with values that it must be able to produce.
SCHEMAS = [
    ({}, [None, 1.5e-7, "é\n", [[{"a": {}}], True]]),
    ({"type": "object"}, [{}, {'a"b': [1], "": None}]),
    ({"type": ["string", "null"], "minLength": 2, "maxLength": 4}, [None, "😀😀", 'a\\"\t']),
    ({"type": "integer", "minimum": -17, "exclusiveMaximum": 1204}, [-17, 0, 999, 1203]),
    ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, [0, 2**63 - 1]),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [0.001, 1, 1.0, 2.5e-12, 0.30000000000000004]),
    ({"type": "number", "minimum": -2.5, "maximum": 0.1}, [-2.5, -2, 0, 0.1, -0.75]),
    (
        {"enum": ["a", 0.1, None, {"k": [1, "<|im_start|>"]}, 'q"@~%s']},
        [0.1, {"k": [1, "<|im_start|>"]}, 'q"@~%s'],
    ),
    ({"type": "string", "enum": ["a", "long", 3], "maxLength": 2}, ["a"]),
    ({"allOf": [{"enum": [1, 2, 3, 9]}, {"enum": [9, 3, 2]}], "maximum": 3}, [2, 3]),
    ({"const": [], "title": "t", "x-vendor": {"type": "nonsense"}}, [[]]),
    ({"properties": {"a": INTEGER, "b": STRING, "c": BOOLEAN}}, [{}, {"b": ""}, {"c": True, "a": 1}]),
    ({"type": "object", "properties": {}}, [{"year": 2019}]),
    ({"const": {"a": 1, "b": 2.0}}, [{"b": 2, "a": 1}]),
    (
        {
            "properties": {key: BOOLEAN for key in "abcd"},
            "required": ["d"],
            "minProperties": 2,
            "maxProperties": 3,
        },
        [{"d": True, "a": True}, {"c": True, "a": True, "d": True}],
    ),
    ({"type": "object", "propertyNames": {"enum": ["x", "y"]}}, [{"y": 1, "x": []}]),
    ({"allOf": [{"properties": {"a": BOOLEAN}}], "unevaluatedProperties": BOOLEAN}, [{'b"\n': True}]),
    ({"prefixItems": [INTEGER], "unevaluatedItems": False}, [[1]]),
    ({"anyOf": [{"not": {}}, BOOLEAN]}, [True]),
    ({"type": "string", "pattern": r"^\S+$", "minLength": 2, "maxLength": 3}, ["é世", "abc"]),
    ({"properties": {"a": INTEGER, "no": False}, "required": ["z"]}, [{"z": [1]}, {"a": 1, "z": 2}]),
    (
        {
            "properties": {"x": STRING, "the": STRING, "theé": STRING, "": STRING},
            "additionalProperties": BOOLEAN,
        },
        [{"x": "", "xx": True, "th": False}, {"theè": True}],
    ),
    ({"type": "object", "additionalProperties": INTEGER}, [{"a": 1, "b": 2}]),
    ({"type": "array", "items": BOOLEAN, "minItems": 2, "maxItems": 3}, [[True, False], [True] * 3]),
    ({"prefixItems": [INTEGER, STRING], "items": False, "minItems": 1}, [[1], [1, "a"]]),
    ({"prefixItems": [INTEGER, STRING], "items": BOOLEAN, "minItems": 3}, [[1, "a", True, False]]),
    ({"anyOf": [INTEGER, {"type": "array", "items": {"$ref": "#"}}]}, [3, [[1], [], [[2]]]]),
    (
        {
            "type": "object",
            "properties": {"kind": STRING},
            "required": ["kind"],
            "oneOf": [
                {"properties": {"kind": {"const": "a"}, "n": INTEGER}, "required": ["n"]},
                {"properties": {"kind": {"const": "b"}}},
            ],
        },
        [{"kind": "a", "n": 1}, {"kind": "b"}],
    ),
    (
        {
            "$defs": {"a/b c": {"properties": {"n": {"minimum": 3}}, "required": ["n"]}},
            "allOf": [
                {"$ref": "#/$defs/a~1b%20c"},
                {"properties": {"n": INTEGER | {"maximum": 5}, "s": STRING}},
            ],
        },
        [{"n": 3}, {"n": 5, "s": "x"}],
    ),
    (
        {"allOf": [{"properties": {"a": BOOLEAN}, "additionalProperties": False}, {"properties": {"b": {}}}]},
        [{}],
    ),
    (TREE, [{"v": True, "kids": [{"v": False, "kids": [{"v": True}]}, {"v": True}]}]),
    ({"type": "string", "pattern": r'^(ab|c)+\d{2,3}[^\sa-z]?["\\]\.$'}, ['abc12".', "c123É\\."]),
    ({"type": "string", "pattern": r"^x\w|\S$"}, ["x_ ", "a!"]),
    ({"type": "string", "format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000"]),
    ({"type": "string", "format": "date-time"}, ["2026-12-31T23:59:01.5+01:00"]),
]


def matches(ask, gbnf, texts, **options):
    return ask(gbnf=gbnf, texts=[list(text.encode()) for text in texts], **options)["matches"]


def to_gbnf(ask, schema, **options):
    reply = ask(schema=json.dumps(schema), **options)
    assert reply["warnings"] == []
    return reply["gbnf"]


def check_generation(ask, schema, runs):
    reply = ask(gbnf=to_gbnf(ask, schema), runs=runs)
    finished = [bytes(output).decode() for output in reply["outputs"] if output is not None]
    assert len(finished) >= runs // 2
    assert reply["warnings"] == []
    assert reply["allocations"] == 0
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker(["uuid"]))
    for text in finished:
        validator.validate(json.loads(text))


@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_schema(ask, schema, values):
    check_generation(ask, schema, runs=30)
    styles = [{}, {"separators": (",", ":")}, {"indent": 2}]
    texts = [json.dumps(value, ensure_ascii=False, **style) for value in values for style in styles]
    assert matches(ask, to_gbnf(ask, schema), texts) == [True] * len(texts)


def test_the_tools_of_a_real_client(ask, outside_data):
    request = json.loads(next((outside_data / "client-requests").glob("*first-turn.json")).read_text())
    for tool in request["tools"]:
        check_generation(ask, tool["function"]["parameters"], runs=10)


def test_bounds_admit_exactly_the_numbers_between_them(ask):
    rng = random.Random(1)
    for _ in range(40):
        scale = rng.choice([1, 100])
        low, high = sorted(rng.randint(-(10 ** rng.randint(1, 7)), 10 ** rng.randint(1, 7)) for _ in range(2))
        near = [edge + step for edge in (low, high + 2, 0) for step in (-100, -10, -1, 0, 1, 10, 100)]
        numbers = [n if scale == 1 else n / scale for n in near + [rng.randint(low, high) for _ in range(9)]]
        schema = {
            "type": "integer" if scale == 1 else "number",
            rng.choice(["minimum", "exclusiveMinimum"]): low / scale,
            rng.choice(["maximum", "exclusiveMaximum"]): (high + 2) / scale,
        }
        expected = [jsonschema.Draft202012Validator(schema).is_valid(n) for n in numbers]
        assert matches(ask, to_gbnf(ask, schema), map(str, numbers)) == expected, schema


def test_each_key_comes_once_and_none_that_is_required_is_missing(ask):
    keys = [f"k{i}" for i in range(100)]
    gbnf = to_gbnf(ask, {"properties": dict.fromkeys(keys, INTEGER), "required": keys[:70]})
    random.Random(1).shuffle(keys)
    lists = [
        keys,
        [*keys, "k99"],
        [key for key in keys if key != "k69"],
        [key for key in keys if key != "k70"],
    ]
    texts = ["{" + ", ".join(f'"{key}": 1' for key in listed) + "}" for listed in lists]
    assert matches(ask, gbnf, texts) == [True, False, False, True]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"patternProperties": {"^x-": INTEGER}, "additionalProperties": False},
            {"x-a": 1},
            [{"x-a": ""}, {"a": 1}],
        ),
        (
            {"patternProperties": {".*": INTEGER}, "properties": {"a": {}}},
            {"b": 1, "a": 1},
            [{"a": ""}, {"b": ""}],
        ),
        ({"propertyNames": {"pattern": "^[a-z]+$"}, "type": "object"}, {"ab": 1}, [{"A": 1}]),
        ({"properties": {"a": {}}, "if": True, "then": {"required": ["b"]}}, {"b": 1}, [{"c": 1}]),
        (
            {"properties": {"a": STRING | {"required": True, "nullable": True, "enum": None}}},
            {"a": None},
            [{}],
        ),
    ],
)
def test_keywords_that_name_keys(ask, schema, good, bad):
    gbnf = ask(schema=json.dumps(schema))["gbnf"]
    assert matches(ask, gbnf, map(json.dumps, [good, *bad])) == [True] + [False] * len(bad)


def test_nested_unions_may_be_told_apart_last(ask):
    """There are 5 to the power of 40 readings until the first `kind`."""
    branches = [
        {"properties": {"kind": {"const": k}, "left": {"$ref": "#"}, f"only{k}": BOOLEAN}} for k in range(5)
    ]
    texts = []
    for wrong_at in None, 0, 20, 39:
        value = {}
        for level in range(40):
            value = {"left": value, "kind": level % 5, f"only{(level + (level == wrong_at)) % 5}": True}
        texts.append(json.dumps(value))
    reply = ask(gbnf=to_gbnf(ask, {"anyOf": branches}), texts=[list(text.encode()) for text in texts])
    assert (reply["matches"], reply["warnings"]) == ([True, False, False, False], [])


def test_whitespace_and_free_nesting_are_bounded(ask):
    texts = [
        "[" * 32 + "]" * 32,
        "[" * 33 + "]" * 33,
        "[\n" + " " * 40 + "]",
        "[\n" + " " * 41 + "]",
        "[\n\n]",
        " 1",
    ]
    assert matches(ask, to_gbnf(ask, {}), texts) == [True, False, True, False, False, False]


def test_escapes_are_whole_characters(ask):
    texts = [r'"\ud83d\ude00"', r'"\u00e9"', r'"\ud83d"', r'"\u0000"', r'"\x"', '"\n"', r'"\u00e9a"']
    assert matches(ask, to_gbnf(ask, STRING | {"maxLength": 1}), texts) == [True, True] + [False] * 5


def test_an_undeclared_key_cannot_stand_in_for_a_declared_one(ask):
    gbnf = to_gbnf(ask, {"properties": {"ab": STRING}, "additionalProperties": True})
    texts = ['{"a":1}', '{"abc":1}', '{"ab":1}', r'{"\u0061b":1}', '{"ab":"","ab":1}']
    assert matches(ask, gbnf, texts) == [True, True, False, False, False]


def test_schemas_join_into_one_grammar(ask):
    outer = {"properties": {"p": {"$ref": "#/$defs/n"}}, "$defs": {"n": BOOLEAN}}
    gbnf = 'root ::= "A" one | "B" two\n' + to_gbnf(ask, TREE, name="one")
    gbnf += to_gbnf(ask, outer, name="two", pointer="#/properties/p", python=True)
    texts = ['A{"v":true}', "Btrue", "BFalse", 'A{"v":True}', "B{}"]
    assert matches(ask, gbnf, texts) == [True, True, True, False, False]


def test_strings_between_quote_tokens(ask):
    gbnf = to_gbnf(ask, {"properties": {"s": STRING, "e": {"enum": ["x"]}}, "required": ["s"]}, quote='<|"|>')
    texts = ['{s:Qa"\n\\Q}', "{s:QQ,e:QxQ}", "{s:QQ,e:QyQ}", '{"s":QQ}']
    texts = [text.replace("Q", '<|"|>') for text in texts]
    assert matches(ask, gbnf, texts, flags=SPECIAL) == [True, True, False, False]


@pytest.mark.parametrize(
    "schema", [{"not": INTEGER}, {"uniqueItems": True}, {"pattern": "(?=a)b"}, {"not": False}]
)
def test_a_keyword_that_is_not_enforced_is_named(ask, schema):
    reply = ask(schema=json.dumps(schema))
    assert len(reply["warnings"]) == 1
    assert f"'{next(iter(schema))}' is not enforced" in reply["warnings"][0]
    assert "error" not in ask(gbnf=reply["gbnf"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ('{"items":' * 3000 + "{}" + "}" * 3000, "not JSON"),
        ("3", "neither an object nor a boolean"),
        ('{"type": "text"}', "unknown type 'text'"),
        ('{"$ref": "#/$defs/gone"}', "'#/$defs/gone', which is not in it"),
        ('{"pattern": "a{3,1}"}', "'pattern' cannot be obeyed"),
        ('{"const": 18446744073709551615}', "'const' cannot be obeyed"),
        ('{"$dynamicRef": "#node"}', "'$dynamicRef' cannot be obeyed"),
        ('{"minimum": "30"}', "'minimum' must be a number"),
        ('{"items": {"maxLength": -1}}', "'maxLength' must be a whole number"),
        ('{"required": "a"}', "'required' must be an array"),
        ('{"anyOf": {"type": "null"}}', "'anyOf' must be an array"),
        ('{"$ref": "other.json"}', "which is not in it"),
        (json.dumps({"allOf": [{"anyOf": [{"minimum": i} for i in range(9)]}] * 9}), "too large"),
    ],
    ids=range(14),
)
def test_a_bad_schema_is_refused(ask, text, message):
    assert message in ask(schema=text)["error"]


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        INTEGER | {"minimum": 1.2, "maximum": 1.8},
        {"required": ["a"], "properties": {"a": {"$ref": "#"}}},
    ],
)
def test_a_schema_without_values_is_refused(ask, schema):
    assert "no text can satisfy" in ask(gbnf=to_gbnf(ask, schema))["error"]
