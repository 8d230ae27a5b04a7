"""Input past each limit of docs/limits.md is refused by name, by a process with little memory and time. The
limits of templates are tested in the same way in chat/test_jinja.py."""

import json
import resource
import struct
import subprocess

import pytest
import scaling
from hub.checkpoints import Checkpoint
from models import tiny_models
from server.serving import CHAT, HELLO

from text import vocabs

MIB = 1 << 20
CAPS = {resource.RLIMIT_DATA: 400 * MIB, resource.RLIMIT_CPU: 20}


def cap(pid: int = 0) -> None:
    for kind, most in CAPS.items():
        resource.prlimit(pid, kind, (most, most))


def refusal(wyrm, *args) -> str:
    command = [wyrm.path, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=wyrm.environment(), preexec_fn=cap)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"split.count": 1025}, "of 1025"),
        ({"qwen3moe.block_count": 1025}, "number of layers"),
        ({"qwen3moe.expert_count": 1025}, "more than 1024 experts"),
        ({"qwen3moe.embedding_length": 2**24 + 1}, "outside 1 to 16777216"),
        ({"qwen3moe.context_length": 2**24 + 1}, "outside 1 to 16777216"),
        ({"qwen3moe.attention.key_length": 516, "qwen3moe.attention.value_length": 516}, "512"),
        ({"tokenizer.ggml.merges": ["a" * 4097]}, "too long"),
    ],
)
def test_models(wyrm, tmp_path, keys, cause):
    model = tiny_models.build("qwen3moe")
    model.keys |= keys
    assert cause in refusal(wyrm, "run", model.write(tmp_path / "m.gguf"), "-dev", "cpu", "-p", "A")


def test_counts_in_a_file(wyrm, tmp_path):
    path = tmp_path / "m.gguf"
    for tensors, keys in (2**18 + 1, 0), (0, 2**16 + 1):
        path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, tensors, keys))
        assert "it claims" in refusal(wyrm, "tokenize", path, "A")
    empty = vocabs.write(path, "spm", tokens=[]).read_bytes()
    count = empty.index(b"tokenizer.ggml.tokens") + len(b"tokenizer.ggml.tokens") + 8
    path.write_bytes(empty[:count] + struct.pack("<Q", 2**22) + bytes(8 * 2**22) + empty[count + 8 :])
    assert "more than 4194303 entries" in refusal(wyrm, "tokenize", path, "A")


@pytest.mark.parametrize(("size", "cause"), [(8 * MIB, "the context holds"), (256 * MIB + 1, "longer than")])
def test_prompt_files(wyrm, tiny, tmp_path, size, cause):
    with (tmp_path / "prompt").open("wb") as file:
        file.write(b"A" * (8 * MIB))
        file.truncate(size)
    assert cause in refusal(wyrm, "run", tiny("qwen3"), "-dev", "cpu", "-t", 1, "-f", tmp_path / "prompt")
    (tmp_path / "prompt").unlink()


def test_a_saved_chat_longer_than_any_prompt_goes_on(wyrm, tiny, tmp_path):
    turns = [{"role": "user", "content": "A" * (9 * MIB)}, {"role": "assistant", "content": "B"}]
    (tmp_path / "chat").write_text(json.dumps({"format": "wyrm-chat", "version": 1, "messages": turns}))
    typed = f"/load {tmp_path / 'chat'}\nHi\n".encode()
    assert "oldest turns" in wyrm("chat", tiny("qwen3"), "-dev", "cpu", "-n", 1, stdin=typed).stderr


DOWNLOADS = {
    "text": (lambda: {"config.json": b" " * (64 * MIB + 1)}, "64 MiB"),
    "values": (lambda: {"config.json": b"[" + b"{}," * (3 * 10**6) + b"0]"}, "over 4000000 values"),
    "header": (
        lambda: {"model.safetensors": struct.pack("<Q", 16 * MIB + 1)},
        "not in the safetensors format",
    ),
    "shards": (
        lambda: (
            {"model.safetensors.index.json": json.dumps({"weight_map": {s: s for s in SHARDS}}).encode()}
            | dict.fromkeys(SHARDS, b"")
        ),
        "1024",
    ),
    "layers": (
        lambda: {"config.json": b'{"model_type": "llama", "num_hidden_layers": 1025}'},
        "out of range",
    ),
}
SHARDS = [f"{number}.safetensors" for number in range(1025)]


@pytest.mark.parametrize("name", DOWNLOADS)
def test_downloads(wyrm, hub, name):
    make, cause = DOWNLOADS[name]
    hub.add_repo("a/b", Checkpoint().files() | make())
    assert cause in refusal(wyrm, "pull", "a/b")


def test_a_list_of_files(wyrm, hub):
    hub.reply_json("/api/models/a/b", {"siblings": [{"rfilename": "a"}] * 100001})
    assert "over 100000 files" in refusal(wyrm, "pull", "a/b")


