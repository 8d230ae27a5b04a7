"""CPU time and peak memory of handling text, at the usual size of a request and at ten times that.

cmake --build build --target bench_scaling
python3 bench/scaling.py build/bench_scaling MODEL.gguf TEMPLATE.jinja
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TEXT = (ROOT / "tools" / "prose.txt").read_text() + (ROOT / "examples" / "generate.c").read_text()
Json = dict[str, Any]


def text(size: int) -> str:
    return (TEXT * (size // len(TEXT) + 1))[:size]


def tool(number: int, parameters: Json) -> Json:
    function = {"name": f"tool_{number}", "description": text(1500), "parameters": parameters}
    return {"type": "function", "function": function}


def flat_tool(number: int) -> Json:
    kinds: list[Json] = [{"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}]
    kinds += [{"type": "string", "enum": ["fast", "slow"]}, {"type": "array", "items": {"type": "string"}}]
    properties = {f"key_{i}": kind | {"description": text(100)} for i, kind in enumerate(kinds)}
    return tool(number, {"type": "object", "properties": properties, "required": ["key_0"]})


def long_prompt(scale: int) -> Json:
    return {"messages": [{"role": "user", "content": text(32_000 * scale)}]}


def many_tools(scale: int) -> Json:
    return long_prompt(0) | {"tools": [flat_tool(i) for i in range(20 * scale)]}


def wide_tool(scale: int) -> Json:
    """Arguments that share a definition, as Pydantic and Zod write them."""
    count = 20 * scale
    shared = {"type": "object", "properties": {f"field_{i}": {"type": "string"} for i in range(count)}}
    uses: list[Json] = [{"$ref": "#/$defs/shared"}, {"anyOf": [{"$ref": "#/$defs/shared"}, {"type": "null"}]}]
    properties = {f"key_{i}": uses[i % 2] | {"description": text(100)} for i in range(count)}
    parameters = {"type": "object", "properties": properties, "$defs": {"shared": shared}}
    return long_prompt(0) | {"tools": [tool(0, parameters)]}


def conversation(scale: int) -> Json:
    messages: list[Json] = []
    for number in range(25 * scale):
        call = {"id": f"{number:09}", "function": {"name": "tool_0", "arguments": {"key_0": "src/main.c"}}}
        messages += [
            {"role": "user", "content": text(300)},
            {"role": "assistant", "content": "", "tool_calls": [call | {"type": "function"}]},
            {"role": "tool", "tool_call_id": call["id"], "content": text(3000)},
            {"role": "assistant", "content": text(600)},
        ]
    return {"messages": [*messages, {"role": "user", "content": "Go on."}], "tools": [flat_tool(0)]}


def reply(scale: int) -> str:
    """Reasoning, text and a call, in Hermes's format and in Qwen's XML; other formats take it for text."""
    part = text(2000 * scale)
    as_json = json.dumps({"name": "tool_0", "arguments": {"key_0": part}})
    as_xml = f"<function=tool_0>\n<parameter=key_0>\n{part}\n</parameter>\n</function>"
    return f"<think>{part}</think>{part}<tool_call>{as_json}</tool_call><tool_call>\n{as_xml}\n</tool_call>"


PROMPT_JOBS = ["request", "template", "tokens", "prompt"]
CASES: list[tuple[str, Callable[[int], Json], list[str]]] = [
    ("A prompt of 32 KB", long_prompt, PROMPT_JOBS),
    ("20 tools", many_tools, [*PROMPT_JOBS, "grammar"]),
    ("20 arguments that share a definition of 20 fields", wide_tool, ["prompt", "grammar"]),
    ("100 messages, 100 KB", conversation, PROMPT_JOBS),
    ("A reply of 8 KB", lambda _: many_tools(1), ["stream"]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ["program", "vocabulary", "template"]:
        parser.add_argument(name, type=Path)
    args = parser.parse_args()

    def measure(job: str, request: Json, scale: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, "request"), Path(folder, "reply")]
            files[0].write_text(json.dumps(request | {"bos_token": "", "eos_token": ""}))
            files[1].write_text(reply(scale))
            command = [args.program, job, args.vocabulary, args.template, *files]
            seconds, size = subprocess.check_output(command).split()
        return float(seconds) * 1e3, int(size) / 2**20

    print("| Usual size | Job | ms | ms at ten times | MiB | MiB at ten times |\n|---|---|---|---|---|---|")
    for title, make, jobs in CASES:
        for job in jobs:
            (time, memory), (more_time, more_memory) = (measure(job, make(n), n) for n in (1, 10))
            label = title if job == jobs[0] else ""
            print(f"| {label} | {job} | {time:.2f} | {more_time:.1f} | {memory:.1f} | {more_memory:.1f} |")


if __name__ == "__main__":
    main()
