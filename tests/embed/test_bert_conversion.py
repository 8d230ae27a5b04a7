"""WordPiece against the tokenizers package, and what `pull` makes of a BERT checkpoint or refuses in one."""

import json

import pytest
from embed.tiny_bert import CONTROL, PIECES, Bert, make_tokenizer
from hub.test_convert import convert, metadata, refusal
from tokenizers import Tokenizer

from text import vocabs

HARD = [
    *vocabs.PIECES, "unaffable", "there", "Café", "cafe\u0301", "İ", "ΣΑΣ", "ß", "한", "\uf900", "\U00020000",
    "\U0002b820", "¿", "—", "。", "€", "▁", "a▁the", "##re", "\x00", "\ufffd", "\u00ad", "\ue000", "\u0378",
    "a" * 50, "é" * 50, "COVID", "cövid", "[MASK]", "[mask]", "[SEP",
]  # fmt: skip
SETTINGS = {
    "uncased": {},
    "cased": {"lowercase": False},
    "accents kept": {"strip_accents": False},
    "only accents stripped": {"lowercase": False, "strip_accents": True},
}


def tokenize(ask, text: bytes, flags=vocabs.BOS | vocabs.SPECIAL | vocabs.EOS):
    return ask(tokenize=list(text), flags=flags)["ids"]


@pytest.mark.parametrize("later_format", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
def test_wordpiece_gives_hugging_faces_tokens(wyrm, hub, name, later_format):
    tokenizer = make_tokenizer(**SETTINGS[name])
    added = {"id": len(PIECES), "content": "Covid", "special": False, "normalized": True}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | added)
    reference = Tokenizer.from_str(json.dumps(tokenizer))
    source = Bert(tokenizer=json.loads(reference.to_str()) if later_format else tokenizer)
    encode = reference.compile().encode
    with vocabs.driver(convert(wyrm, hub, source.files())) as ask:
        for text in ["", " ", "a" * 100, "a" * 101, *HARD, *vocabs.texts(100, pieces=HARD)]:
            assert tokenize(ask, text.encode()) == list(encode(text).ids), ascii(text)


def test_a_users_text_gives_no_control_token_and_stray_bytes_are_dropped(wyrm, hub):
    with vocabs.driver(convert(wyrm, hub, Bert().files())) as ask:
        assert min(tokenize(ask, b"[SEP] [CLS]", flags=0)) >= len(CONTROL)
        assert tokenize(ask, b"th\xffe\xe2\x82") == tokenize(ask, b"the")
        assert ask(tokenize=list(b"Unaffable  there"), flags=0)["decoded"] == list(b"unaffable there")


def test_the_oldest_names_give_the_same_file(wyrm, hub):
    source = Bert()
    expected = convert(wyrm, hub, source.files()).read_bytes()
    source.weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in source.weights.items()
    } | {"cls.predictions.bias": source.weights["pooler.dense.bias"]}
    del source.documents["modules.json"]
    assert convert(wyrm, hub, source.files()).read_bytes() == expected


@pytest.mark.parametrize(("mode", "number"), [("mean", 1), ("cls", 2), ("lasttoken", 3)])
def test_pooling_may_be_named(wyrm, hub, mode, number):
    source = Bert()
    source.documents["1_Pooling/config.json"] = {"pooling_mode": mode}
    assert metadata(convert(wyrm, hub, source.files()))["bert.pooling_type"] == number


def dense(source):
    source.documents["modules.json"].append({"path": "3", "type": "sentence_transformers.models.Dense"})


def pooled(**modes):
    return lambda source: source.documents["1_Pooling/config.json"].update(modes)


def classifier(source):
    source.config.update(architectures=["BertForSequenceClassification"], id2label={"0": "a", "1": "b"})


REFUSED = {
    "models.Dense": dense,
    "pooling other": pooled(pooling_mode_max_tokens=True),
    "pooling other than": pooled(pooling_mode_mean_tokens=False),
    "several labels": classifier,
    "relative positions": lambda source: source.config.update(position_embedding_type="relative_key"),
    "activation 'relu'": lambda source: source.config.update(hidden_act="relu"),
    "other settings": lambda source: source.tokenizer["normalizer"].update(handle_chinese_chars=False),
    "post_processor": lambda source: source.tokenizer["post_processor"]["single"].pop(),
    "LayerNorm.bias is missing": lambda source: source.weights.pop("embeddings.LayerNorm.bias"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_change_the_vectors_is_refused(wyrm, hub, cause):
    source = Bert()
    REFUSED[cause](source)
    assert cause in refusal(wyrm, hub, source.files())