@pytest.fixture(scope="module")
def long_token_model(tmp_path_factory):
    model = tiny_models.build("qwen3")
    model.keys["tokenizer.ggml.tokens"][380] = "a" * 4096
    return model.write(tmp_path_factory.mktemp("capped") / "m.gguf")


@pytest.fixture
def capped(serve, long_token_model):
    """One for each request, since what an earlier one has yet to free would count against the caps."""
    server = serve("-c", 256, model=long_token_model)
    cap(server.process.pid)
    return server


def with_tool(parameters: dict, description: str = "", name: str = "f") -> dict:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"messages": HELLO, "tools": [{"type": "function", "function": function}]}


def with_tools(count: int, parameters: dict) -> dict:
    return {
        "messages": HELLO,
        "tools": [with_tool(parameters, name=f"f{i}")["tools"][0] for i in range(count)],
    }


def with_call(arguments: str) -> dict:
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}]}


def raw(**fields) -> tuple[str, dict]:
    return "/completion", {"prompt": "A", "n_predict": 1, **fields}


EXPLOSIVE = {"allOf": [{"anyOf": [{"minimum": i} for i in range(9)]}] * 9}
REQUESTS = {
    "body": (lambda: (CHAT, b" " * (32 * MIB + 1)), "32 MiB"),
    "nesting": (lambda: (CHAT, b"[" * 129), "deeper than 128"),
    "values": (lambda: (CHAT, b"[" + b"{}," * (2 * MIB)), "over 1000000 values"),
    "text": (lambda: ("/tokenize", {"content": "A" * (4 * MIB + 1)}), "4 MiB"),
    "text among tokens": (lambda: ("/detokenize", {"tokens": ["A" * (4 * MIB + 1)]}), "4 MiB"),
    "spelling": (lambda: ("/detokenize", {"tokens": [380] * 200000}), "32 MiB"),
    "prompt": (lambda: (CHAT, with_tool({}, "A" * (8 * MIB))), "the prompt is over 8 MiB"),
    "arguments": (lambda: ("/apply-template", with_call("[" + "{}," * 1300000 + "0]")), "256 MiB"),
    "stops": (lambda: raw(stop=["a"] * 257), "up to 256"),
    "stop": (lambda: raw(stop="a" * 1025), "1024"),
    "logprobs": (lambda: raw(n_probs=257), "to 256"),
    "bias": (lambda: raw(logit_bias={"A" * 65537: 1}), "over 65536 bytes"),
    "biases": (lambda: raw(logit_bias=[["A" * 65536, 1]] * 16), "over 1000000 tokens"),
    "grammar": (lambda: raw(grammar="#" * (8 * MIB + 1)), "8 MiB"),
    "parts": (lambda: raw(grammar="root ::= " + "." * MIB), "1048576 parts"),
    "parentheses": (lambda: raw(grammar="root ::= " + "(" * 201), "fewer nested"),
    "rules": (lambda: raw(json_schema=EXPLOSIVE), "too large"),
    "comparisons": (
        lambda: raw(json_schema={"const": [0] * 100000, "anyOf": [{"type": "null"}] * 10000}),
        "too large",
    ),
    "alternatives": (lambda: raw(json_schema={"pattern": "|" * (16 * MIB)}), "too large"),
    "patterns": (
        lambda: raw(json_schema={"pattern": "a" * 1000 + "(?=a)", "anyOf": [{"minLength": 1}] * 9000}),
        "too large",
    ),
    "schemas": (lambda: raw(json_schema={"allOf": [{"minimum": 1}] * 32}), "more than 32 schemas"),
    "tool name": (lambda: (CHAT, with_tool({}, name="f" * 129)), "1 to 128 bytes"),
    "tools": (
        lambda: (CHAT, with_tools(4, {"properties": dict.fromkeys(map(str, range(40000)), True)})),
        "grammar of over 8 MiB",
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_requests(capped, name):
    make, cause = REQUESTS[name]
    reply = capped.send(*make())
    assert reply.status in (400, 413) and cause in reply.json["error"]["message"]


@pytest.mark.parametrize(
    "definition", [EXPLOSIVE, {"enum": [None] * 100000}, {"pattern": "(a|b)" * 20000}], ids=range(3)
)
def test_many_arguments_cannot_multiply_a_costly_definition(capped, definition):
    properties = {f"key{i}": {"$ref": "#/$defs/d"} for i in range(5000)}
    reply = capped.send("/apply-template", with_tool({"properties": properties, "$defs": {"d": definition}}))
    assert reply.status == 200


@pytest.mark.parametrize("make", [scaling.many_tools, scaling.wide_tool])
def test_ten_times_the_tools_make_ten_times_the_grammar(chat, make):
    usual, large = (len(chat(None, **make(scale))["grammar"]) for scale in (1, 10))
    assert large < 12 * usual
