"""Lays out a simulated phone: a system tree, Android's linker rules and vendor libraries over PoCL.

It reproduces what owners have published about real phones, and proves nothing else about them.
Each C file here lists the traits that it acts on.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from support import BUILD, Result, Wyrm

LIBRARIES = BUILD / "phone"
# capacity, MHz and identification register of a Snapdragon 8 Gen 3's cores
CORES = 2 * [(379, 2265, 0x410FD801)] + 5 * [(923, 3148, 0x410FD811)] + [(1024, 3398, 0x410FD821)]
SENSORS = {"battery": 31500, "cpu-1-0": 44000, "cpu-2-0": 47500, "gpuss-0": 39000, "nsphvx-0": -273000}


@dataclass(frozen=True)
class Model:
    traits: str = ""
    soc: str = "SM8650"
    adreno: str = "750"
    device_name: str = "QUALCOMM Adreno(TM) 750"
    driver: str | None = "libphone_driver.so"
    absent: tuple[str, ...] = ()  # files that its firmware lacks


GALAXY_S24 = Model("needs-init")
ADRENO_830 = Model("needs-vendor-path icd-only", "SM8750", "830", "QUALCOMM Adreno(TM) 830")
ADRENO_730 = Model("", "SM8475", "730", "QUALCOMM Adreno(TM)", "libphone_driver_without_init.so")
NO_DRIVER = Model(driver=None)


@dataclass
class Phone:
    """Calling it runs wyrm on the phone."""

    wyrm: Wyrm
    root: Path
    env: dict[str, str] = field(default_factory=dict)

    def __call__(self, *args, env=None, **options) -> Result:
        (self.root / "journal").write_text("")
        return self.wyrm(*args, env={**self.env, **(env or {})}, **options)

    def report(self, *args, **options) -> dict:
        return json.loads(self(*args, "--json", **options).text)

    def events(self, kind: str) -> list[tuple[int, str]]:
        """The process and the detail of each event of one kind in the last run."""
        lines = [f"{line} ".split(" ", 2) for line in (self.root / "journal").read_text().splitlines()]
        return [(int(pid), detail.strip()) for pid, event, detail in lines if event == kind]

    def write(self, path: str, text: object) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    def install(self, path: str, library: Path) -> None:
        shutil.copy(library, self.write(path, ""))

    def set_property(self, name: str, value: str) -> None:
        with (self.root / "system/build.prop").open("a") as properties:
            properties.write(f"{name}={value}\n")


def write_system_files(phone: Phone, model: Model) -> None:
    phone.write("system/build.prop", "ro.product.manufacturer=simulated")
    phone.set_property("ro.soc.model", model.soc)
    phone.set_property("ro.build.version.sdk", "35")
    phone.set_property("ro.build.fingerprint", "simulated/phone:15/1")
    phone.set_property("ro.serialno", "SERIAL1234")
    phone.write("proc/meminfo", "MemTotal: 11534336 kB\nMemAvailable: 6291456 kB")
    phone.write("sys/devices/system/cpu/present", f"0-{len(CORES) - 1}")
    for index, (capacity, mhz, midr) in enumerate(CORES):
        core = f"sys/devices/system/cpu/cpu{index}"
        phone.write(f"{core}/cpu_capacity", capacity)
        phone.write(f"{core}/cpufreq/cpuinfo_max_freq", mhz * 1000)
        phone.write(f"{core}/cpufreq/scaling_max_freq", mhz * 1000)
        phone.write(f"{core}/regs/identification/midr_el1", f"0x{midr:016x}")
    for index, (kind, millidegrees) in enumerate(SENSORS.items()):
        phone.write(f"sys/class/thermal/thermal_zone{index}/type", kind)
        phone.write(f"sys/class/thermal/thermal_zone{index}/temp", millidegrees)


def build_phone(wyrm: Wyrm, root: Path, model: Model) -> Phone:
    phone = Phone(wyrm, root)
    phone.env = {
        "WYRM_PROBE": "0",  # the stand-ins for its GPU and NPU are slower than its CPU
        "WYRM_SYSROOT": str(root),
        "LD_PRELOAD": str(LIBRARIES / "libphone_linker.so"),
        "LD_LIBRARY_PATH": "",
        "SIM_TRAITS": model.traits,
        "SIM_JOURNAL": str(root / "journal"),
        "SIM_DEVICE_NAME": model.device_name,
        "SIM_DEVICE_VERSION": f"OpenCL 3.0 Adreno(TM) {model.adreno}",
    }
    write_system_files(phone, model)
    for path in "system/lib64/libvndksupport.so", "system/lib64/libandroid.so", "vendor/lib64/libcdsprpc.so":
        phone.install(path, LIBRARIES / "libphone_system.so")
    if model.driver:
        phone.install("vendor/lib64/libOpenCL.so", LIBRARIES / "libphone_loader.so")
        phone.install("vendor/lib64/libOpenCL_adreno.so", LIBRARIES / model.driver)
        phone.write("vendor/lib64/libCB.so", "")
        phone.write("vendor/lib64/libgsl.so", "")
    phone.write("termux/lib/liblzma.so", "")  # every Termux has it
    # Firmware has libraries with the names of wyrm's own. This one would stop wyrm from starting.
    phone.write("vendor/lib64/libjansson.so.4", "not a library")
    (root / "system/vendor").symlink_to(root / "vendor")
    for path in model.absent:
        (root / path).unlink()
    return phone
