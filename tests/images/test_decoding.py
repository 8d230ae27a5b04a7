"""Decoding and resizing give Pillow's very bytes. bench/decoding.py does the same for 50 megapixels."""

import struct

import numpy as np
import pytest
from images.pictures import as_pillow_sees, picture, png_chunk, raw_png, saved
from PIL import Image
from support import SANITIZED, Wyrm

FILTERS = [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS]
RGB, RGBA = picture(), picture(channels=4)
DEEP = np.random.default_rng(0).integers(0, 65536, (21, 19, 4), np.uint16)
JPEG, PROGRESSIVE, PNG = saved(RGB, "JPEG"), saved(RGB, "JPEG", progressive=True), saved(RGB)
WEBP = saved(RGB, "WEBP")


@pytest.fixture
def decoder(tmp_path):
    def run(file, size=(8, 8), which=0, code=0):
        (tmp_path / "file").write_bytes(file)
        return Wyrm(SANITIZED / "decode_image", tmp_path)(tmp_path / "file", *size, which, code=code)

    return run


def assert_decodes_to(decoder, file, wanted, size=None, which=0):
    size = size or wanted.size
    line, pixels = decoder(file, size, which).stdout.split(b"\n", 1)
    assert tuple(map(int, line.split()[:2])) == wanted.size
    assert pixels == wanted.resize(size, FILTERS[which]).tobytes()


FILES = {
    "jpeg": JPEG,
    "progressive": PROGRESSIVE,
    "progressive at its finest": saved(RGB, "JPEG", progressive=True, quality=100, subsampling=0),
    "restart markers": saved(RGB, "JPEG", restart_marker_blocks=2),
    "grey jpeg": saved(RGB.convert("L"), "JPEG", progressive=True),
    "cmyk": saved(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG"),
    "motion photo": JPEG + b"\0\0\0\x18ftypmp42" + bytes(100),
    "png": PNG,
    "transparent png": saved(RGBA),
    "palette": saved(RGB.quantize(13), transparency=3),
    "one bit": saved(RGB.convert("1")),
    "transparent grey": saved(RGBA.convert("LA")),
    "16 bits": raw_png(DEEP),
    "interlaced": raw_png(DEEP[..., :3], interlaced=True),
    "one pixel": raw_png(DEEP[:1, :1], interlaced=True),
    "webp": WEBP,
    "transparent webp": saved(RGBA, "WEBP"),
    "lossless webp": saved(RGBA, "WEBP", lossless=True),
    "turned jpeg": saved(RGB, "JPEG", 6),
    "turned webp": saved(RGB, "WEBP", 8),
    "turned after its pixels": PNG[:-12]
    + png_chunk(b"eXIf", b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0))
    + PNG[-12:],
    "unknown orientation": saved(RGB, "JPEG", 9),
}


@pytest.mark.parametrize("name", FILES)
def test_forms_of_file(decoder, name):
    assert_decodes_to(decoder, FILES[name], as_pillow_sees(FILES[name]))


def test_forms_that_pillow_misreads(decoder):
    grey = Image.fromarray((DEEP[..., 0] >> 8).astype(np.uint8)).convert("RGB")
    assert_decodes_to(decoder, raw_png(DEEP[..., :1]), grey)  # it clips these to 255
    assert_decodes_to(decoder, JPEG[:-2], as_pillow_sees(JPEG))  # without the end marker


@pytest.mark.parametrize("orientation", range(1, 9))
def test_resizing_follows_turning(decoder, orientation):
    file = saved(RGB, "PNG", orientation)
    for number, size in enumerate([(16, 9), (150, 20), (1, 97)]):
        assert_decodes_to(decoder, file, as_pillow_sees(file), size, (number + orientation) % 3)


def with_jpeg_size(file: bytes, width: int, height: int) -> bytes:
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


def with_webp_size(side: int) -> bytes:
    file = saved(RGB, "WEBP", lossless=True)
    return file[:21] + struct.pack("<I", (side - 1) * (1 + (1 << 14))) + file[25:]


FIRST_SCAN = PROGRESSIVE.index(b"\xff\xda")
SECOND_SCAN = PROGRESSIVE.index(b"\xff\xc4", FIRST_SCAN)
# Without the bit that it leaves to a later scan, it may be repeated.
WHOLE_SCAN = PROGRESSIVE[FIRST_SCAN : FIRST_SCAN + 13] + b"\0" + PROGRESSIVE[FIRST_SCAN + 14 : SECOND_SCAN]
REFUSED = [
    (b"", "empty"),
    (b"<html>", "give a JPEG, PNG or WebP"),
    (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC files; export it as JPEG"),
    (saved(RGB, "GIF"), "GIF files"),
    (saved(RGB, "WEBP", save_all=True, append_images=[RGBA]), "animations"),
    (JPEG[:-200], "JPEG file is damaged"),
    (JPEG[:100], "JPEG file is damaged"),
    (PROGRESSIVE[:SECOND_SCAN], "JPEG file is damaged"),
    (PNG[:-200], "PNG file is damaged"),
    (PNG[:999] + b"flip" + PNG[1003:], "PNG file is damaged"),
    (WEBP[:-200], "WebP file is damaged"),
    (with_jpeg_size(JPEG, 17000, 17000), "a JPEG may have 256 megapixels"),
    (raw_png(DEEP, size=(65501, 1)), "65500 on a side"),
    (raw_png(DEEP, True, (9000, 9000)), "an interlaced PNG may have 64 megapixels"),
    (with_webp_size(4001), "may have 16 megapixels"),
    (PROGRESSIVE[:FIRST_SCAN] + WHOLE_SCAN * 65, "over 64 scans"),
]


@pytest.mark.parametrize(("file", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusals(decoder, file, cause):
    assert cause in decoder(file, code=1).stderr
