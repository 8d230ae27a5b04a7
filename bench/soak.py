#!/usr/bin/env python3
"""Sends `wyrm serve` mixed requests, a quarter of which leave early, and prints its memory as they go.

    PYTHONPATH=tests:tools bench/soak.py [--requests 1000] [--wyrm build/wyrm] [--architecture A | --switch]

With --switch they go to three models that do not fit at once, and each reply must be its model's cold text.

It fails if the server does not exit with 0, as it will not after a report from a sanitizer: for
ThreadSanitizer, name a build made with -DWYRM_SANITIZE=thread.
"""

import argparse
import functools
import tempfile
from pathlib import Path

from models import tiny_models
from server.serving import Server, write_tool_model
from server.soak import footprint, mixed_request, prepare_switching, soak, switching_request
from support import Wyrm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--wyrm", type=Path, default=Path("build/wyrm"))
    parser.add_argument("--architecture", default="qwen2")
    parser.add_argument("--switch", action="store_true")
    args = parser.parse_args()
    step = max(args.requests // 10, 1)
    with tempfile.TemporaryDirectory() as folder:
        wyrm, path = Wyrm(args.wyrm, Path(folder)), Path(folder) / "model.gguf"
        if args.switch:
            env, cold = prepare_switching(wyrm, lambda name: tiny_models.build(name).write(path))
            model, request = None, functools.partial(switching_request, cold=cold)
        else:
            env, model, request = None, write_tool_model(path, args.architecture), mixed_request
        # The cache is small, so that it is full and evicting for most of the run.
        flags = ["-t", 2, "--cache-ram", 4, "--cache-disk", 8]
        with Server(wyrm, model, *flags, env=env) as running:
            print("| requests | anonymous MiB | descriptors |\n|---:|---:|---:|")
            for done in range(step, args.requests + 1, step):
                soak(running, range(done - step, done), request)
                print("| {} | {:.1f} | {} |".format(done, *footprint(running)), flush=True)
        print(f"models were unloaded {sum('unloaded ' in line for line in running.log)} times")


if __name__ == "__main__":
    main()
