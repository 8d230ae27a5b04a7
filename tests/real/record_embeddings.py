"""Rewrites embeddings.npz: what transformers makes of the checkpoints, in float32. Run it as record.py is."""

import sys
from pathlib import Path

import numpy as np
import torch
from real.passages import EMBEDDER, PASSAGES, QUERIES, RECORDING, RERANKER
from real.samples import AWKWARD
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from text import vocabs


def load(kind, repository):
    source = Path(sys.argv[1]) / repository.split("/")[1] if sys.argv[1:] else repository
    return AutoTokenizer.from_pretrained(source), kind.from_pretrained(source)


with torch.no_grad():
    tokenizer, model = load(AutoModel, EMBEDDER)
    vectors = torch.stack([model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in PASSAGES])
    digests = [vocabs.digest(tokenizer(text).input_ids) for text in AWKWARD]
    tokenizer, model = load(AutoModelForSequenceClassification, RERANKER)
    scores = [
        [model(**tokenizer([query], [text], return_tensors="pt")).logits.item() for text in PASSAGES]
        for query in QUERIES
    ]
np.savez_compressed(
    RECORDING, vectors=torch.nn.functional.normalize(vectors).numpy(), digests=digests, scores=scores
)
