"""Finite state with a right checksum that overflows in use costs only reading its tokens again."""

import ctypes
import json
import struct

import pytest
from cache.prompts import ask, pieces, tokens
from models.tiny_models import PROMPT
from support import SANITIZED, Wyrm

PIECE_HEADER, PIECE_CHECKSUM = 328, 64  # offsets, as docs/formats.md gives them
WARNING = "restored from a file"


def checksum(data: bytes) -> bytes:
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return struct.pack("<Q", function(data, ctypes.c_size_t(len(data))))


def huge(size: int) -> bytes:
    return struct.pack("<f", 3.4e38) * (size // 4)


def forge(path) -> None:
    old = path.read_bytes()
    data = huge(len(old) - PIECE_HEADER)
    path.write_bytes(old[:PIECE_CHECKSUM] + checksum(data) + old[PIECE_CHECKSUM + 8 : PIECE_HEADER] + data)


@pytest.mark.usefixtures("compiled_kernels")
@pytest.mark.parametrize(
    ("name", "device"), [("lfm2-window", "cpu"), ("qwen35", "cpu"), ("lfm2-window", "opencl")]
)
def test_a_forged_piece_is_read_again_and_removed(wyrm, tiny, name, device):
    def run():
        flags = ["-no-cnv", "-p", PROMPT[:70], "-n", 4, "--temp", 0, "--ignore-eos", "--draft", 0, "-c", 128]
        result = wyrm("run", tiny(name), *flags, "-dev", device, "--json")
        reply = json.loads(result.stdout)
        assert reply["device"] == device
        return reply["tokens"], reply["timings"]["cache_n"], result.stderr.count(WARNING)

    said, _, _ = run()
    for path in pieces(wyrm, ["state"]):
        forge(path)
    again, _, warnings = run()
    assert (again, warnings) == (said, 1)
    assert run() == (said, 69, 0)  # reading again made the forged checkpoint anew
    assert run() == (said, 69, 0)


def test_a_forged_slot_file_leaves_the_server_and_its_other_slots_at_work(wyrm, serve, tiny, tmp_path):
    server = serve("--parallel", 2, "--slot-save-path", tmp_path, model=tiny("lfm2-window"))
    first, other = tokens(1, 70), tokens(2, 90)
    _, other_said = ask(server, other, id_slot=1)
    _, said = ask(server, first, id_slot=0)
    longer = [*first, *(token for token, _ in said), 5]
    server("/slots/0?action=save", {"filename": "slot"})
    _, expected = ask(server, longer, id_slot=0, cache_prompt=False)
    server.stop()

    state_bytes = pieces(wyrm, ["state"])[0].stat().st_size - PIECE_HEADER
    body = (tmp_path / "slot").read_bytes()[: -8 - state_bytes] + huge(state_bytes)
    (tmp_path / "slot").write_bytes(body + checksum(body))
    flags = ["--no-cache", "--parallel", 2, "--slot-save-path", tmp_path]
    server = serve(*flags, model=tiny("lfm2-window"))
    ask(server, other, id_slot=1)
    server("/slots/0?action=restore", {"filename": "slot"})
    assert ask(server, longer, id_slot=0)[1] == expected
    assert ask(server, other, id_slot=1) == (89, other_said)
    assert ask(server, longer, id_slot=0) == (len(longer) - 1, expected)
    assert server.stop() == 0 and sum(WARNING in line for line in server.log) == 1


def test_neighbours_and_drafts(tiny, tmp_path):
    assert "PASSED" in Wyrm(SANITIZED / "check_overflow", tmp_path)(tiny("lfm2-window")).stderr
