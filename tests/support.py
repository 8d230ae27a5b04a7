"""Where things are, and how tests call the executable."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("WYRM_BUILD", ROOT / "build")).resolve()
SANITIZED = Path(os.environ.get("WYRM_SANITIZED_BUILD", BUILD)).resolve()  # with ASan and UBSan
CACHE = Path(os.environ.get("WYRM_TEST_CACHE", ROOT / ".test" / "cache")).resolve()
OUTSIDE_DATA = Path(os.environ.get("WYRM_TEST_DATA", ROOT.parent / "shared" / "data"))
PATIENCE = 600  # seconds; only for ending a test that has already failed


def output(*command: object, **options) -> str:
    """What a program that must succeed prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def is_asleep(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "S"


@dataclass
class Result:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


@dataclass
class Wyrm:
    path: Path
    home: Path

    def environment(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        return {**os.environ, "WYRM_HOME": str(self.home), **(extra or {})}

    def __call__(self, *args, code=0, stdin=b"", env=None, timeout=PATIENCE) -> Result:
        """Runs a command and checks its exit status, unless `code` is None."""
        done = subprocess.run(
            [self.path, *map(str, args)],
            input=stdin,
            capture_output=True,
            env=self.environment(env),
            timeout=timeout,
        )
        result = Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
        assert code in (None, result.code), f"exit {result.code}: {result.stderr}"
        return result

    def fails(self, *args, code=1, **options) -> str:
        """Runs a command that must fail with one line on standard error and no result; returns the line."""
        result = self(*args, code=code, **options)
        assert result.stdout == b""
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr
