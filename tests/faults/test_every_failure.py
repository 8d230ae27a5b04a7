"""The library with its Nth allocation, file operation or thread failing, for every N: see check_faults.c."""

import re
import subprocess

import pytest
from server.serving import write_tool_model
from support import BUILD, ROOT


@pytest.fixture
def sweep(tmp_path):
    def run(model, scenario, kinds, device="cpu", build=BUILD):
        command = [build / "check_faults", model, device, scenario, *kinds]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        for kind, line in zip(kinds, done.stdout.splitlines(), strict=True):
            name, fired, reported = line.split()
            assert name == kind and int(fired) >= int(reported) > 0

    return run


@pytest.mark.parametrize("scenario", ["tools", "schema", "grammar"])
def test_text(sweep, tmp_path, scenario):
    sweep(write_tool_model(tmp_path / "model.gguf"), scenario, ["memory"])


def test_nothing_calls_what_jansson_does_not_check():
    unchecked = re.compile(r"\bjson_(load\w+|dumps|dump_callback|copy|object_update_(missing|existing))\(")
    users = [path for path in (ROOT / "src").rglob("*.[ch]") if unchecked.search(path.read_text())]
    assert users == [ROOT / "src/base/json.c"]
