"""One server for every installed model: names, room, sleep, and Ollama's routes for the store."""

import json
import os
import re
import shutil
import threading

import ollama
import pytest
from hub.conftest import hub, storage  # noqa: F401
from images.conversation import user, write_pair
from images.pictures import picture
from server.serving import CHAT, ENDLESS, HELLO, eventually, install, states
from server.test_lifetime import termux_tools

NAMES = "llama", "qwen3", "lfm2"
PROMPT = {"prompt": "The quick brown fox jumps over the lazy dog. " * 4, "n_predict": 8, "temperature": 0}


@pytest.fixture
def installed(wyrm, tiny):
    return {name: install(wyrm.home, name, tiny(name)) for name in NAMES}


def complete(running, name, **fields):
    return running("/completion", {**PROMPT, "model": name, "return_tokens": True, **fields})


def loaded(running):
    return {name for name, state in states(running).items() if state == "loaded"}


def look(running, name):
    """The count of an image's tokens that were encoded."""
    body = {"model": name, "messages": [user(picture(), "A")], "max_tokens": 1, "cache_prompt": False}
    return running(CHAT, body)["timings"]["image_n"]


def test_each_name_gets_its_own_model(wyrm, installed, serve):
    running = serve(model=None)
    flags = (
        "-no-cnv",
        "-p",
        PROMPT["prompt"],
        "-n",
        8,
        "--temp",
        0,
        "-dev",
        "cpu",
        "-t",
        1,
        "--no-cache",
        "--json",
    )
    own = {name: json.loads(wyrm("run", name, *flags).text)["tokens"] for name in NAMES}
    assert len(set(map(tuple, own.values()))) == 3
    for name in NAMES:
        reply = complete(running, f"{name}:latest")
        assert (reply["model"], reply["tokens"]) == (name, own[name])
    for name in "gpt-4", str(installed["llama"]), "../models/llama.gguf", "llama\0x", "x" * 1000:
        assert running.send("/completion", {**PROMPT, "model": name}).status == 404
    assert b"set 'model'" in running.send("/completion", PROMPT).body
    assert running.metric("requests_total") == 3


def test_a_named_model_never_answers_for_another(wyrm, installed, serve):
    (wyrm.home / "models/same.gguf").symlink_to(installed["llama"])
    running = serve("--alias", "lfm2", model="llama")
    for name in "gpt-4", "llama", "LLAMA:latest", "same", "lfm2", "":
        assert complete(running, name)["model"] == "lfm2"
    for name in "qwen3", "Qwen3:latest", "qwen3.gguf":
        reply = running.send("/completion", {**PROMPT, "model": name})
        assert reply.status == 404 and b"has only lfm2" in reply.body
    assert states(running) == {"lfm2": "loaded"}


def test_looking_wakes_nothing(wyrm, installed, serve):
    (wyrm.home / "models/broken.gguf").write_bytes(b"GGUF")
    running = serve(model=None)
    for path in "/health", "/props", "/api/tags", "/api/ps", "/v1/models/llama", "/slots?model=llama":
        running(path)
    assert running("/props?model=llama")["is_sleeping"]
    assert running("/tokenize", {"model": "llama", "content": "Hello"})["tokens"]
    assert running.send("/completion", {"model": "llama", "prompt": "A", "lora": [1]}).status == 400
    assert b"(at least " in running.send(CHAT, {"model": "llama", "messages": [{}] * 20000}).body
    assert states(running) == dict.fromkeys(NAMES, "unloaded")
    assert running.send("/completion", {**PROMPT, "model": "broken"}).status == 500
    assert sum("broken is not listed" in line for line in running.log) == 1


