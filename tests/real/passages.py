"""The real embedding and reranking checkpoints, and the passages that they are compared on."""

from pathlib import Path

from real.samples import AWKWARD, TEXT

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
RECORDING = Path(__file__).with_name("embeddings.npz")
QUERIES = ["How many people live in Berlin?", "why could the ferry not sail"]
PLAIN = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "About two million people live in Paris.",
    "The boat stayed in port because of the ice.",
    "no",
    *TEXT.split("\n\n"),
    TEXT,
    TEXT * 3,  # nearly the whole context
]
PASSAGES = [*PLAIN, "", "Crème brûlée in São Paulo, 東京の天気, Привет мир\x07\u200b!", *AWKWARD[:12]]
