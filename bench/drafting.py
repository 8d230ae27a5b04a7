#!/usr/bin/env python3
"""Measure generation with and without drafts: rewriting a file, free prose, and several clients at once.

    drafting.py build/wyrm MODEL [--rounds N] [--only edit|prose|clients] [-- FLAGS FOR THE SERVER]

Exits with 1 if the rewrite gains under 1.5 times, either of the others loses more than 3%, or greedy text
differs. Each figure is also given by the server's CPU time, which a busy machine disturbs less.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from serving import Json, Server, serving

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


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wyrm")
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["edit", "prose", "clients"])
    args = parser.parse_args(sys.argv[1:split])
    crowd = [request(EDIT, 64), prose(0, 64), prose(1, 64)]
    tasks = {
        "edit": ([[request(EDIT, 280)]] * args.rounds, 1.5),
        "prose": ([[prose(number, 200)] for number in range(2 * args.rounds)], 0.97),
        "clients": ([crowd] * args.rounds, 0.97),
    }
    command = [args.wyrm, "serve", args.model, "--device", "cpu", "--no-cache", *sys.argv[split + 1 :]]
    with tempfile.TemporaryDirectory() as home, serving(command, home) as server:
        passed = [compare(server, name, *task) for name, task in tasks.items() if args.only in (None, name)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
