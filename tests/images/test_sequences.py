"""Image rows in the text model: against transformers, and through slots, the cache and faults."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from images.conversation import MODELS, PICTURES, QUESTION, RECORDED, TEXTS, ask, user
from images.pictures import picture
from server.serving import CHAT, Server, eventually, saying
from support import BUILD, Wyrm

EXPECTED = np.load(RECORDED)
LIMIT = 0.003  # the keys and values are FP16


def flags_for(name, *more):
    return ["--image-max-tokens", MODELS[name], *more]


def error_of(steps, name) -> float:
    return max(
        abs(value - row[id])
        for step, row in zip(steps, EXPECTED[name], strict=True)
        for id, value in step.items()
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", ["ref", "cpu", "cpu:ref"])
def test_log_probabilities_are_those_of_transformers(serve, seeing, name, device):
    """Steps of 7 rows would cut each image."""
    server = serve(
        *flags_for(name, "-dev", device, "--no-cache", "-ub", 7 if device == "cpu" else 512),
        model=seeing(name),
    )
    assert error_of(ask(server, QUESTION)[1], name) < LIMIT


@pytest.mark.parametrize("name", ["gemma4v-large", "qwen3vl_merger"])
def test_jobs_with_images_share_steps(gated, seeing, name):
    server = gated(*flags_for(name, "-np", 3, "-ub", 100), model=seeing(name))
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(ask, server, QUESTION, cache_prompt=False) for _ in range(3)]
        eventually(lambda: server.metric("requests_processing") + server.metric("requests_deferred") == 3)
        server.release()
        assert all(error_of(reply.result()[1], name) < LIMIT for reply in replies)


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl_merger"])
def test_the_cache_knows_an_image_by_its_content(serve, seeing, name):
    other_question = user(TEXTS[0], PICTURES[0], TEXTS[1], PICTURES[1], "WHY")
    with serve(*flags_for(name), model=seeing(name)) as server:
        both = ask(server, other_question)[0]["image_n"]
        follow_up = [other_question, {"role": "assistant", "content": "SO"}, user("AND")]
        assert both > 0 and ask(server, *follow_up)[0]["image_n"] == 0
    with serve(*flags_for(name), model=seeing(name)) as server:
        timings, steps = ask(server, QUESTION)
        assert (timings["image_n"], timings["prompt_n"]) == (0, len(TEXTS[2]))
        assert error_of(steps, name) < LIMIT
        timings, steps = ask(server, user(TEXTS[0], PICTURES[0], TEXTS[1], picture(53, 140, 3), TEXTS[2]))
        assert timings["image_n"] > 0 and error_of(steps, name) > 0.1


def test_drafts_after_an_image_change_no_score(wyrm, seeing):
    """This model has M-RoPE, recurrent state to take back, and a head that follows the image's rows."""
    name, scripted = "qwen3vl_merger", Wyrm(BUILD / "wyrm_scripted", wyrm.home)
    said = TEXTS[0][:12] + TEXTS[1][:12]
    body = {"messages": [QUESTION], "logprobs": True, "temperature": 0, **saying(said)}
    with Server(scripted, seeing(name), *flags_for(name, "-t", 1, "--no-cache")) as server:
        drafted, plain = (server(CHAT, body | {"speculative.n_max": most}) for most in (15, 0))
    assert drafted["timings"]["draft_n"] > drafted["timings"]["draft_n_accepted"] > 0
    assert plain["timings"]["draft_n"] == 0 and drafted["choices"] == plain["choices"]


def test_another_projector_or_budget_gives_other_rows(serve, seeing, tmp_path):
    model = seeing("qwen3vl_merger")
    changed = bytearray(model.with_suffix(".mmproj").read_bytes())
    changed[-300] ^= 1
    (tmp_path / "other").write_bytes(changed)
    for flags in [80], [80, "--mmproj", tmp_path / "other"], [70]:
        with serve("--image-max-tokens", *flags, model=model) as server:
            assert ask(server, QUESTION)[0]["cache_n"] <= len(TEXTS[0]) + 1


def test_a_slot_file_keeps_images(serve, seeing, tmp_path):
    name = "qwen3vl_merger"
    flags = flags_for(name, "--no-cache", "--slot-save-path", tmp_path)
    with serve(*flags, model=seeing(name)) as server:
        ask(server, QUESTION, id_slot=0)
        server("/slots/0?action=save", {"filename": "a"})
    assert (tmp_path / "a").read_bytes()[8] == 2
    server = serve(*flags, model=seeing(name))
    server("/slots/0?action=restore", {"filename": "a"})
    timings, steps = ask(server, QUESTION, id_slot=0)
    assert timings["image_n"] == 0 and error_of(steps, name) < LIMIT


@pytest.fixture
def on_a_gpu(wyrm, seeing, tmp_path):
    """Does some work with a server on a simulated GPU. Gives the result, and how often the GPU was called."""
    simulated, report = Wyrm(BUILD / "wyrm_simulated", wyrm.home), tmp_path / "report"

    def run(name, work, fault=0):
        env = {"WYRM_SIM_CPU": "pp=10,tg=1", "WYRM_SIM_GPU": f"pp=900,tg=90,fail={fault}"}
        flags = flags_for(name, "-dev", "auto", "-t", 1, "--no-cache", "-ub", 64, "--spec-type", "none")
        flags += ["--slot-save-path", tmp_path]
        with Server(simulated, seeing(name), *flags, env=env | {"WYRM_SIM_REPORT": str(report)}) as server:
            result = work(server)
        return result, json.loads(report.read_text())["gpu"]["calls"]

    return run


def encoded_for_a_right_answer(server, name) -> int:
    timings, steps = ask(server, QUESTION, id_slot=0)
    assert error_of(steps, name) < LIMIT
    return timings["image_n"]


@pytest.mark.parametrize("name", ["gemma4v-large", "qwen3vl_merger"])
def test_a_device_may_fail_at_any_time(on_a_gpu, name):
    """The GPU encodes and generates, so its faults fall in an image's encoding, its rows, and the reply."""
    work = functools.partial(encoded_for_a_right_answer, name=name)
    on_a_gpu(name, work)  # which checks and times the device
    rows, calls = on_a_gpu(name, work)
    encoded = [on_a_gpu(name, work, call)[0] for call in range(calls, 0, -max(calls // 6, 1))]
    assert min(encoded) == rows < max(encoded), "some faults have taken an image, and some have not"


def test_an_idle_slot_keeps_what_came_before_a_lost_image(on_a_gpu):
    work = functools.partial(encoded_for_a_right_answer, name="gemma3")

    def lose_and_save(server):
        work(server)
        server("/completion", {"prompt": "Q", "n_predict": 1, "id_slot": 1})
        return server("/slots/0?action=save", {"filename": "a"})["n_saved"], work(server)

    on_a_gpu("gemma3", work)
    rows, calls = on_a_gpu("gemma3", work)
    assert on_a_gpu("gemma3", lose_and_save, calls + 1)[0] == (len(TEXTS[0]) + 1, rows)
