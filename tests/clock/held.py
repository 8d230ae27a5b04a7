"""Gives a program the clock of held_clock.c, and moves it."""

import mmap
from pathlib import Path

from support import BUILD


class Clock:
    def __init__(self, path: Path):
        self.path = path
        with path.open("a+b") as file:
            file.truncate(8)
            self.nanoseconds = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def given_to(self, env: dict[str, str] | None = None) -> dict[str, str]:
        """`env` with this clock, and so with the usual time limits."""
        env = env or {}
        preload = f"{env.get('LD_PRELOAD', '')} {BUILD / 'libheld_clock.so'}".strip()
        return env | {"LD_PRELOAD": preload, "HELD_CLOCK": str(self.path), "WYRM_DRIVER_TIMEOUT": ""}

    def advance(self, seconds: float) -> None:
        self.nanoseconds[0] += int(seconds * 1e9)
