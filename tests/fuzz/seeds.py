"""Fixtures, seeds and dictionaries for the harnesses, from the other tests' cases and from the sources."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from chat import harness, reference, test_jinja, test_replies
from draft import drafters
from embed import tiny_bert, tiny_encoders
from images import test_decoding
from models import tiny_models
from server.serving import saying
from support import ROOT
from vision import smolvlm, tiny_projectors

import gguf
from cli import test_markdown
from hub import checkpoints
from text import test_grammar, test_schema, vocabs

SEPARATOR = b"\x1e"


def parts(*values) -> bytes:
    def encode(value) -> bytes:
        if isinstance(value, dict | list | bool):
            value = json.dumps(value, separators=(",", ":"))
        return value.encode() if isinstance(value, str) else value

    return SEPARATOR.join(map(encode, values))


def cases(test) -> list:
    """What a test is parametrized with."""
    return test.pytestmark[0].args[1]


def jinja(fixtures: Path) -> Iterator[bytes]:
    variables = test_jinja.VARIABLES | {"messages": [harness.system("Be"), harness.user("Hi")]}
    (fixtures / "variables.json").write_text(json.dumps(variables))
    called = harness.assistant("", tool_calls=[reference.call("f", "{}", n) for n in range(2)])
    messages = [*variables["messages"], called, harness.result_of(called["tool_calls"][0], "<s>")]
    request = {"messages": [*messages, harness.assistant("So")], "tools": [reference.tool("f", {}, ())]}
    (fixtures / "request.json").write_text(json.dumps(request))
    harness.write_vocabulary(fixtures / "chat.gguf")
    for source in [*test_jinja.SNIPPETS, *harness.FAMILIES.values()]:
        yield source.removeprefix("!").encode()
        yield from (tag.encode() for tag in re.findall(r"{{.*?}}", source))


def grammar(fixtures: Path) -> Iterator[bytes]:
    harness.write_vocabulary(fixtures / "chat.gguf")
    for gbnf, *_ in cases(test_grammar.test_notation) + cases(test_grammar.test_a_bad_grammar_is_refused):
        yield parts("0", gbnf[:500])
    yield parts("0", 'root ::= "aab" [0-9] | "t" "!" | <tool_call> "y"', "aab", "t", "<tool_call>")
    for number, (schema, _) in enumerate(test_schema.SCHEMAS):
        yield parts("1", schema)
        yield parts("359"[number % 3], {"properties": {"a": schema}})
    for schema in cases(test_schema.test_a_keyword_that_is_not_enforced_is_named):
        yield parts("1", schema)


def reply(fixtures: Path) -> Iterator[bytes]:
    harness.write_vocabulary(fixtures / "chat.gguf")
    tools = [*test_replies.TOOLS, test_replies.NESTED, test_replies.FREE]
    request = {"messages": [harness.user("Hi")], "tools": tools}
    setups = [(source, request) for source in [*harness.FAMILIES.values(), test_replies.THINKING]]
    setups += [(marker + "{{ messages }}", request) for marker in ["{# <channel|> #}", "{# [THINK] #}"]]
    setups += [(test_replies.THINKING, request | {"reasoning_format": "none", "tools": []})]
    (fixtures / "replies.json").write_text(json.dumps([(s, json.dumps(r)) for s, r in setups]))
    for number, calls in enumerate(harness.CALLS.values()):
        for values in test_replies.ARGUMENT_SETS:
            made = [{"name": "read", "arguments": values}, {"name": "list", "arguments": {}}]
            text = reference.reference(calls, {"calls": made[: 1 if "raise" in calls else 2]})
            yield bytes([number]) + f"<think>hm</think>So {text} ok".encode()
    for family, text, *_ in cases(test_replies.test_calls_in_the_forms_that_models_slip_into):
        yield bytes([list(harness.FAMILIES).index(family)]) + text.encode()
    for number in range(len(harness.FAMILIES), len(setups)):
        for _, text, *_ in cases(test_replies.test_reasoning_is_split_from_content):
            yield bytes([number]) + text.encode()


def tokenizer(fixtures: Path) -> Iterator[bytes]:
    for number, kind in enumerate(vocabs.KINDS):
        vocabs.write(fixtures / f"{number}.gguf", kind)
        for flags, text in enumerate(vocabs.recorded_texts()[number::7]):
            yield bytes([number, flags, 3, 9]) + text.encode()
    tiny_encoders.nomic_bert().write(fixtures / f"{len(vocabs.KINDS)}.gguf")
    for flags, text in enumerate(vocabs.texts(4, pieces=vocabs.PIECES + tiny_bert.CONTROL)):
        yield bytes([len(vocabs.KINDS), flags, 3, 9]) + text.encode()


def small_vocabulary(model: str) -> dict:
    keys = {
        "model": model,
        "tokens": ["<s>", "<|im_end|>", "<0xFF>", "a", "b", "ab", "▁", "<|fim_prefix|>"],
        "token_type": [3, 3, 6, 1, 1, 1, 1, 4],
        "merges": ["a b"],
        "scores": [0.5] * 8,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "suppress_tokens": [2],
    } | ({"seperator_token_id": 1, "unknown_token_id": 2} if model == "bert" else {})
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def projector_outlines(fixtures: Path) -> Iterator[bytes]:
    sighted = tiny_projectors.text_model("idefics3")
    markers = list(dict.fromkeys(tokens[0] for *_, tokens in tiny_projectors.PAIRS.values()))
    sighted.keys["tokenizer.ggml.tokens"][-3 - len(markers) : -3] = markers
    sighted.write(fixtures / "sighted.gguf")
    for name in tiny_projectors.PAIRS:
        p = tiny_projectors.build(name)
        if name == "lfm2":
            p.matrix("mm.2", 96, tiny_projectors.TEXT_WIDTH, bias=True)
        tensors = {}
        for tensor, (data, kind) in p.tensors.items():
            shape = (len(data), data[0].size) if data.ndim == 4 else data.shape
            tensors[tensor] = [int(kind), *[*shape[::-1], 1, 1][:3]]
        yield parts(p.keys | {"general.architecture": "clip"}, tensors)


def bert_reranker() -> tiny_models.Model:
    model = tiny_encoders.nomic_bert()
    model.arch = "bert"
    model.keys = {key.replace("nomic-", ""): value for key, value in model.keys.items()}
    model.set({"context_length": 32})
    model.tensors = {name: tensor for name, tensor in model.tensors.items() if "ffn_gate" not in name}
    for name, rows in ("position_embd", 32), ("cls", model.width), ("cls.output", 1):
        model.matrix(name, model.width, rows)
    return model


def gguf_files(fixtures: Path) -> Iterator[bytes]:
    models = [
        tiny_models.build(name) for name in tiny_models.BUILDERS if name not in ("gemma3-27b", "llama-narrow")
    ]
    models += [build() for build in [*tiny_encoders.BUILDERS.values(), bert_reranker, drafters.assistant]]
    tiny_models.build("gemma4").write(fixtures / "assisted.gguf")
    for number, model in enumerate(models):
        keys = {key: value for key, value in model.keys.items() if not key.startswith("tokenizer")}
        keys |= small_vocabulary("bert" if "bert" in model.arch else ["llama", "gpt2", "gemma4"][number % 3])
        keys["general.architecture"] = model.arch
        if "qwen3.pooling_type" in keys:
            keys["tokenizer.chat_template.rerank"] = "{query}<s>{document}"
        tensors = {}
        for tensor, (data, kind) in model.tensors.items():
            shape = (
                gguf.quant_shape_from_byte_shape(data.shape, kind) if data.dtype == np.uint8 else data.shape
            )
            dims = [8 if n == tiny_models.VOCABULARY else n for n in [*shape[::-1], 1, 1][:3]]
            tensors[tensor] = [
                int(kind) or (0 if data.ndim == 1 or dims[0] % 32 else [2, 8][number % 2]),
                *dims,
            ]
        yield parts(keys, tensors)
    yield from projector_outlines(fixtures)
    for kind, extra in [
        ("llama", {}),
        ("gpt2", {"split.count": 2, "split.no": 0}),
        ("gemma4", {"x": [True]}),
    ]:
        model = tiny_models.Model("llama", 1, {"feed_forward_length": 2}, width=2, tied=True)
        model.keys = (
            {k: v for k, v in model.keys.items() if "tokenizer" not in k} | small_vocabulary(kind) | extra
        )
        model.set({f"attention.{key}": 2 for key in ["head_count", "key_length", "value_length"]})
        model.matrix("token_embd", 2, 8)
        model.attention(0, head=2, heads=2)
        model.feed_forward(0, 2)
        yield model.write(fixtures / "seed.gguf").read_bytes()


def checkpoint_files(fixtures: Path) -> Iterator[bytes]:
    small = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "head_dim": 2}
    scalings = [None, {"rope_type": "llama3", "factor": 8}, {"type": "yarn", "factor": 4}, {"type": "linear"}]
    kinds = zip(
        ["llama", "llama", "qwen2", "qwen3"], ["smollm", "llama-bpe", "qwen2", "spm"], scalings, strict=True
    )
    for (family, pre, scaling), dtype in zip(kinds, ["BF16", "F16", "F32", "BF16"], strict=True):
        made = checkpoints.Checkpoint(family, pre, dtype, settings=small | {"rope_scaling": scaling})
        made.tokenizer["model"]["vocab"] = dict(list(made.tokenizer["model"]["vocab"].items())[-16:])
        made.tokenizer["model"].pop("unk_token", None)
        *documents, weights = made.files().values()
        header = weights[8 : 8 + struct.unpack_from("<Q", weights)[0]]
        yield parts(*documents, header, weights[-16:])
        yield parts(*documents[:1], "", "", "", "", weights[: 8 + len(header)])
    for bert in tiny_bert.Bert(), tiny_bert.Bert(None):
        bert.config |= {
            "hidden_size": 4,
            "num_attention_heads": 1,
            "intermediate_size": 2,
            "num_hidden_layers": 1,
        }
        bert.config |= {"vocab_size": 8, "max_position_embeddings": 4}
        bert.tokenizer["model"]["vocab"] = {
            piece: i for i, piece in enumerate([*tiny_bert.CONTROL, "a", "##a"])
        }
        weights = checkpoints.safetensors(tiny_bert.make_weights(bert.config, not bert.pooling), "F16")
        modules = {"modules": bert.documents.get("modules.json"), "pooling_mode_cls_token": True}
        header = weights[8 : 8 + struct.unpack_from("<Q", weights)[0]].replace(b" ", b"")
        yield parts(bert.config, bert.tokenizer, {"do_lower_case": True}, modules, header, "")
    made = checkpoints.Checkpoint(settings=small)
    made.tokenizer["model"]["vocab"] = dict(list(made.tokenizer["model"]["vocab"].items())[-16:])
    files = smolvlm.files(made, tiny_projectors.idefics3(width=2, heads=1, hidden=2))
    config = json.loads(files["config.json"]) | json.loads(files.pop("preprocessor_config.json"))
    _, *documents, weights = files.values()
    yield parts(config, *documents, weights[8 : 8 + struct.unpack_from("<Q", weights)[0]], "")


def small_model(path: Path, arch: str = "llama", keys: dict | None = None) -> Path:
    """One head and two layers, of which lfm2's first is recurrent."""
    heads = {"attention.head_count": 1, "attention.head_count_kv": [int(arch != "lfm2"), 1]}
    model = tiny_models.Model(
        arch, 2, heads | {"feed_forward_length": 32} | (keys or {}), width=32, tied=True
    )
    model.keys["tokenizer.ggml.tokens"][-9:-3] = [f"<|fim_{n}|>" for n in ["prefix", "suffix", "middle"]] + [
        "<|repo_name|>", "<|file_sep|>", "<tool_call>"]  # fmt: skip
    for i in range(2):
        if arch == "lfm2" and i == 0:
            model.norm("blk.0.attn_norm")
            model.matrix("blk.0.shortconv.in_proj", 32, 96)
            model.matrix("blk.0.shortconv.out_proj", 32, 32)
            model.floats("blk.0.shortconv.conv.weight", np.ones((32, 3)))
        else:
            model.attention(i, heads=1, kv_heads=1, qk_norm=float(arch != "llama"))
        model.feed_forward(i, 32)
    return model.write(path)


