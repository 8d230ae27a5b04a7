"""Prompts of token ids, and what the tests ask of them."""

import json
import random

GREEDY = {"temperature": 0, "ignore_eos": True, "n_predict": 4, "n_probs": 1}


def tokens(seed, count):
    generator = random.Random(seed)
    return [int(generator.random() * 300) for _ in range(count)]  # random() is the same in every Python


def ask(server, prompt, **fields):
    """How many tokens were cached, and each generated token with its log-probability."""
    reply = server("/completion", {"prompt": prompt, **GREEDY, **fields})
    assert reply["timings"]["cache_n"] + reply["timings"]["prompt_n"] == len(prompt)
    return reply["timings"]["cache_n"], [(t["id"], t["logprob"]) for t in reply["completion_probabilities"]]


def pieces(wyrm, kinds=("full", "shifted", "window", "state")):
    return sorted(path for kind in kinds for path in wyrm.home.glob(f"prompts/*/*.{kind}"))


def stored_lengths(wyrm):
    return [prompt["tokens"] for prompt in json.loads(wyrm("cache", "list", "--json").stdout)["prompts"]]
