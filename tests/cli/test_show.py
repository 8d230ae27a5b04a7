"""`wyrm show`, and the names by which commands speak of models."""

import itertools
import json
import shutil
from collections import Counter

import pytest
from faults.injection import assert_ends_well, fired, plan_for
from models import tiny_models
from server.serving import CHAT, HELLO, Server, write_tool_model

import gguf

CODER = "qwen2.5-coder-1.5b"


def show(wyrm, *args, **options):
    return json.loads(wyrm("show", *args, "--json", **options).text)


def install(wyrm, model, stem="Qwen+Qwen2.5-Coder-1.5B-Instruct-GGUF@Q4_0"):
    (wyrm.home / "models").mkdir(parents=True, exist_ok=True)
    return shutil.copy(model, wyrm.home / "models" / f"{stem}.gguf")


def test_it_agrees_with_the_gguf_package(wyrm, tiny_model):
    shown, file = show(wyrm, tiny_model), gguf.GGUFReader(tiny_model)
    sizes = Counter()
    for tensor in file.tensors:
        sizes[tensor.tensor_type.name] += tensor.n_bytes
    assert [(row["type"], row["bytes"]) for row in shown["types"]] == sizes.most_common()
    assert sum(row["tensors"] for row in shown["types"]) == len(file.tensors)
    assert shown["parameters"] == sum(tensor.n_elements for tensor in file.tensors)
    for ours, key in ("context", "context_length"), ("layers", "block_count"), ("width", "embedding_length"):
        assert shown[ours] == file.fields[f"qwen2.{key}"].contents()
    text = wyrm("show", tiny_model).text
    assert "name          tiny.gguf\n" in text and "qwen2, 2 layers of 256" in text and "'wyrm tune'" in text


def test_abilities(wyrm, tiny_model, tmp_path):
    assert show(wyrm, tiny_model)["abilities"] == ["completion", "chat"]
    shown = show(wyrm, write_tool_model(tmp_path / "tools.gguf"))
    assert shown["abilities"] == ["completion", "chat", "tools", "reasoning", "infill"]
    assert shown["call_format"] == "hermes"
    model = tiny_models.build("qwen2")
    model.keys["tokenizer.chat_template"] = "{% if %}"
    result = wyrm("show", model.write(tmp_path / "broken.gguf"))
    assert "abilities     completion\n" in result.text and "template is unusable" in result.stderr


def test_memory_follows_the_context_and_the_cache_types(wyrm, tiny_model):
    def other_bytes(*flags):
        return show(wyrm, tiny_model, *flags)["estimate"]["other_bytes"]

    kv_values = 2 * sum(t.shape[1] for t in gguf.GGUFReader(tiny_model).tensors if "attn_k.weight" in t.name)
    whole = other_bytes("-c", 8192)
    assert whole - other_bytes("-c", 4096) == 4096 * kv_values * 2
    assert whole - other_bytes("-c", 8192, "-ctk", "q8_0", "-ctv", "q8_0") == 8192 * kv_values * (2 - 34 / 32)


def test_fitting_is_what_running_finds(wyrm, tiny_model, tmp_path):
    flags = ["-c", 64]
    needs = show(wyrm, tiny_model, *flags)["estimate"]
    weights, other = needs["weight_bytes"] >> 10, needs["other_bytes"] >> 10
    (tmp_path / "proc").mkdir()
    env = {"WYRM_SYSROOT": str(tmp_path)}
    for spare, fit, code, said in [
        (other + weights * 2, "packed", 0, "reply:"),
        (other + weights // 2, "mapped", 0, "mapped file"),
        (other // 2, "too_large", 1, "the model needs"),
    ]:
        (tmp_path / "proc/meminfo").write_text(
            f"MemTotal: {12 << 20} kB\nMemAvailable: {(1 << 20) + spare} kB\n"
        )
        estimate = show(wyrm, tiny_model, *flags, env=env)["estimate"]
        assert (estimate["fit"], estimate["free_bytes"]) == (fit, spare << 10)
        run = ["run", tiny_model, "-dev", "cpu", "-t", 1, "-no-cnv", "-p", "A", "-n", 2, "--draft", 0, *flags]
        stderr = wyrm(*run, code=code, env=env).stderr
        assert said in stderr and ("mapped file" in stderr) == (fit == "mapped")


def test_a_failed_allocation_is_no_verdict_on_the_model(wyrm, tiny_model):
    for n in itertools.count(1, 23):
        result = wyrm("show", tiny_model, code=None, env=plan_for(wyrm, f"memory {n}"))
        assert_ends_well(result, "memory")
        assert result.code or "fits          yes\n" in result.text
        if not fired(wyrm):
            break
    assert n > 500


@pytest.mark.parametrize("command", ["run", "show"])
def test_a_command_without_a_model_lists_the_installed_ones(wyrm, tiny_model, command):
    assert "wyrm list --available" in wyrm.fails(command, code=2)
    install(wyrm, tiny_model)
    install(wyrm, tiny_model, "a+b@Q8_0")
    (wyrm.home / "models/unfinished.part").mkdir()
    assert wyrm.fails(command, code=2).endswith(f"one of these: a/b:Q8_0, {CODER}\n")
    for i in range(30):
        (wyrm.home / "models" / f"{'z' * 90}{i}.gguf").touch()
    line = wyrm.fails(command, code=2)
    assert line.endswith(f" and {30 - line.count('z' * 90)} more in 'wyrm list'\n")


def test_short_names_in_the_api_and_the_cache(wyrm, tiny_model, tmp_path):
    path = install(wyrm, tiny_model)
    assert show(wyrm, path)["name"] == CODER
    assert show(wyrm, shutil.copy(path, tmp_path))["name"] == path.name
    with Server(wyrm, CODER, "-t", 1) as server:
        assert server("/v1/models")["data"][0]["id"] == server("/props")["model_alias"] == CODER
        assert server(CHAT, {"model": path.name, "messages": HELLO, "max_tokens": 1})["model"] == CODER
    (tmp_path / "prompt").write_text("A long prompt. " * 40)
    wyrm("cache", "warm", CODER, tmp_path / "prompt", "-dev", "cpu", "-t", 1)
    assert wyrm("cache", "list").text.splitlines()[0].endswith(f"  {CODER}")
