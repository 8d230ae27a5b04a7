"""Values of random schemas, written in each call format with shuffled keys, come back unchanged."""

import contextlib
import json
import random

import jsonschema
import pytest
from chat.harness import FAMILIES
from chat.test_replies import written

KEYS = ["path", "pat", "n", "Great Aunt", "x-id", "og:title", "été", "a.b", "$ref", "name", "k9", "true"]
TEXTS = ["", "a b", "12", "null", "True", "[1]", 'q"\\', "it's", "\none\ntwo\n", " é世😀 ", "{x: 1}, ]]>"]
TEXTS += [
    "<tool_call>",
    "7</parameter></job>",
    "a</param>b</arg_value></c>",
    "<parameter=n>\n</function>\n.",
]
NUMBERS = [0, 7, 0.5, 37.774929123456, 2.5e-07, 99.9999]


class Maker:
    """Each method gives a schema, and a function that makes its values."""

    def __init__(self, seed: int):
        self.rng, self.definitions = random.Random(seed), {}

    def one_of(self, schema, values):
        return schema, lambda: self.rng.choice(values)

    def scalar(self):
        listed = self.rng.sample([*TEXTS[:8], 3, None, False], 3)
        return self.rng.choice(
            [
                self.one_of({"type": "string"}, TEXTS),
                self.one_of({"type": "string", "maxLength": 60}, TEXTS),
                self.one_of({"type": "string", "pattern": r"^\d+(-\w+)?$"}, ["12", "3-a_b"]),
                self.one_of({"type": ["string", "null"]}, [None, *TEXTS]),
                self.one_of({"type": "integer"}, [0, -3, 2**63 - 1]),
                self.one_of({"type": "number", "minimum": 0, "exclusiveMaximum": 100}, NUMBERS),
                self.one_of({"type": "boolean"}, [True, False]),
                self.one_of({"enum": listed}, listed),
                self.one_of({}, [1.5, "a b", [None, {"k": "v"}]]),
            ]
        )

    def shuffled(self, members: dict) -> dict:
        return dict(self.rng.sample(list(members.items()), len(members)))

    def record(self, depth: int, fixed: dict | None = None):
        keys = self.rng.sample(KEYS, self.rng.randrange(1, 9 if depth > 1 else 4))
        members = {key: self.value(depth - 1) for key in keys}
        required = [key for key in keys if self.rng.random() < 0.5]
        for key, value in (fixed or {}).items():
            members[key] = self.one_of({"const": value}, [value])
            required.append(key)
        schema = {
            "type": "object",
            "properties": {k: s for k, (s, _) in members.items()},
            "required": required,
        }
        if self.rng.random() < 0.3:
            others = self.value(0)
            schema["additionalProperties"] = others[0]
            members |= {key: others for key in self.rng.sample(KEYS, 2) if key not in members}
        return schema, lambda: self.shuffled(
            {key: make() for key, (_, make) in members.items() if key in required or self.rng.random() < 0.6}
        )

    def mapping(self, depth: int):
        inner, make = self.value(depth - 1)
        form = self.rng.choice([{"additionalProperties": inner}, {"patternProperties": {".*": inner}}])
        form = self.rng.choice([form, {"properties": {}}])
        return {"type": "object", **form}, lambda: {key: make() for key in self.rng.sample(KEYS, 3)}

    def union(self, keyword: str, branches: list):
        return {keyword: [schema for schema, _ in branches]}, lambda: self.rng.choice(branches)[1]()

    def reference(self, target):
        name = f"d/{len(self.definitions)}"
        self.definitions[name] = {"anyOf": [target[0]]}
        return {"$ref": f"#/$defs/{name.replace('/', '~1')}/anyOf/0"}, target[1]

    def object(self, depth: int):
        kind = self.rng.randrange(6)
        if kind == 0:
            return self.union("oneOf", [self.record(depth, {"kind": name}) for name in "ab"])
        if kind == 1:
            schema, make = self.reference(self.record(depth))
            return {"allOf": [schema, {"type": "object"}]}, make
        return self.mapping(depth) if kind == 2 else self.record(depth)

    def value(self, depth: int):
        kind = self.rng.randrange(7 if depth > 0 else 4)
        if kind == 3:
            return self.union("anyOf", [self.scalar(), self.reference(self.scalar())])
        if kind == 4:
            items, make = self.value(depth - 1)
            return {"type": "array", "items": items}, lambda: [make() for _ in range(self.rng.randrange(3))]
        return self.object(depth) if kind > 4 else self.scalar()


def is_ambiguous_unquoted(validator, arguments: dict) -> bool:
    """Whether a string spells another value that would do as well, which no parser could tell apart."""
    for key, value in arguments.items():
        with contextlib.suppress(AttributeError, ValueError):
            if validator.is_valid(arguments | {key: json.loads(value.lower())}):
                return True
    return False


@pytest.mark.parametrize("family", FAMILIES)
def test_values_of_random_schemas(chat, family):
    source, tried = FAMILIES[family], 0
    for seed in range(30):
        maker = Maker(seed)
        schema, make = maker.object(2)
        schema = schema | {"$defs": maker.definitions}
        validator = jsonschema.Draft202012Validator(schema)
        values = [make() for _ in range(4)]
        assert all(map(validator.is_valid, values))
        if family in ("qwen-xml", "minicpm", "key-value"):
            values = [value for value in values if not is_ambiguous_unquoted(validator, value)]
        texts = [written(chat, source, [("f", value)]) for value in values]
        tools = [
            {"type": "function", "function": {"name": "f", "parameters": schema, "strict": seed % 2 == 0}}
        ]
        result = chat(source, replies=texts, tools=tools, tool_choice="required", every_split=False)
        for value, reply in zip(values, result["replies"], strict=True):
            assert reply["allowed"] and not reply["in_call"] and "problem" not in reply, (schema, reply)
            assert json.dumps(reply["parsed"].calls) == json.dumps([("f", value)]), (schema, reply)
        tried += len(values)
    assert tried > 75