def requests(fixtures: Path) -> Iterator[bytes]:
    small_model(fixtures / "model.gguf")
    tiny_encoders.nomic_bert().write(fixtures / "embedder.gguf")
    bert_reranker().write(fixtures / "reranker.gguf")
    strict = "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
    strict += "{{ raise_exception('alternate') }}{% endif %}{{ m.content[0].text }}<|im_end|>{% endfor %}"
    templates = [*harness.FAMILIES.values(), test_replies.THINKING, strict]
    templates.append("List of tools: {{ tools }}{% for m in messages %}{{ m.content }}{% endfor %}")
    (fixtures / "templates.json").write_text(json.dumps(templates))

    def post(path: str, body: dict, template: int = 0, **headers: str) -> bytes:
        return parts(bytes([template]), "POST", path, headers, body)

    schema = reference.PROPERTIES["where"]
    settings = {"temperature": 0.5, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "repeat_penalty": 1.1, "seed": 1}
    settings |= {
        "repeat_last_n": 4,
        "presence_penalty": 1,
        "frequency_penalty": 1,
        "ignore_eos": True,
        "n": 1,
    }
    settings |= {"stop": ["a", "bc"], "logit_bias": {"5": 1, "x": False}, "id_slot": 0, "cache_prompt": False}
    stream = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
    options = [
        settings,
        stream | {"logprobs": True, "top_logprobs": 2, "timings_per_token": True},
        {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_budget": 1},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        {"tool_choice": {"type": "function", "function": {"name": "nested"}}, "reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": True}, "continue_final_message": True, "max_tokens": 2},
    ]
    for number, variables in enumerate(reference.conversations(2 * len(templates))):
        body = {"messages": variables["messages"][:4]} | options[number // 2 % len(options)]
        if "tools" in variables or "tool_choice" in body:
            body["tools"] = [test_replies.NESTED, reference.tool("read", {"path": {"enum": ["a", 1]}})]
        yield post("/v1/chat/completions", body, number // 2)
    blocks = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    ]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "ok"}]}
    anthropic = {
        "system": [{"type": "text", "text": "Be"}],
        "messages": [harness.user("Hi"), harness.assistant(blocks), harness.user([result])],
        "tools": [{"name": "f", "input_schema": schema}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "stop_sequences": ["x"],
        "output_config": {"format": {"schema": schema}},
    }
    yield from (post("/v1/messages", anthropic | more) for more in [{}, stream])
    called = saying('<think>a</think>b<tool_call>{"name":"f","arguments":{"x":"é"}}</tool_call>')
    openai = {"messages": [harness.user("Hi")], "tools": [reference.tool("f", {}, ())]}
    for path, body in ("/v1/messages", anthropic), ("/v1/chat/completions", openai):
        yield from (post(path, body | called | more) for more in [{}, stream])
    custom = {"type": "custom", "name": "f", "format": {"syntax": "lark", "definition": "start: /a/"}}
    space = {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "g", "strict": True}]}
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be"}, {"type": "input_file"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
        {"type": "message", "role": "assistant", "content": "So"},
        {"type": "function_call", "namespace": "n", "name": "g", "call_id": "1", "arguments": "{}"},
        {"type": "custom_tool_call", "name": "f", "call_id": "2", "input": "a"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "ok"}]},
    ]
    responses = {"instructions": "Be", "input": items, "tools": [custom, space, {"type": "web_search"}]}
    for more in {"reasoning": {"summary": "auto"}} | stream, stream, {}:
        yield post("/v1/responses", responses | called | more)
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [custom]}
    yield post("/v1/responses", responses | {"tool_choice": choice, "text": {"format": {"type": "text"}}})
    made = {
        "role": "assistant",
        "thinking": "hm",
        "tool_calls": [{"function": {"name": "f", "arguments": {}}}],
    }
    turns = [harness.user("Hi"), made, {"role": "tool", "tool_name": "f", "images": ["AAAA"]}]
    yield post(
        "/api/chat", openai | {"messages": turns, "options": called, "think": True, "keep_alive": "1h3m"}
    )
    yield post("/api/chat", {"messages": turns[:1], "format": schema, "stream": False, "logprobs": True})
    for more in {"system": "Be", "format": "json"}, {"raw": True}, {"suffix": "b"}, {"prompt": ""}:
        yield post("/api/generate", {"prompt": "a", "options": {"num_predict": 2}} | more)
    yield post("/api/embed", {"input": ["a", [1]], "dimensions": 2, "keep_alive": -1})
    yield from (post(path, {"prompt": ""}) for path in ["/api/embed", "/api/embeddings"])
    samplers = {"dry_multiplier": 1, "dry_sequence_breakers": ["ab"], "top_n_sigma": 1, "typical_p": 0.5}
    samplers |= {"xtc_probability": 1, "dynatemp_range": 1, "prompt": ["aaaa", [1, 2]], "n": 3}
    yield from (post("/completions", samplers | more) for more in [{"mirostat": 1}, {"mirostat": 2}, stream])
    yield post("/v1/messages/count_tokens", anthropic)
    yield post("/apply-template", {"messages": [harness.user([{"type": "text", "text": "Hi"}])]})
    for path in ["/completion", "/v1/completions"]:
        yield post(path, {"prompt": "Hi", "echo": "v1" in path, "grammar": 'root ::= "a"+'} | stream)
        yield post(path, {"prompt": [1, "a"], "json_schema": schema, "n_probs": 2, "logit_bias": [[1, 2]]})
    notes = {"type": "document", "title": "a", "source": {"type": "base64", "data": "VGVh"}}
    file = {"type": "file", "file": {"filename": "a", "file_data": "data:,VGVh"}}
    history = [harness.user([notes, file, {"type": "image"}]), {"role": "assistant", "refusal": "No"}]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": openai["tools"]}}
    yield post("/v1/chat/completions", openai | {"messages": history, "tool_choice": allowed, "seed": 2**64})
    editor = {"prompt": "a", "n_indent": 1, "samplers": ["top_k"], "response_fields": ["timings/cache_n"]}
    yield from (post(path, editor | {"n_probs": 1}) for path in ["/completion", "/completions"])
    yield post("/v1/completions", {"prompt": "a", "suffix": "b", "logprobs": 1})
    yield post(
        "/infill", {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"filename": "f", "text": ""}]}
    )
    yield post("/tokenize", {"content": "é<|im_end|>", "with_pieces": True, "add_special": True})
    yield post("/v1/embeddings", {"input": ["é", [2, 9]], "dimensions": 5, "encoding_format": "base64"})
    yield post("/embedding", {"content": [9], "embd_normalize": -1})
    ranked = {"query": "a", "top_n": 1, "return_documents": True, "return_text": True}
    yield from (post("/rerank", ranked | {key: ["b", {"text": ""}]}) for key in ["documents", "texts"])
    yield parts("0", "POST", "/attachments", {"name": "a.md"}, "# a\r\n")
    files = [{"name": "a.md", "text": "# 7\n\n" + "9 8. " * 400}, {"name": "b", "text": "c\f"}]
    yield post("/attachments/prompt", {"question": "8 'b\"", "files": files, "system": "a", "seen": "[b]"})
    yield post("/detokenize", {"tokens": [1, 200]})
    yield from (post("/slots/0", {"filename": "a"}, action=action) for action in ["save", "restore", "erase"])
    headers = {
        "Host": "[::1]:80",
        "Origin": "http://page.test",
        "Authorization": "Bearer two",
        "Content-Length": "0",
    }
    for path in [
        "/health",
        "/v1/models",
        "/v1/models/fuzz",
        "/props",
        "/metrics",
        "/slots",
        "/page/page.css",
    ]:
        yield parts("0key", "GET", path, headers, "")
    owner = {"X-Api-Key": "one"}
    yield from (parts("0", "GET", f"/api/{name}", owner, "") for name in ["tags", "ps", "version", "catalog"])
    for path in ["/api/show", "/api/pull", "/models/load", "/models/unload", "/session/open"]:
        yield post(path, {"model": "hf.co/a/b:latest", "stream": True, "n_ctx": 1}, **owner)
    yield parts("0", "DELETE", "/api/delete", owner, {"name": "a"})
    yield parts("0", "OPTIONS", "/", headers | {"Host": "phone.test", "X-Api-Key": "one"}, "")


