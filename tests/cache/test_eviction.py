"""Which prompts go when room is short, and what knowing that costs. A whole piece takes 33,096 bytes."""

import os
import random
import time

import pytest
from cache.prompts import ask, pieces, stored_lengths, tokens
from cache.test_disk import TEXT, run
from faults.injection import fired, plan_for
from support import SANITIZED, Wyrm

PIECE, YEAR = 33096, 365 * 86400
JOURNAL = "prompt-records/journal-1"
A, B, C = (tokens(seed, 765) for seed in (1, 2, 3))  # 12 pieces each, where 1 MiB holds 31


def store(serve, *prompts, flags=("--cache-disk", 1), env=None):
    with serve("--parallel", 1, *flags, env=env) as server:
        for prompt in prompts:
            ask(server, prompt)
    return "".join(server.log)


def cached(serve, *prompts):
    server = serve()
    return [ask(server, prompt)[0] for prompt in prompts]


def redate(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() + seconds,) * 2)


@pytest.mark.parametrize("limit", [-1, 2**31 - 1, 2**20])
def test_a_high_limit_removes_nothing(wyrm, serve, limit):
    store(serve, A, B)
    store(serve, C, flags=["--cache-disk", limit])
    assert stored_lengths(wyrm) == [768] * 3


@pytest.mark.parametrize("dates", [(0, 0), (-YEAR, YEAR), (-2 * YEAR, -YEAR), (YEAR, 2 * YEAR)])
def test_only_what_is_needed_goes_whatever_the_dates_claim(wyrm, serve, dates):
    store(serve, A)
    first = pieces(wyrm)
    store(serve, B, A)
    redate(first, dates[0])
    redate(set(pieces(wyrm)) - set(first), dates[1])
    store(serve, C)
    assert len(pieces(wyrm)) == 2**20 // PIECE
    assert cached(serve, A, B, C) == [764, 7 * 64, 764]


def test_without_a_journal_a_date_in_the_future_is_the_oldest(wyrm, serve):
    store(serve, A)
    redate(pieces(wyrm), YEAR)
    store(serve, B)
    (wyrm.home / JOURNAL).unlink()
    store(serve, C)
    assert cached(serve, A, B, C) == [7 * 64, 764, 764]


def test_files_of_others_count_even_while_a_server_runs(wyrm, serve):
    with serve("--cache-disk", 1) as server:
        ask(server, A)
        other = wyrm.home / "prompts/of-a-later-release/file"
        other.parent.mkdir(parents=True)
        other.write_bytes(bytes(500_000))
        redate([other], -YEAR)
        ask(server, B)
    assert stored_lengths(wyrm) == [768, 768] and not other.parent.exists()


@pytest.mark.parametrize(("free", "oldest"), [(100 << 20, 768), (0, 2 * 64)], ids=["1%", "0%"])
def test_a_nearly_full_disk(wyrm, serve, free, oldest):
    """With no room at all, the new prompt takes the place of as much of the oldest."""
    store(serve, A, B, flags=[])
    env = plan_for(wyrm, "") | {"FAULT_FREE_BYTES": str(free)}
    assert "not kept" not in store(serve, C[:637], flags=[], env=env)
    assert stored_lengths(wyrm) == [640, 768, oldest]


def add_files(wyrm, count):
    """Old pieces of other prompts, as far as their names tell."""
    folder, generator = pieces(wyrm)[0].parent, random.Random(1)
    for _ in range(count):
        path = folder / f"00001-40-{generator.getrandbits(128):032x}-{generator.getrandbits(128):032x}.full"
        path.write_bytes(bytes(400))
        redate([path], -YEAR)


def test_the_cost_of_a_request_does_not_grow_with_the_files(wyrm, serve, tiny):
    """The shim tells whether there were that many calls on files. Under 1 MiB, a request evicts."""
    model, calls = tiny("qwen2"), "file 2000"
    run(wyrm, model)
    add_files(wyrm, 2500)
    words = ["run", model, "-no-cnv", "-n", 1, "-t", 1, "-dev", "cpu", "-p"]
    wyrm(*words, "0" + TEXT, code=None, env=plan_for(wyrm, calls))
    assert fired(wyrm)  # files that nobody has recorded are listed once
    run(wyrm, model, "--cache-disk", 1, text="1" + TEXT)
    for limit in 4096, 1:
        wyrm(*words, f"{limit} {TEXT[:70]}", "--cache-disk", limit, env=plan_for(wyrm, calls))
        assert not fired(wyrm)
    with serve(model=model, env=plan_for(wyrm, calls)) as server:
        for seed in range(3):
            ask(server, tokens(seed, 100))
    assert not fired(wyrm) and len(pieces(wyrm)) > 1500


def test_the_journal_stays_short(wyrm, serve):
    store(serve, *[A] * 250)
    assert (wyrm.home / JOURNAL).stat().st_size < 4200 * 164  # of 5,000 entries and more


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[:-5], lambda d: d[:200] + b"\xff" * 9 + d[209:], lambda d: d[3:]],
    ids=["empty", "cut", "spoilt", "shifted"],
)
def test_a_damaged_journal_loses_nothing(wyrm, tiny, damage):
    wyrm, journal = Wyrm(SANITIZED / "wyrm", wyrm.home), wyrm.home / JOURNAL
    _, said, _ = run(wyrm, tiny("qwen2"))
    journal.write_bytes(damage(journal.read_bytes()))
    for _ in "12":
        assert run(wyrm, tiny("qwen2"))[:2] == (199, said)
