"""The NPU's host side with its Nth allocation or thread failing, for every N: see scenarios.c."""

import pytest
from npu.rig import run_on
from support import BUILD


@pytest.mark.parametrize(("scenario", "kinds"), [("generate", ["memory", "thread"]), ("first", ["memory"])])
def test_a_shortage_gives_the_right_answer_or_a_clear_error(
    make_phone, tiny, tmp_path, monkeypatch, scenario, kinds
):
    monkeypatch.chdir(tmp_path)
    done = run_on(
        make_phone(new=True), BUILD / "npu_check_faults", tiny("lfm2-window"), "npu", scenario, *kinds
    )
    assert done.returncode == 0, done.stderr
    for kind, line in zip(kinds, done.stdout.splitlines(), strict=True):
        name, fired, reported = line.split()
        assert name == kind and int(fired) >= int(reported) > 0
