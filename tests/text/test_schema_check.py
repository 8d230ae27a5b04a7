"""The check of finished output agrees with Python's jsonschema, and names the keyword."""

import json
import random

import jsonschema
import pytest

KEYS = ["a", "b", "ab", "x1"]
SCALARS = [None, True, 0, 1, 1.0, 2.5, 6, "", "a", "ab1", "éé"]
TYPES = ["object", "array", "string", "integer", "number", "boolean", "null"]


def problems(ask, schema, values):
    return ask(schema=json.dumps(schema), texts=[list(json.dumps(value).encode()) for value in values])


def random_value(rng, depth=2):
    kind = rng.randrange(3 if depth else 1)
    if kind == 1:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return (
        {k: random_value(rng, 0) for k in rng.sample(KEYS, rng.randrange(4))} if kind else rng.choice(SCALARS)
    )


def random_schema(rng, depth=2):
    def one():
        return random_schema(rng, depth - 1) if depth and rng.random() < 0.85 else rng.random() < 0.6

    forms = {
        "type": lambda: rng.sample(TYPES, 4),
        "enum": lambda: [random_value(rng, 1) for _ in range(9)],
        "pattern": lambda: rng.choice(["^a", "(?=.*1)b", "^..$"]),
        "required": lambda: rng.sample(KEYS, 1),
        "dependentRequired": lambda: {"a": ["b"]},
        "uniqueItems": lambda: True,
        "multipleOf": lambda: rng.choice([2, 0.5]),
        "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems "
        "minProperties maxProperties minContains maxContains": lambda: rng.randrange(3),
        "properties dependentSchemas": lambda: {key: one() for key in rng.sample(KEYS, 2)},
        "patternProperties": lambda: {"^a": one(), "[b1]": one()},
        "allOf anyOf oneOf prefixItems": lambda: [one(), one()],
        "not if then else items contains additionalProperties propertyNames unevaluatedItems "
        "unevaluatedProperties": one,
    }
    keywords = {keyword: make for names, make in forms.items() for keyword in names.split()}
    return {
        keyword: keywords[keyword]()
        for keyword in rng.sample(list(keywords), rng.randrange(1, 3 + 2 * depth))
    }


def test_random_schemas(ask):
    rng, verdicts = random.Random(1), []
    for _ in range(150):
        schema, values = random_schema(rng), [random_value(rng) for _ in range(20)]
        expected = list(map(jsonschema.Draft202012Validator(schema).is_valid, values))
        reply = problems(ask, schema, values)
        if "no text can satisfy" not in reply.get("error", ""):
            assert [problem is None for problem in reply["problems"]] == expected, schema
            verdicts += expected
    assert 500 < sum(verdicts) < len(verdicts) - 500


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"oneOf": [{"type": "integer"}, {"minimum": 2}]}, 1, 3),
        ({"dependencies": {"a": ["b"]}}, {"b": 1}, {"a": 1}),
        ({"unevaluatedProperties": False, "allOf": [{"properties": {"a": {}}}]}, {"a": 1}, {"b": 1}),
        (
            {"not": {"$ref": "#/$defs/a"}, "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}], "const": 1}}},
            2,
            1,
        ),
        ({"format": "date"}, "2000-02-29", "1900-02-29"),
    ],
)
def test_the_keyword_is_named(ask, schema, good, bad):
    reply = problems(ask, schema, [good, bad])
    assert reply["problems"][0] is None and f"'{next(iter(schema))}'" in reply["problems"][1]
    assert reply["warnings"] == []


def test_the_work_is_bounded(ask):
    nested = json.loads("[" * 400 + "]" * 400)
    assert "too large or deep" in problems(ask, {"items": {"$ref": "#"}}, [nested])["problems"][0]
    assert "too large or deep" in problems(ask, {"pattern": "^(?=a)(a+)+$"}, ["a" * 60 + "b"])["problems"][0]
