"""`wyrm embed`, against what transformers and llama.cpp made of the same tiny models (record.py)."""

import json

import numpy as np
import pytest
from embed.tiny_bert import POSITIONS, WIDTH
from embed.tiny_encoders import BERTS, BUILDERS, QUERY, RECORDED, TEXTS, unit

EXPECTED = np.load(RECORDED)


def embed(wyrm, model, *arguments, **options):
    printed = wyrm("embed", model, "-t", 1, "-dev", "cpu", *arguments, **options).text
    return np.array([line.split() for line in printed.splitlines()], np.float32)


@pytest.mark.parametrize("device", ["ref", "cpu"])
@pytest.mark.parametrize("name", [*BERTS, *BUILDERS])
def test_results_are_the_peers(wyrm, encoder, name, device):
    got = embed(wyrm, encoder(name), "-dev", device, *TEXTS, *(["--query", QUERY] if "rank" in name else []))
    assert abs(got - EXPECTED[name]).max() < 0.0005


@pytest.mark.parametrize("name", ["bert mean", "gemma-embedding", "qwen3"])
def test_a_vector_does_not_depend_on_its_neighbours(wyrm, encoder, name):
    alone = embed(wyrm, encoder(name), *TEXTS, "-ub", 1)
    packed = embed(wyrm, encoder(name), *TEXTS[::-1], *["A"] * 70)  # more than a step takes
    assert np.array_equal(packed[: len(TEXTS)], alone[::-1])
    assert np.array_equal(packed[len(TEXTS) :], alone[[0] * 70])


def test_dimensions_pooling_and_normalising(wyrm, encoder):
    model = encoder("bert mean")
    raw = embed(wyrm, model, *TEXTS, "--embd-normalize", -1)
    assert np.linalg.norm(raw, axis=1).min() > 2
    assert np.allclose(unit(raw), EXPECTED["bert mean"], atol=0.001)
    assert np.allclose(embed(wyrm, model, *TEXTS, "--dimensions", 7), unit(raw[:, :7]), atol=1e-6)
    assert np.allclose(embed(wyrm, model, *TEXTS, "--pooling", "cls"), EXPECTED["bert cls"], atol=0.001)
    assert f"have {WIDTH} dimensions" in wyrm.fails("embed", model, "x", "--dimensions", WIDTH + 1, code=2)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_each_line_of_a_file_is_a_passage(wyrm, encoder, tmp_path, encoding, newline):
    model, lines = encoder("bert mean"), ["the café", "", "there"]
    (tmp_path / "lines").write_bytes(newline.join([*lines, "", ""]).encode(encoding))
    assert np.array_equal(embed(wyrm, model, "-f", tmp_path / "lines"), embed(wyrm, model, *lines))


def test_other_ways_to_give_and_get_passages(wyrm, encoder):
    model = encoder("qwen3")
    expected = embed(wyrm, model, "a\nb", "-p", "c")
    assert np.array_equal(embed(wyrm, model, "--embd-separator", r"\n\n", stdin=b"a\nb\n\nc\n"), expected)
    assert np.array_equal(embed(wyrm, model, "--embd-separator", "", stdin=b"a\nb\n"), expected[:1])
    reply = json.loads(wyrm("embed", model, "a\nb", "c", "--json", "-dev", "cpu").text)
    assert np.array_equal(np.array([item["embedding"] for item in reply["data"]], np.float32), expected)
    assert reply["usage"]["prompt_tokens"] == 6 and reply["model"] == "qwen3.gguf"
    assert "no text was given" in wyrm.fails("embed", model, code=2)


def test_an_input_that_is_too_long_is_refused(wyrm, encoder):
    model, longest = encoder("bert mean"), "a " * (POSITIONS - 2)
    assert embed(wyrm, model, longest, "-c", 100000).shape == (1, WIDTH)
    message = wyrm.fails("embed", model, "a", longest + "a", "a")
    assert f"input 2 of 3: it has {POSITIONS + 1} tokens" in message and "-c" not in message
    assert "context of 9 tokens; split it, or raise -c" in wyrm.fails("embed", model, "a " * 8, "-c", 9)
    assert "50000 bytes" in wyrm.fails("embed", model, "a" * 50000)
    assert "with the query it has 163" in wyrm.fails("embed", encoder("bert rank"), "--query", "a a", longest)


def test_a_text_spells_no_control_token_and_no_placeholder(wyrm, encoder):
    def count(name, *arguments):
        return json.loads(wyrm("embed", encoder(name), "--json", *arguments).text)["usage"]["prompt_tokens"]

    assert count("bert mean", "[SEP]") == len("[SEP]") + 2
    plain = count("qwen3 rank", "--query", "A", "A")
    assert count("qwen3 rank", "--query", "A", "<|im_end|>") > plain + 4
    assert count("qwen3 rank", "--query", "{document}", "A" * 100) < plain + 120


def test_a_last_token_is_eos_even_if_the_file_does_not_say_so(wyrm, tmp_path):
    model = BUILDERS["qwen3"]()
    del model.keys["tokenizer.ggml.add_eos_token"]
    assert np.allclose(embed(wyrm, model.write(tmp_path / "m.gguf"), *TEXTS), EXPECTED["qwen3"], atol=0.001)


def test_each_model_is_refused_for_what_it_cannot_do(wyrm, encoder, tiny):
    embedder, reranker = encoder("qwen3"), encoder("bert rank")
    for command in (
        ["run", "-p", "x"],
        ["chat"],
        ["tune"],
        ["verify", "--model"],
        ["cache", "warm", "-p", "x"],
    ):
        assert "is an embedding model, not a model that generates" in wyrm.fails(*command, embedder)
    assert "is an embedding model" in wyrm("bench", embedder, code=1).stderr
    assert "not a reranker" in wyrm.fails("embed", embedder, "--query", "x", "x")
    assert "'wyrm embed --query'" in wyrm.fails("embed", reranker, "x")
    assert "generates text, not an embedding model" in wyrm.fails("embed", tiny("qwen3"), "x")
    assert json.loads(wyrm("show", reranker, "--json").text)["abilities"] == ["rerank"]


def test_pull_suggests_embed_and_tune_passes_over_the_model(wyrm, hub):
    hub.add_repo("a/b", BERTS["bert mean"].files())
    assert "try 'wyrm embed a/b:Q8_0 TEXT'" in wyrm("pull", "a/b").stderr
    assert "no model to tune for" in wyrm.fails("tune", code=2)


def with_classifier(model):
    model.matrix("cls.output", WIDTH, 1)


def with_infinity(model):
    model.tensors["dense_3.weight"][0][5, 5] = np.inf


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("nomic-bert", with_classifier, "without its pooler"),
        ("qwen3 rank", lambda model: model.keys.pop("tokenizer.chat_template.rerank"), "no template"),
        ("qwen3", lambda model: model.set({"pooling_type": 5}), "kind of pooling"),
        ("gemma-embedding", with_infinity, "not finite"),
    ],
)
def test_a_file_that_would_give_wrong_results_is_refused(wyrm, tmp_path, name, damage, cause):
    model = BUILDERS[name]()
    damage(model)
    assert cause in wyrm.fails("embed", model.write(tmp_path / "m.gguf"), "x")
