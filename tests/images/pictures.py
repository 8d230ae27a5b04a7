"""Images for the tests, as cameras and programs save them."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def picture(width=61, height=43, seed=0, channels=3) -> Image.Image:
    """Patches of colour with sharp edges, under some noise."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(0, 224, (5, 7, channels), np.uint8)
    pixels = patches[np.arange(height) * 5 // height][:, np.arange(width) * 7 // width]
    return Image.fromarray(pixels + rng.integers(0, 32, pixels.shape, np.uint8))


def saved(image: Image.Image, kind="PNG", orientation=None, **options) -> bytes:
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def raw_png(pixels: np.ndarray, interlaced=False, size=None) -> bytes:
    """The forms that Pillow cannot write. `pixels` is [height][width][channel], and `size` may belie it."""
    height, width, channels = pixels.shape
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    passes = [pixels[y::down, x::across] for x, y, across, down in adam7] if interlaced else [pixels]
    rows = b"".join(b"\0" + row.byteswap().tobytes() for part in passes if part.size for row in part)
    colour = [0, 4, 2, 6][channels - 1]
    header = struct.pack(
        ">IIBBBBB", *(size or (width, height)), 8 * pixels.itemsize, colour, 0, 0, interlaced
    )
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows, 1)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def as_pillow_sees(file: bytes) -> Image.Image:
    """Upright, and on white."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def data_url(file: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(file).decode()
