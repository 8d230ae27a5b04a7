"""--cache-reuse. In a model of one layer a token's keys do not depend on what came before it, so there
shifting must agree with reading again, up to the rounding of the keys."""

import pytest
from cache.prompts import ask, pieces, tokens
from models import tiny_models

HEAD, MIDDLE, TAIL = tokens(1, 70), tokens(2, 150), tokens(3, 130)
EARLIER = HEAD + [301] * 9 + MIDDLE + [302] * 40 + TAIL
LATER = HEAD + [303] * 50 + MIDDLE + TAIL
MOVED = len(HEAD + MIDDLE + TAIL) - 1


def one_layer(name, folder):
    model = tiny_models.build(name)
    model.set({"block_count": 1})
    model.tensors = {key: value for key, value in model.tensors.items() if not key.startswith("blk.1.")}
    return model.write(folder / "model.gguf")


def assert_close(said, expected, tolerance):
    assert [token for token, _ in said] == [token for token, _ in expected]
    assert [logprob for _, logprob in said] == pytest.approx([p for _, p in expected], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "key_type", "tolerance"),
    [("llama", "f16", 0.003), ("qwen2", "f16", 0.003), ("phi3", "f16", 0.003), ("qwen3", "q8_0", 0.03)],
)
def test_moved_runs_are_turned_to_their_new_positions(serve, tmp_path, name, key_type, tolerance):
    server = serve("--cache-reuse", 64, "-ctk", key_type, model=one_layer(name, tmp_path))
    _, before = ask(server, EARLIER)
    cached, said = ask(server, LATER)
    assert cached == MOVED
    assert_close(said, ask(server, LATER, cache_prompt=False)[1], tolerance)
    assert ask(server, EARLIER) == (len(EARLIER) - 1, before)


def test_short_runs_are_read_again(serve):
    server = serve("--cache-reuse", 140)
    ask(server, EARLIER)
    assert ask(server, LATER)[0] == len(HEAD + MIDDLE)


def test_runs_come_from_the_disk_and_approximations_stay_apart(wyrm, serve):
    with serve() as server:
        ask(server, EARLIER)
    with serve("--cache-reuse", 64) as server:
        cached, approximate = ask(server, LATER)
    assert cached == MOVED and pieces(wyrm, ["shifted"])
    with serve("--cache-reuse", 64) as server:
        assert ask(server, LATER) == (len(LATER) - 1, approximate)
    server = serve()
    cached, exact = ask(server, LATER)
    assert cached == len(HEAD)
    assert exact == ask(server, LATER, cache_prompt=False)[1] != approximate


@pytest.mark.parametrize("name", ["gemma3", "lfm2"])
def test_other_kinds_of_layer_are_never_shifted(serve, tiny, name):
    server = serve("--cache-reuse", 64, model=tiny(name))
    ask(server, EARLIER)
    cached, said = ask(server, LATER)
    assert cached <= len(HEAD) and said == ask(server, LATER, cache_prompt=False)[1]
