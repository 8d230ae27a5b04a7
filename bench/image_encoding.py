#!/usr/bin/env python3
"""Times wyrm's image encoder and llama.cpp's on the same picture, and prints a Markdown table.

    image_encoding.py LLAMA_MTMD_CLI MODEL.gguf PROJECTOR... [--size WxH] [--rounds N] [--build DIR]

Each figure is the time to encode all the tiles, and the median of rounds in which the two take turns. Only
wyrm's includes loading the weights. Choose a size that both lay out alike; the default suits SmolVLM. Build
wyrm with -DWYRM_TESTS=ON, and llama.cpp natively, or it will flatter wyrm.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, errors="replace", check=True)


def ours(args: argparse.Namespace, projector: Path, picture: Path) -> tuple[float, int]:
    settings = ["cpu", args.threads, args.max_rows, picture.with_name("rows")]
    done = run(args.build / "encode_image", args.model, projector, *settings, picture)
    image = json.loads(done.stdout)
    return sum(tile["seconds"] for tile in image["tiles"]), image["text"].count("#")


def theirs(args: argparse.Namespace, projector: Path, picture: Path) -> tuple[float, int]:
    flags = ["--mmproj", projector, "--image", picture, "-t", args.threads, "-fa", "on", "-c", 2048, "-n", 1]
    done = run(
        args.peer, "-m", args.model, *flags, "-p", "What is this?", "--jinja", "--no-mmproj-offload", "-lv", 4
    )
    log = done.stdout + done.stderr
    milliseconds = sum(map(int, re.findall(r"encoded in (\d+) ms", log)))
    return milliseconds / 1000, sum(map(int, re.findall(r"n_tokens_batch = (\d+)", log)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("projectors", type=Path, nargs="+")
    parser.add_argument("--size", default="2048x512")
    parser.add_argument("--max-rows", type=int, default=4096)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    print("| Projector | Rows | wyrm, s | llama.cpp, s | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder) / "picture.png"
        width, height = map(int, args.size.split("x"))
        Image.effect_mandelbrot((width, height), (-2, -1, 1, 1), 50).convert("RGB").save(picture)
        for projector in args.projectors:
            rounds = [[side(args, projector, picture) for side in (ours, theirs)] for _ in range(args.rounds)]
            (_, rows), (_, their_rows) = rounds[0]
            if rows != their_rows:
                raise SystemExit(f"wyrm makes {rows} rows and llama.cpp {their_rows}; choose another --size")
            own, other = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
            print(f"| {projector.name} | {rows} | {own:.2f} | {other:.2f} | {other / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
