"""A short soak under ASan and UBSan, which exit with a status for any leak. bench/soak.py is the long one."""

import functools

from server.serving import Server
from server.soak import prepare_switching, soak, switching_request
from support import SANITIZED, Wyrm


def test_mixed_requests_leak_nothing(tool_model, tmp_path):
    with Server(Wyrm(SANITIZED / "wyrm", tmp_path), tool_model, "-t", 2, "--cache-ram", 1) as running:
        soak(running, range(60))
        assert running.stop() == 0, "\n".join(running.log[-60:])


def test_switching_models_gives_each_its_cold_text(wyrm, tiny):
    env, cold = prepare_switching(wyrm, tiny)
    with Server(Wyrm(SANITIZED / "wyrm", wyrm.home), None, "-t", 2, env=env) as running:
        soak(running, range(50), functools.partial(switching_request, cold=cold))
        assert running.stop() == 0, "\n".join(running.log[-60:])
    log = "\n".join(running.log)
    assert "to make room" in log and "which was idle" in log and "warning" not in log