def test_the_least_recently_used_goes_first_and_keeps_its_prompts(installed, serve):
    running = serve("--models-max", 2, model=None)
    first = {name: complete(running, name) for name in ("llama", "qwen3")}
    complete(running, "llama")
    complete(running, "lfm2")
    assert loaded(running) == {"llama", "lfm2"}
    again = complete(running, "qwen3")
    assert loaded(running) == {"lfm2", "qwen3"}
    assert again["tokens"] == first["qwen3"]["tokens"]
    assert again["timings"]["cache_n"] == again["tokens_evaluated"] - 1
    assert running.metric("requests_total") == 5


def test_room_is_made_for_a_projector_and_a_drafter(wyrm, installed, serve):
    eyes = write_pair("qwen3vl_merger", wyrm.home / "models").stem
    projector = (wyrm.home / f"models/{eyes}.mmproj").rename(wyrm.home / "elsewhere")
    (wyrm.home / "server.ini").write_text(
        f"c = 256\nnp = 1\ndraft = 0\n[{eyes}]\nmmproj = {projector}\n[qwen3]\ndraft = 1\nmd = qwen3\n"
    )
    (wyrm.home / "proc").mkdir()

    def needs(name):
        estimate = json.loads(wyrm("show", name, "-c", 256, "--json").text)["estimate"]
        return estimate["weight_bytes"] + estimate["other_bytes"], estimate["image_bytes"]

    def start_with(room):
        for name in loaded(running):
            running("/models/unload", {"model": name})
        eventually(lambda: not loaded(running))
        kib = int(room * 12 / 11 / 1024)  # a twelfth is the system's
        (wyrm.home / "proc/meminfo").write_text(f"MemTotal: {kib} kB\nMemAvailable: {kib} kB\n")

    shutil.copy(projector, wyrm.home / "seen.mmproj")
    (llama, _), (qwen3, _) = needs("llama"), needs("qwen3")
    text, image = needs(shutil.copy(wyrm.home / f"models/{eyes}.gguf", wyrm.home / "seen.gguf"))
    running = serve(model=None, env={"WYRM_SYSROOT": str(wyrm.home)})
    start_with(llama + text + image / 2)
    for name in "llama", eyes, "llama":
        complete(running, name, prompt="A")
        assert loaded(running) == {name}
    start_with(llama + text + image * 1.1)
    assert look(running, eyes) and complete(running, "llama", prompt="A")
    assert loaded(running) == {eyes, "llama"}
    for copies, expected in (1.5, {"qwen3"}), (2.5, {"llama", "qwen3"}):
        start_with(llama + qwen3 * copies)
        for name in "llama", "qwen3":
            complete(running, name, prompt="A")
        assert loaded(running) == expected
    assert not any("mapped file" in line for line in running.log)


def test_a_busy_model_finishes_before_it_makes_way_and_takes_no_more(installed, gated):
    running = gated("--models-max", 1, model=None)
    ask = {"messages": HELLO, "max_tokens": 2, "ignore_eos": True}
    first = running.open(CHAT, {**ask, "model": "llama"})
    eventually(lambda: running.metric("requests_processing") == 1)
    leaving = running.open(CHAT, {**ENDLESS, "model": "lfm2"})
    eventually(lambda: running.metric("requests_deferred") == 1)
    second = running.open(CHAT, {**ask, "model": "qwen3"})
    eventually(lambda: running.metric("requests_deferred") == 2)
    leaving.close()
    eventually(lambda: any(" 499 " in line for line in running.log))
    third = running.open(CHAT, {**ask, "model": "llama"})
    eventually(lambda: running.metric("requests_deferred") == 2)
    running.release()
    assert [json.load(c.getresponse())["model"] for c in (first, second, third)] == [
        "llama",
        "qwen3",
        "llama",
    ]
    running.stop()
    assert re.findall(r"loaded (\w+) in", "\n".join(running.log)) == ["llama", "qwen3", "llama"]