def stored(fixtures: Path) -> Iterator[bytes]:
    recurrent, window = {"shortconv.l_cache": 3}, {"attention.sliding_window": 24}
    for number, shape in enumerate([("llama", {}), ("lfm2", recurrent), ("lfm2", recurrent | window)]):
        small_model(fixtures / f"{number}.gguf", *shape)
        pieces = [
            bytes([kind + 4 * page, 9 * page, 0, 0, 44, 0, 0, 0]) for page in (0, 1) for kind in range(4)
        ]
        about = b"wyrm prompt cache 1\nF16\nF16\n/model.gguf\n"
        yield parts(f"p{number}", bytes([150, len(pieces) - 1]) + b"".join(pieces) + about)
        for spoiled in 0, 3:  # with NaN
            some = [bytes([kind, 0, 0, 0, 255 * (kind == spoiled), 0, 0, 0]) for kind in (0, 2, 3)]
            yield parts(f"p{number}", bytes([64, len(some) - 1]) + b"".join(some))
        yield parts(
            f"s{number}", b"A" + struct.pack("<8s4I16x2i", b"WYRMSLOT", 1, 1, 1, 0, 1, 1) + b"\xff" * 400
        )
        for points in [[2], [3, 64, 70]]:
            header = struct.pack("<8s4I16x", b"WYRMSLOT", 1, points[-1], len(points), 0)
            yield parts(f"s{number}", b"A" + header + np.array([1] * points[-1] + points, "<i4").tobytes())
    messages = [
        harness.system("Be"),
        *[harness.user("é" * 9), harness.assistant("a", reasoning_content="b")] * 3,
    ]
    chat = json.dumps({"format": "wyrm-chat", "version": 1, "messages": messages})
    yield from (parts("c", chat.encode(encoding)) for encoding in ["utf-8", "utf-8-sig", "utf-16"])
    record = {"key": "a1", "machine": "b2", "model": "m", "time": 1, "tuned": True, "device": "cpu"}
    times = "reply_token reply_depth prompt_step prompt_token prompt_depth read_byte write_byte load"
    speed = dict.fromkeys(times.split(), 0.5) | {"batch": 8, "threads": 2, "threads_batch": 2}
    speed |= {"cpu_mask": "3", "variant": "neon", "mapped": False}
    failure = {"key": "c3", "cause": "memory", "error": "no room"}
    yield parts("i", 'port = 1 # a\n--jinja\n[*]\n[ a/b:c ]\nkwargs = {"a": "\\" ;"}\nfile = \'~/a\'\n')
    yield parts("t", {"format": 1, "speeds": [record | speed, record | failure]})


