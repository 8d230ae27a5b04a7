"""The whole executable for 64-bit Arm, built by clang as on a phone, on an emulated core with i8mm. Debian's
arm64 packages supply its libraries. Starting QEMU is slow, so many cases go into each run."""

import json
import shlex
from contextlib import closing

import jsonschema
import pytest
from arm.building import build_executable
from chat.reference import long_conversation, reference
from chat.test_jinja import SNIPPETS, VARIABLES
from hub.checkpoints import Checkpoint
from hub.mock_hub import Hub
from images import conversation, test_decoding
from server.serving import CHAT, HELLO, WEATHER, Server, write_tool_model
from support import Wyrm

from text import vocabs


@pytest.fixture(scope="session")
def program():
    root, folder = build_executable()
    return ["qemu-aarch64", "-cpu", "max,sve=off,sme=off", "-L", str(root), str(folder / "wyrm")]


@pytest.fixture
def arm(program, tmp_path) -> Wyrm:
    script = tmp_path / "emulated"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
    script.chmod(0o755)
    return Wyrm(script, tmp_path / "arm home")


@pytest.mark.parametrize(
    ("name", "separator", "its_id"), [("gpt-2", "<|endoftext|>", 50256), ("llama-spm", "</s>", 2)]
)
def test_published_vectors(arm, outside_data, name, separator, its_id):
    vocab = outside_data / "vocab" / f"ggml-vocab-{name}.gguf"
    texts = (
        vocab.with_suffix(".gguf.inp").read_bytes().replace(b"\n__ggml_vocab_test__\n", separator.encode())
    )
    expected = vocab.with_suffix(".gguf.out").read_text().replace("\n", f" {its_id} ").split()
    assert json.loads(arm("tokenize", vocab, "--ids", "--no-bos", stdin=texts).text) == list(
        map(int, expected)
    )


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen35", "gpt-4o", "spm", "gemma4"])
def test_generated_vectors(arm, wyrm, tmp_path, kind):
    command = "tokenize", vocabs.write(tmp_path / "vocab.gguf", kind), "--ids"
    text = "</s>".join(vocabs.recorded_texts()).encode() + bytes(range(256))
    assert arm(*command, stdin=text).text == wyrm(*command, stdin=text).text


def assert_renders(arm, folder, source: str, variables: dict):
    (folder / "t.jinja").write_text(source, newline="")
    (folder / "c.json").write_text(json.dumps(variables))
    before = reference(source, variables)  # some templates show the date, and midnight may come between
    text = arm("template", "--chat-template-file", folder / "t.jinja", "--context", folder / "c.json").text
    assert text == before or text == reference(source, variables)


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_the_template_language(arm, tmp_path):
    scoped = [
        f"{{% macro case() %}}{source} {{% endmacro %}}{{{{ case() }}}}"
        for source in SNIPPETS
        if source[0] != "!"
    ]
    assert_renders(arm, tmp_path, "\n".join(scoped), VARIABLES)


@pytest.mark.parametrize("name", ["google-gemma-4-31B-it", "Qwen3.5-4B", "LFM2.5-Instruct"])
def test_published_templates(arm, tmp_path, outside_data, name):
    source = (outside_data / "templates" / f"{name}.jinja").read_text()
    assert_renders(arm, tmp_path, source, long_conversation(messages=12, tools=3))


def test_a_schema_holds(arm, tiny):
    schema = {
        "type": "object",
        "properties": {
            "word": {"type": "string", "pattern": "^[à-ÿ]{3}😀$"},
            "number": {"type": "integer", "minimum": -130, "maximum": -126},
        },
        "required": ["word", "number"],
    }
    run = (
        "run",
        tiny("qwen2"),
        "-dev",
        "cpu",
        "-t",
        1,
        "-no-cnv",
        "-p",
        "a",
        "--no-display-prompt",
        "--seed",
        1,
    )
    jsonschema.validate(json.loads(arm(*run, "--json-schema", json.dumps(schema)).text), schema)


def test_a_server_streams_a_tool_call(arm, tmp_path):
    request = {
        "messages": HELLO,
        "tools": [{"type": "function", "function": WEATHER}],
        "tool_choice": "required",
    }
    request |= {
        "parallel_tool_calls": False,
        "chat_template_kwargs": {"enable_thinking": False},
        "stream": True,
    }
    with Server(arm, write_tool_model(tmp_path / "tools.gguf"), "-t", 2) as server:
        choices = [choice for event in server.send(CHAT, request).events for choice in event["choices"]]
    calls = [call["function"] for choice in choices for call in choice["delta"].get("tool_calls", [])]
    assert calls[0]["name"] == WEATHER["name"] and choices[-1]["finish_reason"] == "tool_calls"
    jsonschema.validate(
        json.loads("".join(call.get("arguments", "") for call in calls)), WEATHER["parameters"]
    )


def test_a_pull_converts_to_the_same_bytes(arm, wyrm):
    with closing(Hub()) as hub:
        hub.add_repo("a/b", Checkpoint("qwen3", "qwen2").files())
        env = {"HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1", "HF_TOKEN": ""}
        digests = [json.loads(each("pull", "a/b", "--json", env=env).text)["sha256"] for each in (arm, wyrm)]
    assert digests[0] == digests[1]


def test_images_in_each_format(arm, wyrm, tmp_path):
    """The libraries have NEON kernels of their own."""
    run = ["run", conversation.write_pair("gemma3", tmp_path), "WHAT", "-dev", "ref", "--temp", 0, "-n", 8]
    for name in "progressive", "transparent png", "turned webp":
        (tmp_path / name).write_bytes(test_decoding.FILES[name])
        run += ["--image", tmp_path / name]
    ours, theirs = (json.loads(each(*run, "--json").text) for each in (arm, wyrm))
    assert ours["tokens"] == theirs["tokens"] and ours["timings"]["image_n"] == 48


def test_a_real_model_answers_with_the_words_of_this_machines_build(arm, wyrm, real_model):
    run = "run", real_model, "-v", "-dev", "cpu", "-t", 2, "-st", "-n", 12, "--temp", 0
    run += "-sys", "Be brief.", "-p", "Capital of France?"
    answer = arm(*run)
    assert "CPU (i8mm)" in answer.stderr
    assert "Paris" in answer.text and answer.text == wyrm(*run).text
