"""Calls encode_image, and names the cases that record.py has recorded."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import BUILD, Wyrm

RECORDED = Path(__file__).with_name("recorded.npz")

# For each projector, images as width, height and the most rows. Some are enlarged, and some have tiles.
IMAGES = {
    "idefics3": [(61, 43, 16), (150, 97, 0), (53, 140, 300)],
    "gemma3": [(150, 97, 0), (23, 40, 0)],
    "gemma4v": [(150, 97, 70), (23, 40, 70)],
    "gemma4v-large": [(97, 150, 70)],
    "qwen3vl_merger": [(150, 97, 100), (23, 40, 0), (404, 28, 0)],
    "lfm3vl": [(150, 97, 0), (23, 40, 0)],
    "lfm2": [(150, 97, 0), (23, 40, 0), (290, 141, 768)],
}
# Sizes of which only the layout is compared, with the most rows that give the processor's own settings.
SIZES = [(1, 1), (3, 500), (640, 480), (480, 640), (100, 100), (1008, 756), (270, 600), (68, 76), (181, 180)]
SIZES += [(int(w), int(h)) for w, h in np.random.RandomState(0).randint(8, 400, (60, 2))]
LAYOUT_ROWS = {"idefics3": 4096, "gemma3": 0, "gemma4v": 0, "qwen3vl_merger": 0, "lfm2": 4096, "lfm3vl": 0}


@dataclass
class Encoded:
    images: list[dict]
    rows: np.ndarray
    log: str


def encoder_of(wyrm: Wyrm) -> Wyrm:
    return Wyrm(BUILD / "encode_image", wyrm.home)


def encode(program: Wyrm, pair, *inputs, device="cpu", max_rows=0, threads=1, env=None) -> Encoded:
    program.home.mkdir(parents=True, exist_ok=True)
    output = program.home / "rows"
    done = program(*pair, device, threads, max_rows, output, *inputs, env=env)
    images = [json.loads(line) for line in done.text.splitlines()]
    count = sum(image["text"].count("#") for image in images)
    return Encoded(images, np.fromfile(output, np.float32).reshape(count, -1), done.stderr)
