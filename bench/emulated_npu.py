#!/usr/bin/env python3
"""The NPU's stand-ins, in the runs that take too long for the tests. Needs a build with WYRM_TESTS.

PYTHONPATH=tools:tests bench/emulated_npu.py MODEL.gguf    the shipped library generates; KL against `ref`
PYTHONPATH=tools:tests bench/emulated_npu.py --kernels     every op case on every tier, under qemu

--modelled and --native take the builds with software models, under qemu and compiled for the host.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import logits
from npu.rig import Dsp, npu_phone, run_on
from phone.simulation import Phone
from support import BUILD, Wyrm

TIERS = {Dsp.SHIPPED: ["integer"], Dsp.MODELLED: ["hmx"], Dsp.NATIVE: ["integer", "qfloat", "hmx"]}
SENTENCE = "Once upon a time, the capital of France was"
PARAGRAPH = (
    "The Industrial Revolution began in Great Britain in the late eighteenth century, and spread to "
    "continental Europe and the United States. Hand production gave way to machines, new ways of making "
    "iron and chemicals appeared, and steam and water power were used more and more. Textiles were the "
    "dominant industry in employment, value of output and capital invested. The population rose faster "
    "than ever before, and so, in time, did the standard of living."
)


def compare(phone: Phone, model: Path, args: argparse.Namespace) -> None:
    common = ["run", model, "-no-cnv", "-p", args.prompt, "-c", 256, "--temp", 0]
    common += ["-ctk", args.cache, "-ctv", args.cache, "-ub", args.rows]
    n_tokens = len(json.loads(phone("tokenize", model, "-p", args.prompt, "--ids").text))
    saved = phone.root / "logits.bin"
    rows = {}
    devices = {"ref": ["ref"], "cpu": ["cpu"]}
    devices |= {f"npu, {tier}": ["npu", "--kernels", tier] for tier in args.tier or TIERS[args.dsp]}
    for name, device in devices.items():
        result = phone(*common, "-n", args.n, "--device", *device, "--save-logits", saved, timeout=3600)
        rows[name] = logits.read_saved(saved, n_tokens)
        agreement = logits.agreement(rows["ref"], rows[name])
        reply = result.text.removeprefix(args.prompt).rstrip()
        print(f"{name}: {agreement} at {n_tokens} positions; {reply!r}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("model", nargs="?", type=Path)
    what.add_argument("--kernels", action="store_true")
    for dsp in Dsp:
        parser.add_argument(f"--{dsp}", dest="dsp", action="store_const", const=dsp)
    parser.add_argument("--tier", action="append", help="only this one; may be repeated")
    parser.add_argument("--case", default="", help="only the cases whose names contain this")
    parser.add_argument("--real", action="store_true", help="add the cases with published models' shapes")
    parser.add_argument("--cache", default="f16", help="the type of the KV cache")
    parser.add_argument("--rows", type=int, default=256, help="in a step; 1 takes the kernels of generation")
    parser.add_argument("--traits", default="", help="of the stand-in, as tests/npu/bridge.h lists them")
    parser.add_argument("--prompt", help="default: a sentence, or with --native a paragraph")
    parser.add_argument("-n", type=int, default=3, help="tokens to generate")
    args = parser.parse_args()
    args.dsp = args.dsp or (Dsp.MODELLED if args.kernels else Dsp.SHIPPED)
    args.prompt = args.prompt or (PARAGRAPH if args.dsp == Dsp.NATIVE else SENTENCE)
    with tempfile.TemporaryDirectory() as folder:
        phone = npu_phone(Wyrm(BUILD / "wyrm", Path(folder) / "home"), Path(folder) / "phone", args.dsp)
        phone.env["SIM_TRAITS"] = args.traits
        if args.model:
            compare(phone, args.model, args)
            return 0
        flags = [BUILD / "check_kernels", "npu", "--case", args.case, *(["--real"] if args.real else [])]
        runs = [[*flags, "--variant", tier] for tier in args.tier] if args.tier else [flags]
        return max(
            int(run_on(phone, *run, traits=args.traits, capture=False).returncode != 0) for run in runs
        )


if __name__ == "__main__":
    sys.exit(main())
