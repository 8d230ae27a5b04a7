"""Time and peak memory of decoding a 50-megapixel image in each form, and whether the result is Pillow's.

PYTHONPATH=tests python bench/decoding.py .test/release [FORM...]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from images.pictures import as_pillow_sees, raw_png, saved
from PIL import Image

WIDTH, HEIGHT, LONGER, SHORTER, LANCZOS = 8160, 6120, 1024, 768, 2
FORMS: dict[str, Callable[[Image.Image], bytes]] = {
    "jpeg": lambda photo: saved(photo, "JPEG", quality=95),
    "turned": lambda photo: saved(photo, "JPEG", 6, quality=95),
    "progressive": lambda photo: saved(photo, "JPEG", quality=95, progressive=True),
    "progressive-444": lambda photo: saved(photo, "JPEG", quality=95, progressive=True, subsampling=0),
    "png": lambda photo: saved(photo.point(lambda value: value & 0xE0), compress_level=1),
    "interlaced": lambda photo: raw_png(np.asarray(photo) & 0xE0, interlaced=True),
    "webp": lambda photo: saved(photo, "WEBP", quality=85, method=0),
}


def make_photo() -> Image.Image:
    """Smooth shapes under enough noise to give a JPEG the size of a camera's."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(0, 240, (153, 204, 3), np.uint8)).resize((WIDTH, HEIGHT))
    return Image.fromarray(
        np.asarray(shapes).clip(0, 240) + rng.integers(0, 12, (HEIGHT, WIDTH, 1), np.uint8)
    )


def main() -> None:
    photo = make_photo()
    print("| Form | File, MiB | Peak with the file, MiB | Seconds | Pillow's seconds | The same bytes |")
    for name in sys.argv[2:] or FORMS:
        data = FORMS[name](photo)
        size = (SHORTER, LONGER) if name == "turned" else (LONGER, SHORTER)
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            command = [f"{sys.argv[1]}/decode_image", file.name, *map(str, (*size, LANCZOS))]
            started = time.perf_counter()
            line, pixels = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split(b"\n", 1)
        ours = time.perf_counter() - started
        expected = as_pillow_sees(data).resize(size, Image.Resampling.LANCZOS).tobytes()
        theirs = time.perf_counter() - started - ours
        sizes = f"{len(data) / 2**20:.0f} | {int(line.split()[2]) / 1024:.0f}"
        print(f"| {name} | {sizes} | {ours:.1f} | {theirs:.1f} | {pixels == expected} |", flush=True)


if __name__ == "__main__":
    main()
