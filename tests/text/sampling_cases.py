"""The settings, histories and logits on which the samplers are compared with llama.cpp's."""

import random

from text import vocabs

STEPS = 12
OFF = {
    **{"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "repeat_last_n": 64},
    **{"dry_multiplier": 0, "dry_base": 1.75, "dry_allowed_length": 2, "dry_last_n": -1},
    **{"dry_breakers": ["\n", ":", '"', "*"], "top_n_sigma": -1, "typical_p": 1},
    **{"xtc_probability": 0, "xtc_threshold": 0.1, "dynatemp_range": 0, "dynatemp_exponent": 1},
    **{"mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1},
}
DRY = {"dry_multiplier": 0.8}
CASES = {
    "dry": DRY,
    "dry in a window": {**DRY, "dry_last_n": 11, "dry_allowed_length": 1, "dry_base": 1.3},
    "dry without breakers": {**DRY, "dry_breakers": [], "dry_base": 1.1},
    "dry with a long breaker": {**DRY, "dry_breakers": ["qzj"], "dry_allowed_length": 1},
    "dry, greedy": {**DRY, "temperature": 0},
    "top-n-sigma": {"top_n_sigma": 2.5},
    "top-n-sigma, then top-k": {"top_n_sigma": 4, "top_k": 20, "temperature": 3},
    "typical": {"typical_p": 0.6},
    "typical, then top-p": {"typical_p": 0.3, "top_k": 40, "top_p": 0.8, "min_p": 0.1},
    "xtc": {"xtc_probability": 1, "xtc_threshold": 0.05, "min_p": 0.01},
    "xtc, greedy": {"xtc_probability": 1, "temperature": 0},
    "xtc past its threshold": {"xtc_probability": 1, "xtc_threshold": 0.6},
    "dynamic temperature": {"dynatemp_range": 0.7, "dynatemp_exponent": 1.5, "top_k": 30},
    "dynamic temperature from 0": {"dynatemp_range": 1, "temperature": 0, "top_k": 30},
    "mirostat 1": {"mirostat": 1, "mirostat_tau": 3, "temperature": 0.9, "top_k": 2, **DRY},
    "mirostat 2": {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.4, "temperature": 1.2, "min_p": 0.5},
    "all": {
        **{**DRY, "repeat_penalty": 1.1, "top_n_sigma": 4, "top_k": 60, "typical_p": 0.95, "top_p": 0.95},
        **{"min_p": 0.01, "xtc_probability": 1, "xtc_threshold": 0.15, "dynatemp_range": 0.3},
    },
}
TOKENS = vocabs.metadata("qwen2")["tokenizer.ggml.tokens"]


def spelled(text):
    return [TOKENS.index(letter) for letter in text]


# The text runs on in the same way whatever is chosen, so that repeats grow, break and begin again.
TEXT = spelled("abcabd:abcqzjabcabd:abcqzjab" + "cabd:abcqzjabc")
HISTORY, REST = TEXT[:-STEPS], TEXT[-STEPS:]


def logits(step):
    """The text's own letters are the likeliest."""
    draw = random.Random(step).random
    return [round(3 * (draw() + draw() + draw()) + 6 * (i in TEXT), 5) for i in range(len(TOKENS))]


def summary(weights):
    """How many tokens have a chance, and the probabilities of the likeliest ten."""
    total = sum(weight for _, weight in weights)
    kept = sorted((pair for pair in weights if pair[1] > 0), key=lambda pair: (-pair[1], pair[0]))
    return [len(kept), {str(token): round(weight / total, 5) for token, weight in kept[:10]}]
