"""A short soak under ASan and UBSan, which exit with a status for any leak. bench/soak.py is the long one."""

from server.serving import Server
from server.soak import soak
from support import SANITIZED, Wyrm


def test_mixed_requests_leak_nothing(tool_model, tmp_path):
    with Server(Wyrm(SANITIZED / "wyrm", tmp_path), tool_model, "-t", 2, "--cache-ram", 1) as running:
        soak(running, range(60))
        assert running.stop() == 0, "\n".join(running.log[-60:])
