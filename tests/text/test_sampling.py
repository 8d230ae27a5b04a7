"""The samplers leave the same tokens with the same probabilities as llama.cpp's. See record_sampling.py."""

import json
from pathlib import Path

import pytest

from text import sampling_cases as cases

RECORDED = json.loads(Path(__file__).with_name("recorded_sampling.json").read_text())
LOGITS = [cases.logits(step) for step in range(cases.STEPS)]


def replay(ask, name, history=cases.HISTORY):
    steps = [
        {"logits": logits, "token": step[0]} for logits, step in zip(LOGITS, RECORDED[name], strict=True)
    ]
    reply = ask(sampling=cases.OFF | cases.CASES[name], history=history, steps=steps)
    return [cases.summary(weights) for weights in reply["weights"]]


@pytest.mark.parametrize("name", cases.CASES)
def test_each_step_agrees(ask, name):
    for (count, best), (_, their_count, their_best) in zip(replay(ask, name), RECORDED[name], strict=True):
        assert (count, best) == (their_count, pytest.approx(their_best, abs=3e-5))


def test_the_cases_differ():
    assert len({json.dumps(steps) for steps in RECORDED.values()}) == len(cases.CASES)


def test_the_rows_of_an_image_are_passed_over(ask):
    assert replay(ask, "all", [-7, *cases.HISTORY[:-2], -2, -2, *cases.HISTORY[-2:], -9]) == replay(
        ask, "all"
    )
