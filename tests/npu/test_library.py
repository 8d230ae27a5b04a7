"""The DSP library that wyrm embeds, as a file: what a phone's loader and its silicon would meet."""

import re
import subprocess

from npu.counting import USES_FLOATS, disassemble
from npu.rig import SHIPPED
from support import BUILD, ROOT

ROOM = 1.1  # for another clang
# Of the loop over blocks, for each 32 by 32 tile, as clang 19 schedules it.
PACKETS = {
    **{"4": 12.5, "4_OFFSET": 17, "4_TABLE": 15, "4_POWERS": 14, "5": 21, "5_OFFSET": 22, "8": 12},
    **{"2_K": 17.625, "3_K": 23.25, "4_K": 14, "4_K_TABLE": 15, "5_K": 21.75, "6_K": 24.125},
}
# Likewise of the loop that expands a slice of two tiles for HMX.
EXPANSION_PACKETS = {
    **{"4": 33, "4_OFFSET": 41, "4_TABLE": 32, "4_POWERS": 31.5, "5": 40, "5_OFFSET": 46, "8": 32.5},
    **{"2_K": 37, "3_K": 39, "4_K": 36, "4_K_TABLE": 30, "5_K": 41.5, "6_K": 40},
}

# The published encodings, without registers and parse bits.
CLEAR, BIAS, ACTIVATION_DEEP, WEIGHT, STORE = 0xA6E00013, 0x920003FE, 0x920000E2, 0x920020EF, 0xA6E02004
LAST, MORE = 0xC000, 0x4000


def read_elf(*flags: str) -> str:
    return subprocess.check_output(["llvm-readelf-19", "-W", *flags, SHIPPED], text=True)


def instructions(text: str) -> list[tuple[int, str]]:
    found = re.findall(r"^ *\w+:\t(?:\w\w ){3}\w\w\t(\w{8}) (.*)", text, re.MULTILINE)
    assert found
    return [(int(word, 16), assembly) for word, assembly in found]


def test_wyrm_holds_this_very_file():
    assert SHIPPED.read_bytes() in (BUILD / "wyrm").read_bytes()


def test_it_has_two_segments_that_begin_on_pages():
    segments = re.findall(r"LOAD +(\w+) (\w+) \w+ \w+ \w+ (.{3})", read_elf("-l"))
    assert [flags for _, _, flags in segments] == ["R E", "RW "]
    assert all(int(offset, 16) % 4096 == int(address, 16) % 4096 == 0 for offset, address, _ in segments)
    assert re.search(r"Flags: +0x73", read_elf("-h"))
    assert "(HASH)" in read_elf("-d")
    assert not re.search("NEEDED|TEXTREL|INIT", read_elf("-d"))


def test_it_has_only_the_relocations_that_the_loader_knows():
    kinds = set(re.findall(r"R_HEX_(\w+)", read_elf("-r")))
    assert {"JMP_SLOT"} <= kinds <= {"RELATIVE", "GLOB_DAT", "JMP_SLOT"}


def test_every_import_is_weak_and_listed_and_there_is_one_export():
    symbols = re.findall(r"(GLOBAL|WEAK) +\w+ +(\w+) (\w+)", read_elf("--dyn-syms"))
    listed = re.findall(r"^IMPORT .*?(\w+)\(", (ROOT / "src/backend/hexagon/dsp/imports.h").read_text(), re.M)
    assert {(bind, name) for bind, section, name in symbols if section == "UND"} == {
        ("WEAK", n) for n in listed
    }
    assert [name for _, section, name in symbols if section != "UND"] == ["wyrm_skel_handle_invoke"]


