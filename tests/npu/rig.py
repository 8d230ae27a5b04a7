"""A simulated phone with a stand-in NPU. bridge.h lists the traits that it can be given."""

import enum
import subprocess
from pathlib import Path

from phone.simulation import NO_DRIVER, Model, Phone, build_phone
from support import BUILD, Wyrm

SHIPPED = BUILD / "src/backend/hexagon/libwyrm_skel.so"
MODELLED = BUILD / "npu/libmodelled_skel.so"


class Dsp(enum.StrEnum):
    """What runs the DSP's code."""

    SHIPPED = "shipped"  # the library inside wyrm, under qemu, which stops at its first qfloat
    MODELLED = "modelled"  # with software models of qfloat, HMX and DMA, under qemu
    NATIVE = "native"  # with those and models of integer HVX, compiled for the host; no import can be missing


def dsp_settings(dsp: Dsp, build: Path = BUILD) -> dict[str, str]:
    return {
        "SIM_FIRMWARE": str(build / ("npu/native" if dsp == Dsp.NATIVE else "npu/firmware")),
        "SIM_NATIVE": "1" if dsp == Dsp.NATIVE else "",
        "SIM_DSP_LIBRARY": str(MODELLED) if dsp == Dsp.MODELLED else "",
    }


def npu_phone(wyrm: Wyrm, root: Path, dsp: Dsp, model: Model = NO_DRIVER, build: Path = BUILD) -> Phone:
    """`build` supplies the firmware."""
    phone = build_phone(wyrm, root, model)
    phone.install("vendor/lib64/libcdsprpc.so", BUILD / "npu/libnpu_driver.so")
    phone.env |= dsp_settings(dsp, build)
    return phone


def run_on(
    phone: Phone, *command: object, traits: str = "", capture: bool = True
) -> subprocess.CompletedProcess[str]:
    env = phone.wyrm.environment({**phone.env, "SIM_TRAITS": traits})
    return subprocess.run(list(map(str, command)), env=env, capture_output=capture, text=True)
