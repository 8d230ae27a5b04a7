"""The library with its Nth allocation, file operation or thread failing, for every N: see check_faults.c."""

import os
import re
import subprocess

import pytest
from draft import drafters
from embed import tiny_encoders
from images import conversation, test_decoding
from models import tiny_models
from server.serving import write_tool_model
from support import BUILD, ROOT, SANITIZED
from vision import tiny_projectors


@pytest.fixture
def sweep(tmp_path):
    def run(model, scenario, kinds, device="cpu", build=BUILD, env=None, harmless=(), program="check_faults"):
        command = [build / program, model, device, scenario, *kinds]
        env = {**os.environ, "FAULT_STRIDE": "1", **(env or {})}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=3600)
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        for kind, line in zip(kinds, done.stdout.splitlines(), strict=True):
            name, fired, reported = line.split()
            assert name == kind and int(fired) > 0 and (int(reported) == 0) == (kind in harmless)

    return run


ALL = ["memory", "file", "thread"]


@pytest.mark.parametrize("name", ["qwen2", "gemma3", "qwen35"], ids=["dense", "sliding", "recurrent"])
def test_loading_and_generating(sweep, tiny, name):
    sweep(tiny(name), "generate", ALL if name == "qwen2" else ["memory"])


@pytest.mark.parametrize("name", ["nomic-bert", "qwen3 rank"])
def test_embedding_and_ranking(sweep, tmp_path, name):
    sweep(tiny_encoders.BUILDERS[name]().write(tmp_path / "model.gguf"), "embed", ["memory"])


def test_two_devices(sweep, tiny):
    sweep(tiny("lfm2-window"), "generate", ["memory"], device="cpu:ref")


def test_an_opencl_device(sweep, tmp_path):
    """On an emulated Adreno. A run is dear, so this takes a sample; FAULT_STRIDE=1 takes every one."""
    model = tiny_models.Model("llama", 1, {}).plain_layers().write(tmp_path / "model.gguf")
    env = {"OCL_ICD_VENDORS": str(BUILD / "libadreno_shim.so"), "POCL_MAX_PTHREAD_COUNT": "1"}
    env["FAULT_STRIDE"] = os.environ.get("FAULT_STRIDE", "131")
    sweep(model, "gpu", ALL, device="opencl", env=env, harmless=["file"])


def test_reading_experts_from_storage(sweep, wyrm, with_free, tmp_path):
    model = tiny_models.Model("llama", 1, {"expert_count": 64, "expert_used_count": 2})
    model.attention(0)
    model.experts(0, tiny_models.HIDDEN)
    path, env = model.write(tmp_path / "model.gguf"), with_free(4)
    assert (
        "read from storage"
        in wyrm("run", path, "-no-cnv", "-p", "A", "-n", 1, "-c", 256, "-ub", 48, env=env).stderr
    )
    # glibc keeps a block with each stack that it caches, and by default not for this many threads.
    sweep(path, "streamed", ALL, env=env | {"GLIBC_TUNABLES": f"glibc.pthread.stack_cache_size={1 << 30}"})


def test_drafting(sweep, tiny):
    """On `ref`, since the CPU drafts only when the clock says that it pays."""
    sweep(tiny("lfm2-window"), "draft", ["memory"], device="ref")


@pytest.mark.parametrize("kind", ["model", "head"])
def test_drafting_with_a_second_file(sweep, tmp_path, kind):
    model = tiny_models.build("qwen35") if kind == "head" else tiny_models.build("qwen3")
    small = (
        drafters.split_off_head(model) if kind == "head" else tiny_models.Model("llama", 1, {}).plain_layers()
    )
    small.write(tmp_path / "model.gguf.drafter")
    sweep(model.write(tmp_path / "model.gguf"), "drafter", ["memory"], device="ref")


@pytest.mark.parametrize("name", ["idefics3", "gemma4v"])
def test_encoding_an_image(sweep, tmp_path, name):
    tiny_projectors.build(name).write(tmp_path / "model.mmproj")
    sweep(tiny_projectors.text_model(name).write(tmp_path / "model"), "projector", ["memory"])


@pytest.mark.parametrize("name", ["turned jpeg", "progressive", "turned after its pixels", "turned webp"])
def test_decoding_an_image(sweep, tmp_path, name):
    (tmp_path / "image").write_bytes(test_decoding.FILES[name])
    sweep("image", "decode", ["memory"])


def test_a_job_with_an_image(sweep, tmp_path):
    (tmp_path / "image").write_bytes(test_decoding.PNG)
    sweep(
        conversation.write_pair("gemma3", tmp_path),
        "image",
        ["memory"],
        env={"FAULT_STRIDE": os.environ.get("FAULT_STRIDE", "3")},
    )


def test_the_tuning_file(sweep):
    sweep("none", "tuning", ["memory", "file"], build=SANITIZED)


def test_the_report_on_the_machine(sweep):
    sweep("none", "machine", ["memory"])


@pytest.mark.parametrize("scenario", ["cache", "slots"])
def test_storing_and_restoring(sweep, tiny, scenario):
    sweep(tiny("lfm2-window"), scenario, ALL if scenario == "cache" else ALL[:2])


def test_the_scheduler(sweep, tiny):
    sweep(tiny("qwen2"), "jobs", ["memory", "thread"])


@pytest.mark.parametrize("scenario", ["tools", "schema", "grammar"])
def test_text(sweep, tmp_path, scenario):
    build = BUILD if scenario == "tools" else SANITIZED  # "tools" has too many allocations for that
    sweep(write_tool_model(tmp_path / "model.gguf"), scenario, ["memory"], build=build)


def test_nothing_calls_what_jansson_does_not_check():
    unchecked = re.compile(r"\bjson_(load\w+|dumps|dump_callback|copy|object_update_(missing|existing))\(")
    users = [path for path in (ROOT / "src").rglob("*.[ch]") if unchecked.search(path.read_text())]
    assert users == [ROOT / "src/base/json.c"]
