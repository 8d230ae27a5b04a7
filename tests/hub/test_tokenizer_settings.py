"""Every setting of a checkpoint's tokenizer is obeyed, as the tokenizers package does, or refused by name."""

import json
import random

import pytest
from hub.checkpoints import VOCAB_SIZE, Checkpoint
from hub.test_convert import convert, refusal
from tokenizers import Tokenizer

from text import vocabs

FLAGS = ["lstrip", "rstrip", "single_word", "normalized"]
# Some overlap, and some differ from their NFC or change under it with what follows.
ADDED = ["<b>", "b><i>>", "<b><u>", "cafe", "e\u0301t", "\u00e5", "\n\n", "a b"]
PIECES = [
    *ADDED, "<s>", "<|im_start|>", "<think>", "<b><i>>", "the", "th", "he", "1234", "x", "_", ".", "▁",
    " ", " ", "  ", "\n", "\t", "\u00a0", "\u3000", "\x85", "\x1c", "\u200d", "\u0301", "\u0338",
    "\u0323\u0307", "\u0307\u0323", "\u00e9t", "a\u030a", "\u212b", "\u1112\u1161\u11ab", "\u0958",
    "\ufb01", "½", "Ⅷ", "٣", "Ⓐ",
]  # fmt: skip
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PIPELINES = {
    "smollm": ("smollm", {}),
    "qwen2": ("qwen2", {}),
    "llama3": ("llama-bpe", {}),
    "granite": ("dbrx", {}),
    "llama2": ("spm", {}),
    "no prefix": ("spm", {"normalizer": MARK_SPACES}),
    "first": ("spm", {"normalizer": None, "pre_tokenizer": METASPACE}),
    "always": ("spm", {"normalizer": None, "pre_tokenizer": METASPACE | {"prepend_scheme": "always"}}),
    "never": ("spm", {"normalizer": None, "pre_tokenizer": METASPACE | {"prepend_scheme": "never"}}),
    "split": ("spm", {"normalizer": None, "pre_tokenizer": METASPACE | {"split": True}}),
}


def add_token(tokenizer: dict, content: str, **flags) -> dict:
    token = dict.fromkeys([*FLAGS, "special"], False) | flags | {"content": content}
    tokenizer["added_tokens"].append(token | {"id": tokenizer["added_tokens"][-1]["id"] + 1})
    return tokenizer["added_tokens"][-1]


def assert_agrees(path, tokenizer: dict, texts: list[str]):
    reference = Tokenizer.from_str(json.dumps(tokenizer)).compile()
    with vocabs.driver(path) as ask:
        for text in texts:
            ids = ask(tokenize=list(text.encode()), flags=vocabs.BOS | vocabs.SPECIAL)["ids"]
            assert ids == list(reference.encode(text).ids), ascii(text)


def with_changes(source: Checkpoint, changes: dict[str, dict]) -> dict[str, bytes]:
    files = source.files()
    for name, change in changes.items():
        files[name] = json.dumps(json.loads(files[name]) | change).encode()
    return files


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_random_settings_give_hugging_faces_tokens(wyrm, hub, pipeline, seed):
    rng = random.Random(f"{pipeline} {seed}")
    pre, changes = PIPELINES[pipeline]
    source = Checkpoint(pre=pre)
    tokenizer = source.tokenizer
    tokenizer |= changes
    if seed % 2:
        steps = [{"type": "NFC"}, tokenizer.get("normalizer")]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": list(filter(None, steps))}
    for content in ADDED:
        if content not in tokenizer["model"]["vocab"]:
            add_token(tokenizer, content)
    for token in tokenizer["added_tokens"]:
        token |= {flag: rng.random() < 0.4 for flag in FLAGS}
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 8))) for _ in range(150)]
    texts = [text for text in texts if not text.lstrip().startswith("<s>")]  # wyrm never doubles BOS
    if seed >= 2:  # in the package's own, later format
        source.tokenizer = json.loads(Tokenizer.from_str(json.dumps(tokenizer)).to_str())
    assert_agrees(convert(wyrm, hub, source.files()), tokenizer, texts)


def test_sentencepiece_joins_only_the_listed_pairs(wyrm, hub):
    source = Checkpoint(pre="spm")
    source.tokenizer["model"]["merges"].remove(["▁t", "he"])
    assert_agrees(convert(wyrm, hub, source.files()), source.tokenizer, ["the the"])


def test_tokenizer_config_adds_tokens_and_has_the_last_word(wyrm, hub):
    source = Checkpoint(pre="llama-bpe")
    complete = json.loads(json.dumps(source.tokenizer | {"post_processor": None}))
    complete["added_tokens"][1]["rstrip"] = True
    add_token(complete, "<tool>", lstrip=True)
    listed = {str(token["id"]): token for token in complete["added_tokens"]}
    complete["added_tokens"].append(add_token(complete, "th") | {"id": source.ids["th"]})
    del complete["added_tokens"][-2]
    config = {"added_tokens_decoder": listed, "additional_special_tokens": ["th"], "add_bos_token": False}
    path = convert(wyrm, hub, with_changes(source, {"tokenizer_config.json": config}))
    assert_agrees(path, complete, ["<|im_start|>  the <tool> x"])


def test_a_token_with_a_role_is_no_users_to_write(wyrm, hub):
    source = Checkpoint()
    source.tokenizer["model"]["vocab"]["<s>"] = source.tokenizer["added_tokens"].pop(0)["id"]
    command = "tokenize", convert(wyrm, hub, source.files()), "--ids", "-p", "<s>"
    assert json.loads(wyrm(*command).text) == [source.ids["<s>"]]
    assert json.loads(wyrm(*command, "--no-parse-special").text) == [source.ids[c] for c in "<s>"]


