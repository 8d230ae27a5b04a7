"""The programs and launches that wyrm gives an Adreno, as the shim of tests/adreno lists them."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Qualcomm's built-ins, for a stock clang. Its attributes need nothing, since unknown ones are ignored.
VENDOR_HEADER = """
#define cl_qcom_reqd_sub_group_size 1
int __attribute__((overloadable)) dot_4x8packed_su_int(uint, uint);
int __attribute__((overloadable)) dot_acc_sat_4x8packed_su_int(uint, uint, int);
#define qcom_dot8_acc(a, b, sum) (dot_4x8packed_su_int(a, b) + (sum))
"""
WAVE_MEMORY_HEADER = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define QCOM_CLK_CONST_LOAD_SYNC 1
uint qcom_get_physical_sub_group_id(void);
void qcom_sub_group_constant_load4(constant float4 *, constant float4 *, int, int, int);
void qcom_sub_group_constant_load8(constant half8 *, constant half8 *, int, int, int);
void qcom_sub_group_sync(int);
"""


@dataclass(frozen=True)
class Program:
    source: str
    options: str

    def defined(self, name: str, otherwise: int = 0) -> int:
        found = re.search(rf"-D{name}=(\d+)", self.options)
        return int(found[1]) if found else otherwise

    def clang(self, *flags: str, header: str = WAVE_MEMORY_HEADER) -> subprocess.CompletedProcess[str]:
        """Compiles it for SPIR, as OpenCL C 1.2 unless its own options or `flags` say otherwise."""
        options = [word for word in self.options.split() if word != "-w" and not word.startswith("-qcom")]
        command = ["clang-19", "-x", "cl", "--target=spir64", "-cl-std=CL1.2", *options, *flags]
        header = VENDOR_HEADER + (header if "qcom_sub_group_sync" in self.source else "")
        text = header + self.source
        return subprocess.run([*command, "-o", "-", "-"], input=text, capture_output=True, text=True)


@dataclass
class Launch:
    kernel: str
    program: Program
    lanes: int
    groups: list[int]
    arguments: list[list[int]]  # each as 32-bit words
    step: list[int]  # the step buffer


def run(build: Path, program: str, *args: object, model: int, listing: Path) -> str:
    env = {
        "OCL_ICD_VENDORS": str(build.resolve() / "libadreno_shim.so"),
        "SIM_MODEL": str(model),
        "SIM_LISTING": str(listing),
        "WYRM_HOME": str(listing / "home"),
        "WYRM_PROBE": "0",
    }
    command = [str(build / program), *map(str, args)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def variants(build: Path, model: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        names = run(build, "check_kernels", "gpu", "--list", model=model, listing=Path(folder)).split()
    return [name for name in names if name not in ("specialised", "recorded")]


def steps(
    build: Path, gguf: Path, model: int, wanted: list[tuple[int, int]], first: tuple[str, ...] = ()
) -> list[list[Launch]]:
    """The launches of each wanted step, which is so many rows at a depth.

    Nothing runs, so no variant could pass its check. Hence all are forced, which leaves them in the order
    that an Adreno tries them, but for the rivals that stand before one in `first`."""
    names = variants(build, model)
    passed = [x for name in first for x in names[: names.index(name)] if family_of(x) == family_of(name)]
    forced = [name for name in names if name not in passed]
    numbers = [number for step in wanted for number in step]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run(build, "take_steps", gguf, ",".join(forced), *numbers, model=model, listing=folder)
        sources = {int(path.stem): path.read_text() for path in folder.glob("*.cl")}
        lines = [json.loads(line) for line in (folder / "launches").read_text().splitlines()]
    found: list[list[Launch]] = []
    for line in lines:
        if isinstance(line, list):
            step = line
            found.append([])
        else:
            program = Program(sources[line.pop("program")], line.pop("options"))
            found[-1].append(Launch(program=program, step=step, **line))
    return found


def family_of(variant: str) -> str:
    """Variants of one family compete for the same work."""
    family = variant.split("_")[0]
    return family if family in ("gemm", "gemv", "few", "grouped") else "attention"