def test_a_stop_ends_the_wait_for_a_model(installed, gated, clock):
    running = gated("--models-max", 1, model=None, env=clock.given_to())
    requests = []
    for name, metric in ("llama", "requests_processing"), ("qwen3", "requests_deferred"):
        requests.append(running.open(CHAT, {**ENDLESS, "model": name}))
        eventually(lambda metric=metric: running.metric(metric) == 1)
    running.process.terminate()
    assert [request.getresponse().status for request in requests] == [503, 503]
    assert running.process.wait() == 0


@pytest.mark.parametrize("model", [None, "llama"])
def test_an_idle_server_sleeps_and_wakes_to_its_cache(installed, serve, tmp_path, clock, model):
    flags = ["--sleep-idle-seconds", 300] if model else []
    running = serve(*flags, model=model, env=clock.given_to(termux_tools(tmp_path)))
    first = complete(running, "llama")
    eventually(lambda: any("POST /completion" in line for line in running.log))
    clock.advance(200)
    assert not running("/props?model=llama")["is_sleeping"]
    clock.advance(101)
    calls = tmp_path / "calls"
    eventually(lambda: calls.exists() and calls.read_text() == "lock\nunlock\n")
    assert states(running)["llama"] == "sleeping" and running("/health") == {"status": "ok"}
    again = complete(running, "llama")
    assert (again["tokens"], again["timings"]["prompt_n"]) == (first["tokens"], 1)
    assert running.stop() == 0 and calls.read_text() == "lock\nunlock\n" * 2


def test_models_come_and_go_while_it_runs(wyrm, tiny, serve):
    running = serve(model=None)
    assert states(running) == {} and running.send("/completion", PROMPT).status == 404
    path = install(wyrm.home, "mine", tiny("llama"))
    before = running("/completion", {**PROMPT, "return_tokens": True})["tokens"]
    os.replace(shutil.copy(tiny("qwen3"), wyrm.home / "new"), path)
    assert complete(running, "mine")["tokens"] != before
    wyrm("rm", "mine")
    assert running.send("/completion", {**PROMPT, "model": "mine"}).status == 404
    eventually(lambda: sum("replaced or removed" in line for line in running.log) == 2)


def test_a_projector_may_come_after_its_model(wyrm, serve, tmp_path):
    """As in every pull, and when a model is pulled again to get one."""
    model = write_pair("gemma3", tmp_path)
    path = install(wyrm.home, "eyes", model)
    running = serve(model=None)
    complete(running, "eyes", prompt="A")
    assert "vision" not in running("/v1/models/eyes")["capabilities"]
    model.with_suffix(".mmproj").rename(path.with_suffix(".mmproj"))
    assert "vision" in running("/v1/models/eyes")["capabilities"] and look(running, "eyes")


def test_ollamas_client_pulls_describes_and_deletes(wyrm, tiny, hub, serve):  # noqa: F811
    data = tiny("qwen3").read_bytes()
    hub.add_repo("some/Tiny-GGUF", {"tiny-Q8_0.gguf": data})
    running = serve("-c", 256, model=None)
    client, name = ollama.Client(running.url, trust_env=False), "some/Tiny-GGUF:Q8_0"
    seen = threading.Event()
    hub.midway = lambda: hub.requests[-1].path.endswith(".gguf") and seen.wait()
    steps = []
    for step in client.pull("hf.co/some/Tiny-GGUF", stream=True):
        steps.append(step)
        if step.completed:
            seen.set()
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
    assert any(0 < (step.completed or 0) < len(data) == step.total for step in steps)
    assert client.pull(name).status == "success" and len(hub.gets(".gguf")) == 1

    (listed,) = client.list().models
    assert (listed.model, listed.details.family, len(listed.digest)) == (name, "qwen3", 64)
    shown = client.show(f"hf.co/{name}")
    assert (
        shown.modelinfo["general.architecture"] == "qwen3" and shown.modelinfo["qwen3.context_length"] == 256
    )
    assert "completion" in shown.capabilities and not client.ps().models
    complete(running, name)
    (live,) = client.ps().models
    assert (live.model, live.context_length) == (name, 256) and live.expires_at > listed.modified_at
    assert running("/models/unload", {"model": name}) == {"success": True}
    eventually(lambda: any("which was idle" in line for line in running.log))
    assert not client.ps().models and json.loads(wyrm("cache", "list", "--json").text)["prompts"]

    assert client.delete(name).status == "success"
    assert not client.list().models and not list((wyrm.home / "models").iterdir())
    assert not json.loads(wyrm("cache", "list", "--json").text)["prompts"]
    for call in client.delete, client.show:
        with pytest.raises(ollama.ResponseError, match="no pulled model is named.*404"):
            call(name)
    with pytest.raises(ollama.ResponseError, match="some/absent"):
        list(client.pull("some/absent", stream=True))
    assert all(part.isdigit() for part in running("/api/version")["version"].split("."))
    assert running("/api/catalog")["models"][0].keys() >= {"name", "bytes", "installed", "estimate"}


