"""Runs a command with its output on a terminal."""

import os
import pty
import re
import subprocess
import termios
import tty

import pytest


def on_screen(wyrm, *args, columns=45, codes=(0,), env=None) -> bytes:
    """What both outputs wrote."""
    screen, device = pty.openpty()
    tty.setraw(device)
    termios.tcsetwinsize(device, (24, columns))
    environment = wyrm.environment({"TERM": "xterm", "NO_COLOR": "", **(env or {})})
    command = [wyrm.path, *map(str, args)]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=device, stderr=device, env=environment)
    os.close(device)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):  # once the child has gone
        while True:
            shown += reader.read(65536)
    assert child.wait() in codes, shown
    return shown


def lines_left(shown: bytes) -> list[str]:
    """Without styles, and without the progress bars that were erased."""
    return [
        re.sub(r"\x1b\[\d*[mK]", "", line.rpartition("\r")[2]) for line in shown.decode().split("\n")[:-1]
    ]
