"""A model's file that changes under wyrm gives an error, and spoils nothing that is stored."""

import mmap
import os
import shutil
import subprocess

import pytest
from cache.prompts import GREEDY, ask, stored_lengths, tokens
from server.serving import eventually
from support import BUILD, Wyrm

MESSAGE = "was overwritten"


def overwrite(path):
    """The weights move by one float, and so stay finite."""
    data = path.read_bytes()
    start = len(data) // 8 * 4
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(data[start + 4 :])


def overwrite_keeping_dates(path):
    dates = path.stat()
    overwrite(path)
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))


def overwrite_through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[-4096:] = bytes(4096)


def overwrite_under_another_name(path):
    overwrite(path.rename(path.with_name("moved")))


def fill_with_nan(path):
    path.write_bytes(b"\xff" * path.stat().st_size)


def cut(path):
    os.truncate(path, 0)


def replace(path):
    path.with_name("new").write_bytes(b"something else")
    path.with_name("new").rename(path)


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copy(tiny("qwen2"), tmp_path / "model.gguf")


def assert_refused(server):
    reply = server.send("/completion", {"prompt": tokens(2, 100), **GREEDY})
    assert reply.status >= 500 and MESSAGE in reply.json["error"]["message"]


@pytest.mark.parametrize(
    "change",
    [
        overwrite,
        overwrite_keeping_dates,
        overwrite_through_a_mapping,
        overwrite_under_another_name,
        fill_with_nan,
        cut,
    ],
)
def test_a_server_fails_its_requests_and_stores_nothing(wyrm, serve, copy, change):
    with serve(model=copy) as server:
        ask(server, tokens(1, 100))
        eventually(lambda: stored_lengths(wyrm) == [103])
        text = {"content": "The vocabulary is as it was loaded."}
        ids, records = server("/tokenize", text), sorted(wyrm.home.glob("devices/*"))
        change(copy)
        assert server("/tokenize", text) == ids
        assert_refused(server)
        assert_refused(server)
        assert server.send("/health").status == 503
    assert stored_lengths(wyrm) == [103]
    assert sorted(wyrm.home.glob("devices/*")) == records  # no device is blamed


@pytest.mark.usefixtures("compiled_kernels")
def test_a_driver_leaves_the_guard_in_place(serve, copy):
    server = serve("--device", "opencl", "-c", 128, model=copy)
    cut(copy)
    assert_refused(server)


@pytest.mark.parametrize(
    "change",
    [os.utime, os.unlink, replace, lambda p: p.chmod(0o400), lambda p: p.rename(p.with_name("moved"))],
    ids=["touch", "unlink", "replace", "chmod", "rename"],
)
def test_what_leaves_the_bytes_alone_is_harmless(serve, copy, change):
    server = serve("--no-cache", model=copy)
    _, said = ask(server, tokens(1, 100))
    change(copy)
    assert ask(server, tokens(1, 100), cache_prompt=False) == (0, said)


@pytest.mark.parametrize("change", [overwrite, cut])
def test_run_ends_with_an_error(wyrm, copy, change):
    words = ["run", copy, "-no-cnv", "--no-display-prompt", "-p", "A" * 50, "--ignore-eos", "-c", 200000]
    command = [wyrm.path, *map(str, words), "-t", "1", "-dev", "cpu"]
    with subprocess.Popen(
        command,
        env=wyrm.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.read(1)
        change(copy)
        _, log = process.communicate()
    assert process.returncode == 1 and MESSAGE in log.decode().splitlines()[-1]


def test_the_library_passes_other_faults_on(copy, tmp_path):
    restored, before, after = Wyrm(BUILD / "check_bus_errors", tmp_path)(copy, code=7).text.splitlines()
    assert (restored, before) == ("handler restored", "ok") and MESSAGE in after