def test_vector_floats_are_all_qfloat_and_none_is_in_the_integer_tier():
    """IEEE vector instructions give zeros from v79 on."""
    allowed = r"\.qf32 = v(add|sub|mpy)\(|\.[sh]f = v\d+(:\d+)?\.qf32|\.hf = v\d+\.h\b"
    allowed += r"|\.sf = v\d+\.w\b|\.w = v\d+\.sf"
    code = [assembly for _, assembly in instructions(disassemble()) if USES_FLOATS.search(assembly)]
    assert len(code) > 100 and [line for line in code if not re.search(allowed, line)] == []
    others = [path for path in SHIPPED.parent.glob("*.o") if path.stem not in ("qfloat", "probe")]
    assert "integer" in [path.stem for path in others]
    for path in others:
        assert not USES_FLOATS.search(disassemble(path)) and "unknown" not in disassemble(path)


def registers(text: str) -> list[tuple[int, bool]]:
    """Each vector register that is named, and whether as a qfloat."""
    named = re.findall(r"\bv(\d+)(?::(\d+))?(\.qf32)?", text)
    return [(int(number), bool(qfloat)) for high, low, qfloat in named for number in (high, low) if number]


def test_every_qfloat_is_read_where_it_was_made():
    """From v79 on, one that is copied, spilled or kept across a call loses bits."""
    qfloats: set[int] = set()
    packets = re.findall(r"{(.*?)}", "\n".join(text for _, text in instructions(disassemble())), re.DOTALL)
    for packet in packets:
        sides = [line.partition(" = ") for line in packet.splitlines()]
        assert all(n in qfloats for _, _, read in sides for n, as_qfloat in registers(read) if as_qfloat), (
            packet
        )
        for written, _, _ in sides:
            for number, as_qfloat in registers(written):
                (qfloats.add if as_qfloat else qfloats.discard)(number)
        if re.search("jump|call|return", packet):
            qfloats.clear()


def test_the_hmx_words_are_the_published_ones():
    code = instructions(disassemble())
    activation, weight = ACTIVATION_DEEP | 1 << 8 | MORE, WEIGHT | 2 << 16 | 3 << 8 | LAST
    expected = {CLEAR | LAST, BIAS | LAST, activation, weight, STORE | 1 << 8 | LAST}
    # The disassembler knows no HMX, and takes the bias load for another instruction. Zeros are padding.
    assert {word for word, text in code if ("unknown" in text and word) or word == BIAS | LAST} == expected
    for (before, _), (word, _) in zip(code, code[1:], strict=False):
        assert (word == weight) == (before == activation)
        if word in expected - {weight}:
            assert before & LAST in (0, LAST), "it must begin a packet"


def inner_loop(body: str) -> str:
    if hardware_loop := re.search(r"loop0\(0x(\w+)", body):
        start, end = hardware_loop[1], body.index(":endloop0")
    else:
        jumps = re.finditer(r"(\w+):\t.*jump\S* 0x(\w+)", body)
        start, end = next((j[2], j.end()) for j in jumps if int(j[2], 16) < int(j[1], 16))
    return body[body.index(f" {start}:") : end]


def test_the_integer_loops_take_no_more_packets_than_recorded():
    counted = {}
    for form, body in re.findall(r"<dot_FORM_(\w+)>:\n(.*?)\n\n", disassemble(), re.DOTALL):
        loop = inner_loop(body)
        tiles = 8 if "_K" in form else 2
        assert loop.count("vrmpy") == 8 * tiles
        counted[form] = loop.count("{") / tiles
    assert counted.keys() == PACKETS.keys(), counted
    assert all(counted[form] <= ROOM * PACKETS[form] for form in counted), counted


def test_expanding_for_hmx_takes_no_more_packets_than_recorded():
    counted = {}
    for form, body in re.findall(r"<expand_FORM_(\w+)>:\n(.*?)\n\n", disassemble(), re.DOTALL):
        assert len(re.findall(r"\.hf = v\d+\.h\b", inner_loop(body))) == 32
        counted[form] = inner_loop(body).count("{") / 2
    assert counted.keys() == EXPANSION_PACKETS.keys(), counted
    assert all(counted[form] <= ROOM * EXPANSION_PACKETS[form] for form in counted), counted
