"""Runs wyrm with shim.c preloaded."""

import itertools
import shutil
import signal
from collections.abc import Callable, Iterator

from support import BUILD, Result, Wyrm


def plan_for(wyrm: Wyrm, plan: str) -> dict[str, str]:
    witness = wyrm.home.with_name("fired")
    witness.unlink(missing_ok=True)
    return {"LD_PRELOAD": str(BUILD / "libfault_shim.so"), "FAULT_PLAN": plan, "FAULT_WITNESS": str(witness)}


def fired(wyrm: Wyrm) -> bool:
    return wyrm.home.with_name("fired").exists()


def assert_ends_well(result: Result, cause: str):
    """With a result, or with a last line that names the cause and the next step."""
    if result.code != 0:
        line = result.stderr.splitlines()[-1] if result.stderr else ""
        assert result.code == 1 and cause in line and "; " in line, (result.code, result.stderr)


def each_fault(
    wyrm: Wyrm,
    kind: str,
    *args,
    before: Callable[[], object] = lambda: None,
    stride=1,
    least=3,
    env=None,
    **options,
) -> Iterator[Result]:
    """Runs a command in a new home with a kill, or a disk that stays full, at each change to a file."""
    for n in itertools.count(1, stride):
        shutil.rmtree(wyrm.home, ignore_errors=True)
        before()
        result = wyrm(*args, code=None, env=plan_for(wyrm, f"{kind} {n}+") | (env or {}), **options)
        if not fired(wyrm):
            assert result.code == 0 and n > least
            return
        if kind == "kill":
            assert result.code == -signal.SIGKILL
        else:
            assert_ends_well(result, "No space left")
        yield result


def leftovers(folder) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if "tmp" in path.name]