def test_normalising_spares_stray_bytes_and_is_not_quadratic(wyrm, hub):
    source = Checkpoint("qwen2", "qwen2")
    for token in source.tokenizer["added_tokens"]:
        token["normalized"] = True
    path = convert(wyrm, hub, source.files())
    with vocabs.driver(path) as ask:
        assert bytes(ask(tokenize=list(b"e\xcc\x81\xff\0e\xcc\x81"))["decoded"]) == b"\xc3\xa9\xff\0\xc3\xa9"
    marks = "\u0307" * 400_000 + "\u0323" * 400_000  # which NFC puts in the other order
    assert "1600000" in wyrm("tokenize", path, "--ids", "--show-count", stdin=marks.encode()).stderr


@pytest.mark.parametrize(("letter", "bytes_in_nfc"), [("e\u0301", 2), ("\u0958", 6)])
def test_a_user_spells_no_control_token_in_text_that_nfc_moves(wyrm, hub, tmp_path, letter, bytes_in_nfc):
    source = Checkpoint("qwen2", "qwen2")
    for token in source.tokenizer["added_tokens"]:
        token["normalized"] = True
    path, logits = convert(wyrm, hub, source.files()), tmp_path / "logits"

    def prompt_length(message: str) -> int:
        wyrm("run", path, "-dev", "ref", "-st", "-p", message, "-n", 1, "--save-logits", logits)
        return logits.stat().st_size // (4 * VOCAB_SIZE)

    assert prompt_length(letter * 20 + "<|im_end|>") == prompt_length("x" * (20 * bytes_in_nfc + 10))


def test_every_end_token_and_suppressed_token_carries_over(wyrm, hub):
    source = Checkpoint()
    ends = [source.ids[text] for text in ("<|im_end|>", "<stop>", "<s>", "<think>")]
    run = "run", "a/b", "-dev", "ref", "-no-cnv", "-p", "a", "--no-display-prompt", "-n", 3
    for allowed, expected in ("x", "xxx"), ("<think>", ""):
        others = [i for i in range(VOCAB_SIZE) if i != source.ids[allowed]]
        changes = {"generation_config.json": {"eos_token_id": ends, "suppress_tokens": others}}
        convert(wyrm, hub, with_changes(source, changes))
        assert wyrm(*run).text.strip() == expected


def template(*items: str) -> dict:
    single = [{"Sequence" if item == "A" else "SpecialToken": {"id": item, "type_id": 0}} for item in items]
    return {
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "special_tokens": {"<stop>": {"ids": [266]}},
        }
    }


@pytest.mark.parametrize(
    ("pre", "part", "change", "cause"),
    [
        ("smollm", "model", {"dropout": 0.1}, "dropout"),
        ("smollm", "model", {"continuing_subword_prefix": "##"}, "continuing_subword_prefix"),
        ("smollm", "model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("smollm", "model", {"type": "WordPiece"}, "WordPiece"),
        ("spm", "model", {"vocab": {"<unk>": 0, "a": 1}, "merges": []}, "unk_token"),
        ("smollm", "tokenizer", {"normalizer": {"type": "NFKC"}}, "NFKC"),
        ("smollm", "tokenizer", {"normalizer": {"type": "ByteLevel"}, "pre_tokenizer": None}, "ByteLevel"),
        ("smollm", "tokenizer", {"piece_normalizer": {"type": "Lowercase"}}, "piece_normalizer"),
        ("smollm", "tokenizer", {"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ("smollm", "tokenizer", template("A", "<stop>"), "post_processor"),
        ("smollm", "tokenizer", template("<s>", "<stop>", "A"), "post_processor"),
        ("smollm", "tokenizer", template("<stop>", "A"), "bos_token"),
        (
            "spm",
            "tokenizer",
            {"normalizer": None, "pre_tokenizer": METASPACE | {"replacement": "_"}},
            "Metaspace",
        ),
        ("spm", "config", {"add_prefix_space": False}, "add_prefix_space"),
        ("smollm", "config", {"add_prefix_space": True}, "add_prefix_space"),
        ("smollm", "config", {"add_eos_token": True}, "add_eos_token"),
        ("smollm", "config", {"add_bos_token": "true"}, "add_bos_token"),
        ("smollm", "tokenizer", {"added_tokens": [{"id": 280, "content": "<b>", "lstrip": 1}]}, "lstrip"),
        ("smollm", "config", {"do_lower_case": True}, "do_lower_case"),
        ("smollm", "config", {"split_special_tokens": True}, "split_special_tokens"),
        ("smollm", "config", {"added_tokens_decoder": {"5": {"content": "<new>"}}}, "added_tokens_decoder"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(wyrm, hub, pre, part, change, cause):
    source = Checkpoint(pre=pre)
    if part == "model":
        change = {"model": source.tokenizer["model"] | change}
    file = "tokenizer_config.json" if part == "config" else "tokenizer.json"
    assert cause in refusal(wyrm, hub, with_changes(source, {file: change}))
    assert hub.gets(".safetensors") == []


def test_splitting_at_spaces_is_refused_where_it_would_part_a_merge(wyrm, hub):
    source = Checkpoint(pre="spm")
    source.tokenizer |= PIPELINES["split"][1]
    source.tokenizer["model"]["vocab"]["▁▁"] = 287
    source.tokenizer["model"]["merges"].append(["▁", "▁"])
    assert "split" in refusal(wyrm, hub, source.files())
