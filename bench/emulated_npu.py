#!/usr/bin/env python3
"""The NPU under qemu-hexagon, in the runs that take too long for the tests. Needs a build with WYRM_TESTS.

PYTHONPATH=tools:tests bench/emulated_npu.py MODEL.gguf    the shipped library generates; KL against `ref`
PYTHONPATH=tools:tests bench/emulated_npu.py --kernels     every op case on every tier
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import logits
from npu.rig import check_kernels, npu_phone
from phone.simulation import Phone
from support import BUILD, Wyrm


def compare(phone: Phone, model: Path, prompt: str, n_generated: int) -> None:
    common = ["run", model, "-no-cnv", "-p", prompt, "-c", 256, "--temp", 0]
    n_tokens = len(json.loads(phone("tokenize", model, "-p", prompt, "--ids").text))
    saved = phone.root / "logits.bin"
    rows = {}
    for device in "ref", "cpu", "npu":
        phone(*common, "-n", 0, "--device", device, "--save-logits", saved, timeout=3600)
        rows[device] = logits.read_saved(saved, n_tokens)
        text = phone(*common, "-n", n_generated, "--device", device, timeout=3600).text.strip()
        print(f"{device}: {logits.agreement(rows['ref'], rows[device])} at {n_tokens} positions; {text!r}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("model", nargs="?", type=Path)
    what.add_argument("--kernels", action="store_true")
    parser.add_argument("--modelled", action="store_true", help="run the model on the software models")
    parser.add_argument("--prompt", default="Once upon a time, the capital of France was")
    parser.add_argument("-n", type=int, default=3, help="tokens to generate")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        wyrm = Wyrm(BUILD / "wyrm", Path(folder) / "home")
        phone = npu_phone(wyrm, Path(folder) / "phone", modelled=args.kernels or args.modelled)
        if args.model:
            compare(phone, args.model, args.prompt, args.n)
            return 0
        done = check_kernels(phone)
        print(done.stdout + done.stderr, end="")
        return int(done.returncode)


if __name__ == "__main__":
    sys.exit(main())