def images(_: Path) -> Iterator[bytes]:
    files = [*test_decoding.FILES.values(), *(file for file, _ in test_decoding.REFUSED)]
    yield from (bytes([number, 3 * number, number]) + file for number, file in enumerate(files))


def documents(_: Path) -> Iterator[bytes]:
    text = "# Taps\n\nOne. Two!\r\n```\n  # é\n```\n\n## 中文。中文\n" + "a word " * 20
    yield from (b"\5" + text.encode(encoding) for encoding in ["utf-8", "utf-8-sig", "utf-16"])
    yield from [b"\0One\f\fTwo\n\f", b"\1 \n", b"\1a\0", b"\1caf\xe9", b"\1\xff\xfe\0\xd8"]
    yield b"\xff" + f"\ufeff# {'😀' * 40}\n\n{'ab ' * 400}\n{' ' * 200}c\r\n".encode("utf-16-be")


# Each target's seeds, the longest input worth trying, and the sources whose literals are its dictionary.
def markdown(_: Path) -> Iterator[bytes]:
    for text in [*test_markdown.SPANS, *test_markdown.NOT_MARKDOWN, *test_markdown.BLOCKS.split("\n\n")]:
        yield from (screen + text.encode() for screen in (b"\x5b\x01", b"\x10\x05"))