def test_a_pull_stops_when_its_client_leaves_and_then_resumes(wyrm, tiny, hub, serve, tmp_path):  # noqa: F811
    data = tiny("qwen3").read_bytes()
    hub.add_repo("some/Tiny-GGUF", {"tiny-Q8_0.gguf": data})
    running, calls = serve(model=None, env=termux_tools(tmp_path)), tmp_path / "calls"
    gone = threading.Event()
    hub.midway = lambda: hub.requests[-1].path.endswith(".gguf") and gone.wait()
    connection = running.open("/api/pull", {"model": "some/Tiny-GGUF"})
    with connection.getresponse() as lines:
        next(line for line in lines if json.loads(line).get("completed"))
        eventually(lambda: calls.exists() and calls.read_text() == "lock\n")
    connection.close()
    eventually(lambda: any("/api/pull 499" in line for line in running.log))
    gone.set()
    eventually(lambda: calls.read_text() == "lock\nunlock\n")
    assert states(running) == {}
    assert running("/api/pull", {"model": "some/Tiny-GGUF", "stream": False})["model"] in states(running)
    assert "Range" in hub.gets(".gguf")[-1].headers


def test_a_model_that_the_owner_unloaded_stays_loaded_for_others(installed, serve):
    running = serve("--api-key", "owner,guest", model="llama")
    running("/models/unload", {}, headers={"Authorization": "Bearer owner"})
    eventually(lambda: any("which was idle" in line for line in running.log))
    running.headers = {"Authorization": "Bearer guest"}
    complete(running, "llama")
    eventually(lambda: any("POST /completion" in line for line in running.log))
    assert loaded(running) == {"llama"}


def test_only_the_owner_changes_the_store_and_only_by_name(installed, hub, storage, serve, tmp_path):  # noqa: F811
    running = serve("--api-key", "owner,guest", "--no-api-key", model="llama")
    owner = {"Authorization": "Bearer owner"}
    for headers in {"Authorization": "Bearer guest"}, {}:
        for method, path in ("POST", "/api/pull"), ("DELETE", "/api/delete"), ("POST", "/models/unload"):
            assert running.send(path, {"model": "qwen3"}, headers, method).status == 403
    url, outside = storage.add("/a.gguf", b"GGUF"), shutil.copy(installed["llama"], tmp_path)
    for name in (
        url,
        f"{hub.url}/a/b",
        "hf.co/a/b/blob/main/c.gguf",
        "../a",
        "a/..",
        outside,
        "a/b\0",
        "llama3",
    ):
        assert running.send("/api/pull", {"model": name, "stream": False}, owner).status == 400
        assert running.send("/api/delete", {"model": name}, owner, "DELETE").status == 404
    assert running.send("/api/delete", {"model": "llama"}, owner, "DELETE").status == 409
    assert not hub.requests and not storage.requests
    assert all(map(os.path.exists, [outside, *installed.values()]))
