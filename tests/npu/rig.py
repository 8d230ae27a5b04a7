"""A simulated phone with a stand-in NPU. bridge.h lists the traits that it can be given."""

import subprocess
from pathlib import Path

from phone.simulation import NO_DRIVER, Model, Phone, build_phone
from support import BUILD, Wyrm

SHIPPED = BUILD / "src/backend/hexagon/libwyrm_skel.so"
MODELLED = BUILD / "npu/libmodelled_skel.so"


def npu_phone(wyrm: Wyrm, root: Path, *, modelled: bool, model: Model = NO_DRIVER) -> Phone:
    """Unless `modelled`, the DSP library is the one inside wyrm, and qemu stops at its first qfloat."""
    phone = build_phone(wyrm, root, model)
    phone.install("vendor/lib64/libcdsprpc.so", BUILD / "npu/libnpu_driver.so")
    phone.env["SIM_FIRMWARE"] = str(BUILD / "npu/firmware")
    phone.env["SIM_DSP_LIBRARY"] = str(MODELLED) if modelled else ""
    return phone


def check_kernels(phone: Phone, *args: str, traits: str = "") -> subprocess.CompletedProcess[str]:
    env = phone.wyrm.environment({**phone.env, "SIM_TRAITS": traits})
    return subprocess.run([BUILD / "check_kernels", "npu", *args], env=env, capture_output=True, text=True)