TARGETS = {
    "gguf": (gguf_files, 8000, ["model/*.c", "model/*/*.c", "gguf/reader.c", "text/tokenizer/[rv]*.c"]),
    "import": (checkpoint_files, 6000, ["hub/convert*.c", "hub/safetensors.c"]),
    "image": (images, 8000, ["media/*.c"]),
    "document": (documents, 2000, ["search/cut.c", "base/encoding.c"]),
    "tokenizer": (tokenizer, 300, ["text/tokenizer/roles.c", "../tests/text/vocabs.py"]),
    "jinja": (jinja, 1500, ["text/jinja/*.c"]),
    "grammar": (grammar, 1000, ["text/grammar/*.c"]),
    "reply": (reply, 800, ["text/chat/format.c", "text/chat/reply.c", "text/chat/literal.c"]),
    "markdown": (markdown, 600, ["cli/markdown/*.c"]),
    "request": (requests, 3000, ["server/*.c", "text/chat/*.c", "text/grammar/schema*.c"]),
    "stored": (stored, 1500, ["cli/chat/conversation.c", "text/chat/messages.c", "host/speeds/*.c"]),
}
EXTRA_WORDS = ["9223372036854775807", "-9223372036854775808", "2147483648", "1e308", "99999", "é", "😀"]


def dictionary(patterns: list[str]) -> str:
    """The short string literals of some sources, in libFuzzer's notation."""
    words = {word.encode() for word in EXTRA_WORDS}
    for path in (path for pattern in patterns for path in (ROOT / "src").glob(pattern)):
        code = re.sub(r"#include.*|'\\?.'", "", path.read_text())
        for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', code):
            if 1 < len(literal) < 48 and literal.count(" ") < 2:
                words.add(literal.encode().decode("unicode_escape").encode("latin-1", "ignore"))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words - {b""}))


def prepare(target: str, folder: Path) -> None:
    """Fills the target's own folder with fixtures/, seeds/ and dictionary."""
    make_seeds, _, sources = TARGETS[target]
    for name in ["fixtures", "seeds", "corpus", "findings"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(dict.fromkeys(make_seeds(folder / "fixtures"))):
        (folder / "seeds" / f"{number:04}").write_bytes(seed)
    (folder / "dictionary").write_text(dictionary(sources))
