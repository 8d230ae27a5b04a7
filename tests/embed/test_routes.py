"""/v1/embeddings and /v1/rerank."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest
from embed.tiny_bert import POSITIONS
from embed.tiny_encoders import QUERY, RECORDED, TEXTS, unit
from server.serving import CHAT, HELLO, Server
from support import BUILD, Wyrm

VECTORS, SCORES = np.load(RECORDED)["bert mean"], np.load(RECORDED)["bert rank"][:, 0]
EMBED, RERANK = "/v1/embeddings", "/v1/rerank"


@pytest.fixture(scope="module")
def server(encoder, tiny, tmp_path_factory):
    """With a model of each kind."""
    wyrm = Wyrm(BUILD / "wyrm", tmp_path_factory.mktemp("home"))
    (wyrm.home / "models").mkdir()
    for name, path in ("e", encoder("bert mean")), ("r", encoder("bert rank")), ("g", tiny("qwen3")):
        (wyrm.home / "models" / f"{name}.gguf").symlink_to(path)
    with Server(wyrm, "--embeddings", "-t", 1) as running:
        yield running


def vectors(reply):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([item["embedding"] for item in reply["data"]])


def refusal(server, path, body):
    reply = server.send(path, body)
    assert reply.status == 400
    return reply.json["error"]["message"]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 7}, {"dimensions": 8}])
def test_openais_client(server, options):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="any") as client:
        reply = client.embeddings.create(model="e", input=TEXTS, **options).model_dump()
    assert np.allclose(vectors(reply), unit(VECTORS[:, : options.get("dimensions")]), atol=0.002)
    tokenized = [server("/tokenize", {"model": "e", "content": text, "add_special": True}) for text in TEXTS]
    assert reply["usage"]["total_tokens"] == sum(len(each["tokens"]) for each in tokenized)


def test_tokens_give_their_texts_vector_with_or_without_the_special_ones(server):
    ids = server("/tokenize", {"model": "e", "content": TEXTS[1], "add_special": True})["tokens"]
    expected = vectors(server(EMBED, {"model": "e", "input": TEXTS[1]}))
    assert np.array_equal(vectors(server(EMBED, {"model": "e", "input": ids})), expected)
    assert (vectors(server(EMBED, {"model": "e", "input": [ids[1:-1], TEXTS[1], ids]})) == expected).all()


def test_the_only_model_of_a_kind_need_not_be_named(server):
    assert server(EMBED, {"input": "a"})["model"] == "e"
    assert server(RERANK, {"query": "a", "documents": ["a"]})["model"] == "r"
    assert server(CHAT, {"messages": HELLO, "max_tokens": 1})["model"] == "g"


@pytest.mark.parametrize("path", ["/embedding", "/embeddings"])
def test_llama_servers_own_form(server, path):
    reply = server(path, {"model": "e", "content": TEXTS[:2], "embd_normalize": -1})
    got = np.array([item["embedding"] for item in reply])
    assert got.shape[:2] == (2, 1) and np.linalg.norm(got[0]) > 2
    assert np.allclose(unit(got[:, 0]), VECTORS[:2], atol=0.001)


@pytest.mark.parametrize("path", [RERANK, "/rerank", "/reranking", "/v1/reranking"])
def test_documents_come_back_best_first(server, path):
    results = server(path, {"model": "r", "query": QUERY, "documents": TEXTS, "top_n": 3})["results"]
    best = np.argsort(-SCORES)[:3]
    assert [result["index"] for result in results] == list(best)
    assert np.allclose([result["relevance_score"] for result in results], SCORES[best], atol=0.001)


def test_other_clients_forms_of_a_ranking(server):
    best, asked = int(SCORES.argmax()), {"model": "r", "query": QUERY}
    reply = server(
        RERANK, asked | {"documents": [{"text": text} for text in TEXTS], "return_documents": True}
    )
    assert len(reply["results"]) == len(TEXTS) and reply["results"][0]["document"] == {"text": TEXTS[best]}
    first = server(RERANK, asked | {"texts": TEXTS, "return_text": True})[0]
    assert first == {"index": best, "score": pytest.approx(SCORES[best], abs=0.001), "text": TEXTS[best]}


def test_requests_at_once_share_a_model_and_many_inputs_a_step(server):
    steps, tokens = server.metric("n_decode_total"), server.metric("prompt_tokens_total")
    assert server(EMBED, {"model": "e", "input": ["a"] * 128})["usage"]["prompt_tokens"] == 384
    assert server.metric("n_decode_total") == steps + 2
    assert server.metric("prompt_tokens_total") == tokens + 384

    def ask(i):
        server(CHAT, {"model": "g", "messages": HELLO, "max_tokens": 2})
        return vectors(server(EMBED, {"model": "e", "input": [TEXTS[i]] * 12}))

    with ThreadPoolExecutor(4) as pool:
        for i, got in enumerate(pool.map(ask, range(len(TEXTS)))):
            assert np.allclose(got, VECTORS[i], atol=0.001)


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (EMBED, {}, "'input' must be"),
        (EMBED, {"input": []}, "has 0 items"),
        (EMBED, {"input": ["a"] * 2049}, "send 1 to 2048"),
        (EMBED, {"input": ["a", None]}, "'input' must be"),
        (EMBED, {"input": [1, "a"]}, "'input' must be"),
        (EMBED, {"input": [[1], [99999]]}, "input 2 of 2: this model has no token 99999"),
        (EMBED, {"input": ["a", "a " * POSITIONS]}, "input 2 of 2: it has 162 tokens"),
        (EMBED, {"input": "a", "dimensions": 65}, "64 dimensions"),
        (EMBED, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        (EMBED, {"input": "a", "embd_normalize": 1}, "embd_normalize"),
        (EMBED, {"input": "a", "model": "g"}, "not an embedding model"),
        (RERANK, {"query": "a", "documents": ["a"]}, "not a reranker"),
        (RERANK, {"model": "r", "documents": ["a"]}, "'query' must be"),
        (RERANK, {"model": "r", "query": "a", "documents": [[1]]}, "'documents' must be"),
        (CHAT, {"messages": HELLO}, "is an embedding model"),
        ("/slots/0?action=erase&model=e", {}, "is an embedding model"),
    ],
)
def test_refusals(server, path, body, cause):
    assert cause in refusal(server, path, {"model": "e"} | body)


def test_a_server_of_one_embedding_model(wyrm, encoder):
    with Server(wyrm, encoder("bert mean"), "-t", 1, "--pooling", "cls") as server:
        assert np.allclose(
            vectors(server(EMBED, {"input": TEXTS})), np.load(RECORDED)["bert cls"], atol=0.001
        )
        (listed,) = server("/v1/models")["data"]
        assert listed["capabilities"] == ["embedding"] and listed["meta"]["n_ctx"] == POSITIONS
        assert server("/props")["device"]["id"] == "cpu" and not server("/slots")[0]["is_processing"]
        assert b"is an embedding model" in server.send("/apply-template", {"messages": HELLO}).body
        assert not any("warning" in line for line in server.log)


def test_ollamas_routes(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ollama.Client(server.url) as client:
        reply = client.embed("e", TEXTS)
        assert reply.embeddings == vectors(server(EMBED, {"model": "e", "input": TEXTS})).tolist()
        assert reply.prompt_eval_count > len(TEXTS) and reply.total_duration > 0
        assert np.shape(client.embed("e", TEXTS[0], dimensions=8).embeddings) == (1, 8)
        older = np.array(client.embeddings("e", TEXTS[0]).embedding)
        assert (
            np.allclose(unit(older), reply.embeddings[0], atol=1e-5) and abs(np.linalg.norm(older) - 1) > 0.1
        )
        assert client.embed("e", "").embeddings == client.embeddings("e").embedding == []
        with pytest.raises(ollama.ResponseError, match="400"):
            client.embed("g", "A")
