"""Logits from wyrm and from llama.cpp for the same tokens, and how far apart they are."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]  # [token][vocabulary]


def read_saved(path: Path, n_tokens: int) -> Logits:
    """What `wyrm run --save-logits` wrote."""
    return np.fromfile(path, "<f4").reshape(n_tokens, -1)


def from_llama_cpp(model: Path, tokens: list[int], context: int) -> Logits:
    import llama_cpp  # compiling it takes minutes, so only the scripts that call this need it

    peer = llama_cpp.Llama(
        str(model),
        n_ctx=context,
        logits_all=True,
        n_threads=1,
        n_threads_batch=1,
        verbose=False,
        # Negative values leave the file's own YaRN settings in force.
        yarn_attn_factor=-1,
        yarn_beta_fast=-1,
        yarn_beta_slow=-1,
    )
    peer.eval(tokens)
    return np.array(peer.scores[: len(tokens)], np.float32)


def log_softmax(logits: Logits) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


@dataclass
class Agreement:
    mean_kl: float
    top1: float  # the share of tokens whose best successor is the same

    def __str__(self) -> str:
        return f"KL {self.mean_kl:.2g}, top token {self.top1:.1%}"


def agreement(reference: Logits, other: Logits) -> Agreement:
    p, q = log_softmax(reference), log_softmax(other)
    same = reference.argmax(axis=1) == other.argmax(axis=1)
    return Agreement(float((np.exp(p) * (p - q)).sum(axis=1).mean()), float(same.mean()))
