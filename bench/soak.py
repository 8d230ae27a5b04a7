#!/usr/bin/env python3
"""Sends `wyrm serve` mixed requests, a quarter of which leave early, and prints its memory as they go.

    PYTHONPATH=tests:tools bench/soak.py [--requests 1000] [--wyrm build/wyrm] [--architecture qwen35]

It fails if the server does not exit with 0, as it will not after a report from a sanitizer: for
ThreadSanitizer, name a build made with -DWYRM_SANITIZE=thread.
"""

import argparse
import tempfile
from pathlib import Path

from server.serving import Server, write_tool_model
from server.soak import footprint, soak
from support import Wyrm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--wyrm", type=Path, default=Path("build/wyrm"))
    parser.add_argument("--architecture", default="qwen2")
    args = parser.parse_args()
    step = max(args.requests // 10, 1)
    with tempfile.TemporaryDirectory() as folder:
        model = write_tool_model(Path(folder) / "model.gguf", args.architecture)
        # The cache is small, so that it is full and evicting for most of the run.
        flags = ["-t", 2, "--cache-ram", 4, "--cache-disk", 8]
        with Server(Wyrm(args.wyrm, Path(folder)), model, *flags) as running:
            print("| requests | anonymous MiB | descriptors |\n|---:|---:|---:|")
            for done in range(step, args.requests + 1, step):
                soak(running, range(done - step, done))
                print("| {} | {:.1f} | {} |".format(done, *footprint(running)), flush=True)


if __name__ == "__main__":
    main()
