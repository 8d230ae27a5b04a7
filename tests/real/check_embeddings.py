"""Real embedding and reranking checkpoints, pulled from the hub, against recordings of transformers.
`./test.sh real` runs this file. If llama-server is on the PATH, it runs the converted files too."""

import functools
import json
import shutil

import numpy as np
import pytest
from embed.peer import LlamaServer
from real.passages import EMBEDDER, PASSAGES, PLAIN, QUERIES, RECORDING, RERANKER
from real.samples import AWKWARD
from server.serving import Server
from support import BUILD, CACHE, Wyrm

import gguf
from text import vocabs

RECORDED = np.load(RECORDING)
LLAMA_SERVER = shutil.which("llama-server")
needs_peer = pytest.mark.skipif(not LLAMA_SERVER, reason="llama-server is not on the PATH")


@functools.cache
def pull(repository, quant):
    return Wyrm(BUILD / "wyrm", CACHE / "real")("pull", f"{repository}:{quant}", timeout=None).text.strip()


def embed(wyrm, quant):
    with Server(wyrm, pull(EMBEDDER, quant)) as server:
        return np.array([item["embedding"] for item in server("/v1/embeddings", {"input": PASSAGES})["data"]])


def rank(wyrm, model, query, passages):
    results = json.loads(wyrm("embed", model, "--json", "--query", query, "--", *passages).text)["results"]
    return np.array([result["relevance_score"] for result in sorted(results, key=lambda r: r["index"])])


def test_token_ids():
    with vocabs.driver(pull(EMBEDDER, "Q8_0")) as ask:
        ours = [ask(tokenize=list(text.encode()), flags=vocabs.BOS | vocabs.EOS)["ids"] for text in AWKWARD]
    assert [vocabs.digest(ids) for ids in ours] == list(RECORDED["digests"])


@pytest.mark.parametrize(("quant", "least"), [("F16", 0.999), ("Q8_0", 0.995)])
def test_vectors(wyrm, quant, least):
    cosines = (embed(wyrm, quant) * RECORDED["vectors"]).sum(1)
    print(f"\n{quant}, {len(cosines)} passages: the least cosine is {cosines.min():.6f}")
    assert cosines.min() > least


@pytest.mark.parametrize(("quant", "most"), [("F16", 0.02), ("Q8_0", 0.3)])
def test_scores(wyrm, quant, most):
    scores = np.array([rank(wyrm, pull(RERANKER, quant), query, PASSAGES) for query in QUERIES])
    error = abs(scores - RECORDED["scores"]).max()
    print(f"\n{quant}, scores from {scores.min():.1f} to {scores.max():.1f}: off by at most {error:.4f}")
    assert error < most
    assert np.array_equal(scores.argmax(1), RECORDED["scores"].argmax(1))


@needs_peer
@pytest.mark.parametrize(("quant", "least"), [("F16", 0.999), ("Q8_0", 0.995)])
def test_llama_cpp_gives_the_same_vectors(wyrm, quant, least):
    with LlamaServer(LLAMA_SERVER, pull(EMBEDDER, quant), "-t", 1) as peer:
        cosines = (peer.embed(PLAIN) * embed(wyrm, quant)[: len(PLAIN)]).sum(1)
    print(f"\n{quant}: the least cosine with llama.cpp is {cosines.min():.6f}")
    assert cosines.min() > least


@needs_peer
def test_llama_cpp_gives_the_same_scores_but_for_token_types(wyrm, tmp_path):
    """It gives a document the query's type. So does wyrm, for a file in which the two types are alike."""
    model = shutil.copy(pull(RERANKER, "F16"), tmp_path / "alike.gguf")
    (types,) = (
        tensor for tensor in gguf.GGUFReader(model, "r+").tensors if tensor.name == "token_types.weight"
    )
    types.data[1] = types.data[0]
    with LlamaServer(LLAMA_SERVER, pull(RERANKER, "F16"), "-t", 1, ranks=True) as peer:
        theirs = peer.rank(QUERIES[0], PLAIN)
    error, unlike = (
        abs(rank(wyrm, model, QUERIES[0], PLAIN) - theirs),
        abs(RECORDED["scores"][0][: len(PLAIN)] - theirs),
    )
    print(
        f"\nllama.cpp is {error.max():.4f} from wyrm with one type, and {unlike.max():.2f} from transformers"
    )
    assert error.max() < 0.05
