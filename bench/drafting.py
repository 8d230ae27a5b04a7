#!/usr/bin/env python3
"""Measure generation with and without drafts: rewriting a file, sampled prose, and several clients at once.

    drafting.py build/wyrm MODEL [--draft-model FILE] [--rounds N] [--only TASK...] [-- FLAGS FOR THE SERVER]

A draft model adds greedy prose, fresh code, and prose with a copy of it that is never right. Exits with 1 if
greedy text differs, the rewrite gains under 1.5 times, greedy prose under 1.3 or code under 1.8, or any other
task loses more than 3%. Each figure is also given by the server's CPU time, which a busy machine disturbs
less.
"""

import argparse
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from serving import Json, Server, serving

import gguf

FILE = '''\
import csv
import sys
from pathlib import Path

LOW_STOCK = 5


def read_items(path):
    """Return one dictionary for each row of the file."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def total_value(items):
    """Add up the price of everything on the shelves."""
    return sum(float(item["price"]) * int(item["count"]) for item in items)


def running_out(items):
    """List the names that should be ordered again."""
    return sorted(item["name"] for item in items if int(item["count"]) < LOW_STOCK)


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: stock.py FILE.csv")
    items = read_items(sys.argv[1])
    print(f"{len(items)} items, worth {total_value(items):.2f}")
    for name in running_out(items):
        print("order more:", name)


if __name__ == "__main__":
    main()
'''
EDIT = f"```python\n{FILE}```\n\nRewrite this whole file with LOW_STOCK = 12. Change nothing else."
PROSE = [
    "Write a story about a lighthouse keeper who finds a letter.",
    "Explain why the seasons change, to someone who has never thought about it.",
    "Describe a walk through a market town on a rainy morning.",
]
CODE = [
    "Write a Python function that merges two sorted lists into one sorted list. Give only the code.",
    "Write a C function that finds a value in a sorted array by binary search. Give only the code.",
    "Write a Python class for a bank account, with deposit, withdraw and balance. Give only the code.",
]


@dataclass
class Totals:
    tokens: int = 0
    drafted: int = 0
    accepted: int = 0
    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0])  # on the wall, and of CPU time
    texts: list[str] = field(default_factory=list)


def generate(server: Server, requests: list[Json], drafting: bool, totals: Totals) -> None:
    def ask(request: Json) -> Json:
        body = request | ({} if drafting else {"speculative.n_max": 0})
        return dict(json.load(server.post("/v1/chat/completions", body)))

    before = server.clocks()
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(ask, requests))
    totals.seconds = [sum(pair) for pair in zip(totals.seconds, server.since(before), strict=True)]
    for reply in replies:
        totals.tokens += reply["timings"]["predicted_n"]
        totals.drafted += reply["timings"]["draft_n"]
        totals.accepted += reply["timings"]["draft_n_accepted"]
        totals.texts.append(reply["choices"][0]["message"]["content"])


def compare(server: Server, name: str, rounds: list[list[Json]], least_gain: float) -> bool:
    off, on = Totals(), Totals()
    for number, requests in enumerate(rounds):
        # The prompts are read beforehand, and the two sides take turns to go first.
        generate(server, [request | {"max_tokens": 1} for request in requests], False, Totals())
        for drafting in (False, True) if number % 2 else (True, False):
            generate(server, requests, drafting, on if drafting else off)
    same = off.texts == on.texts
    print(f"{name}: {on.tokens} tokens, {on.accepted} of {on.drafted} drafted accepted; same text: {same}")
    gains = []
    for clock, label in enumerate(["on the wall", "by CPU time"]):
        plain, drafted = (side.tokens / side.seconds[clock] for side in (off, on))
        gains.append(drafted / plain)
        print(f"  {label}: {plain:.1f} t/s without drafts, {drafted:.1f} with; {gains[-1]:.3f} times")
    # A GPU rounds a step of several rows differently, which sampling soon turns into other words.
    greedy = all(request["temperature"] == 0 for requests in rounds for request in requests)
    return (same or not greedy) and gains[0] >= least_gain


def request(text: str, max_tokens: int) -> Json:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens, "temperature": 0}


def prose(number: int, max_tokens: int) -> Json:
    """Sampled, since a small model's greedy prose repeats itself, which would flatter drafts."""
    return request(PROSE[number % len(PROSE)], max_tokens) | {"temperature": 0.8, "seed": number}


def spoil(model: str, copy: str) -> str:
    """The copy guesses what the model finds least likely."""
    shutil.copyfile(model, copy)
    norm = next(t for t in gguf.GGUFReader(copy, "r+").tensors if t.name == "output_norm.weight")
    norm.data[:] *= -1
    return copy


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wyrm")
    parser.add_argument("model")
    parser.add_argument("--draft-model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", choices=["edit", "sampled", "clients", "prose", "code", "useless"]
    )
    args = parser.parse_args(sys.argv[1:split])
    crowd = [request(EDIT, 64), prose(0, 64), prose(1, 64)]
    tasks = {
        "edit": ([[request(EDIT, 280)]] * args.rounds, 1.5),
        "sampled": ([[prose(number, 160)] for number in range(args.rounds)], 0.97),
        "clients": ([crowd] * args.rounds, 0.97),
    }
    greedy = [[request(text, 160)] for text in PROSE[: args.rounds]]
    code = [[request(text, 160)] for text in CODE[: args.rounds]]
    command = [args.wyrm, "serve", args.model, "--device", "cpu", "--no-cache", *sys.argv[split + 1 :]]
    passed: list[bool] = []
    with tempfile.TemporaryDirectory() as home:

        def measure(flags: list[str], tasks: dict[str, tuple[list[list[Json]], float]]) -> None:
            if names := [name for name in tasks if name in (args.only or tasks)]:
                with serving([*command, *flags], home) as server:
                    passed.extend(compare(server, name, *tasks[name]) for name in names)

        if args.draft_model:
            measure(["-md", args.draft_model], tasks | {"prose": (greedy, 1.3), "code": (code, 1.8)})
            measure(["-md", spoil(args.draft_model, f"{home}/useless.gguf")], {"useless": (greedy, 0.97)})
        else:
            measure([], tasks)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
