"""How many valid values a schema's grammar forbids, and how many invalid ones it admits.

cmake --build build --target text_driver
python3 bench/schemas.py build/text_driver MODEL.gguf jsonschemabench/maskbench/data

The data is that of https://github.com/guidance-ai/jsonschemabench: real schemas, each with valid and invalid
values. A valid value is first stripped of the undeclared keys that the grammar leaves out on purpose.
"""

import argparse
import json
import random
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]


def follow(root: Json, reference: str) -> Any:
    target: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        target = target[int(key)] if isinstance(target, list) else target.get(key, {})
    return target


def parts_of(root: Json, schemas: list[Any]) -> list[Json]:
    """The schemas, and all that they refer to or combine."""
    parts: dict[int, Json] = {}
    while schemas:
        schema = schemas.pop()
        if isinstance(schema, dict) and id(schema) not in parts:
            parts[id(schema)] = schema
            schemas += [follow(root, schema["$ref"])] if "$ref" in schema else []
            schemas += [branch for key in ("allOf", "anyOf", "oneOf") for branch in schema.get(key, [])]
    return list(parts.values())


def declared(root: Json, schemas: list[Any], value: Any) -> Any:
    parts = parts_of(root, list(schemas))
    if isinstance(value, list):
        return [declared(root, [part.get("items") for part in parts], item) for item in value]
    if not isinstance(value, dict):
        return value
    listed = [part.get("properties", {}) for part in parts]
    others = [
        part["additionalProperties"] for part in parts if part.get("additionalProperties", False) is not False
    ]
    others += [schema for part in parts for schema in part.get("patternProperties", {}).values()]
    required = [key for part in parts for key in part.get("required", [])]
    return {
        key: declared(root, [each[key] for each in listed if key in each] or others, inner)
        for key, inner in value.items()
        if others or not any(listed) or key in required or any(key in each for each in listed)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ["program", "vocabulary", "data"]:
        parser.add_argument(name, type=Path)
    parser.add_argument("--schemas", type=int, default=2000)
    args = parser.parse_args()
    driver = subprocess.Popen([args.program, args.vocabulary], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(values: list[Any] | None = None, **request: Any) -> Json:
        assert driver.stdin and driver.stdout
        if values is not None:
            request["texts"] = [list(json.dumps(value, ensure_ascii=False).encode()) for value in values]
        driver.stdin.write(json.dumps(request).encode())
        driver.stdin.flush()
        return dict(json.loads(driver.stdout.readline()))

    paths = sorted(args.data.glob("*.json"))
    random.Random(1).shuffle(paths)
    counts: Counter[str] = Counter()
    for case in (json.loads(path.read_text()) for path in paths):
        if counts["schemas"] == args.schemas:
            break
        if not case.get("tests"):
            continue
        schema, tests = case["schema"], case["tests"]
        values = [declared(schema, [schema], t["data"]) if t["valid"] else t["data"] for t in tests]
        gbnf = ask(schema=json.dumps(schema)).get("gbnf", "root ::= []")
        matches = ask(values, gbnf=gbnf).get("matches") or [False] * len(values)
        problems = ask(values, schema=json.dumps(schema)).get("problems") or [None] * len(values)
        counts["schemas"] += 1
        for test, value, match, problem in zip(tests, values, matches, problems, strict=True):
            passes = match and not problem
            if test["valid"]:
                counts.update(
                    {"valid": 1, "stripped": int(value != test["data"]), "forbidden": int(not passes)}
                )
            else:
                counts.update({"invalid": 1, "matched": int(match), "passed the check too": int(passes)})
    print(*(f"{name}: {count}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
