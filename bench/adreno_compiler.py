"""Mesa's compiler for the Adreno, ir3, on a machine without one: Rusticl over Mesa's no-op kernel driver.

It comes from Debian 13's backports, unpacked into a folder and run by that release's own loader, so nothing
is installed. It is not Qualcomm's compiler, and it ignores Qualcomm's attributes."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import debian_packages
from adreno_programs import Program

ARCHIVE = "[arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian"
PACKAGES = ["mesa-opencl-icd", "mesa-drm-shim", "llvm-spirv-19"]
LIBRARIES = "usr/lib/x86_64-linux-gnu"
SETTINGS = ["OCL_ICD_VENDORS=libRusticlOpenCL.so.1", "RUSTICL_ENABLE=freedreno", "RUSTICL_DEBUG=program"]
SETTINGS += ["IR3_SHADER_DEBUG=disasm", "MESA_SHADER_CACHE_DISABLE=true"]

# ir3 has no copy into on-chip memory. So the weights there become the kernel's arguments, which lie in that
# same memory, and a copy costs nothing. Copies take turns between two places, lest their uses be merged.
# Nor does ir3 give a byte dot an operand from there, as ML Drift's kernels do, so a multiply-add stands in.
ON_CHIP_UNITS = 128
ON_CHIP_HEADER = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define qcom_get_physical_sub_group_id() 0
#define qcom_sub_group_constant_load4(on_chip, from, slot, at, n) on_chip = places + ((at) / (n) & 1) * (n)
#define qcom_sub_group_constant_load8(on_chip, from, slot, at, n)
#define qcom_sub_group_sync(what)
#ifdef SLOTS
#undef qcom_dot8_acc
#define qcom_dot8_acc(a, b, sum) as_int(as_float(a) * as_float(b) + as_float(sum))
#endif
"""


def output_of(*command: object, data: bytes = b"", cwd: Path | None = None) -> bytes:
    done = subprocess.run(list(map(str, command)), input=data, capture_output=True, cwd=cwd)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr).decode()[-4000:]}")
    return done.stdout


def unpack(root: Path) -> None:
    """Fetches 75 MB, unless that has been done."""
    if (root / "listings").exists():
        return
    shutil.rmtree(root, ignore_errors=True)
    sources = f"deb {ARCHIVE} trixie main\ndeb {ARCHIVE} trixie-backports main\n"
    debian_packages.unpack(root, "amd64", ["-t", "trixie-backports", *PACKAGES], sources)
    # Rusticl has its library's absolute path built in; this makes it relative.
    rusticl = (root / LIBRARIES / "libRusticlOpenCL.so.1").resolve()
    rusticl.write_bytes(rusticl.read_bytes().replace(b"/usr/lib/clc/", b"usr/lib/clc//"))
    (root / "listings").mkdir()


def loader(root: Path) -> list[str]:
    return [str(root / LIBRARIES / "ld-linux-x86-64.so.2"), "--library-path", str(root / LIBRARIES)]


def with_weights_as_arguments(source: str) -> str:
    names = [f"unit{i}" for i in range(ON_CHIP_UNITS)]
    arguments = ", ".join(rf"\1 {name}" for name in names)
    body = rf"const \1 places[] = {{{', '.join(names)}}}, *on_chip = places;"
    source = re.sub(r"constant (\w+ \*on_chip)$", r"const \1", source, flags=re.M)  # a helper's parameter
    return re.sub(r"ON_CHIP\((\w+)\)\) {", f"{arguments}) {{ {body}", source)


def to_llvm(program: Program) -> str:
    """Mesa's own front end unrolls less than Qualcomm's is known to, so the optimising is left to clang."""
    flags = [
        "-O2",
        "-fno-builtin",
        "-fno-vectorize",
        "-fno-slp-vectorize",
        "-fno-discard-value-names",
        "-emit-llvm",
        "-S",
    ]
    program = Program(with_weights_as_arguments(program.source), program.options)
    done = program.clang(*flags, header=ON_CHIP_HEADER)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return re.sub(r", !llvm\.loop !\d+", "", done.stdout)


def to_spirv(root: Path, llvm: str) -> bytes:
    flags = ["--spirv-ext=+SPV_KHR_integer_dot_product", "--spirv-max-version=1.4", "-o", "-"]
    bitcode = output_of("llvm-as-19", data=llvm.encode())
    return output_of(*loader(root), root / "usr/bin/llvm-spirv-19", *flags, data=bitcode)


def native_code(printed: str) -> str:
    """Leaves out the forms that come before it."""
    kept = r"^Native code.*?preamble-instr.*?\n|^memory .*?\n"
    text = printed.replace("MESA: info: ", "")
    return "".join(re.findall(kept, text, re.M | re.S))


def listings(cache: Path, model: int, programs: set[Program]) -> dict[Program, str]:
    """For each program, the signatures of its kernels and then ir3's listings. They are kept in the cache."""
    root = cache.resolve() / "mesa"
    unpack(root)
    own = Path(__file__).read_text() + Path(__file__).with_name("adreno_programs.py").read_text()
    keys = {p: hashlib.sha256(f"{own}{p.source}{p.options}".encode()).hexdigest()[:16] for p in programs}
    paths = {p: root / "listings" / f"{key}.{model}" for p, key in keys.items()}
    missing = [p for p in programs if not paths[p].exists()]
    with tempfile.TemporaryDirectory() as folder:
        signatures = {}
        for p in missing:
            llvm = to_llvm(p)
            signatures[p] = "".join(re.findall(r"^define .*spir_kernel .*\n", llvm, re.M))
            Path(folder, keys[p]).write_bytes(to_spirv(root, llvm))
        if missing:
            shim = root / LIBRARIES / "libfreedreno_noop_drm_shim.so"
            python = Path(sys.executable).resolve()
            settings = [
                "env",
                f"FD_GPU_ID={model}",
                f"PYTHONPATH={Path(debian_packages.__file__).parent}",
                *SETTINGS,
            ]
            output_of(*settings, *loader(root), "--preload", shim, python, __file__, folder, cwd=root)
        for p in missing:
            done = paths[p].with_name(f"{paths[p].name}.{os.getpid()}")
            done.write_text(signatures[p] + native_code(Path(folder, f"{keys[p]}.ir3").read_text()))
            done.rename(paths[p])
    return {p: path.read_text() for p, path in paths.items()}


def build_all(folder: Path) -> None:
    """Runs under Debian 13's loader, and leaves what ir3 prints for each file of SPIR-V beside it."""
    cl, pointer = ctypes.CDLL("libOpenCL.so.1"), ctypes.c_void_p
    cl.clCreateContextFromType.restype = cl.clCreateProgramWithIL.restype = cl.clCreateKernel.restype = (
        pointer
    )
    all_types, kernel_names, local_bytes, private_bytes = ctypes.c_uint64(0xFFFFFFFF), 0x1168, 0x11B2, 0x11B4
    context = pointer(cl.clCreateContextFromType(None, all_types, None, None, None))
    errors = open(os.dup(2), "w")  # noqa: SIM115
    for path in list(folder.iterdir()):
        with path.with_suffix(".ir3").open("w") as listing:
            for stream in 1, 2:
                os.dup2(listing.fileno(), stream)
            spirv, names = path.read_bytes(), ctypes.create_string_buffer(1024)
            program = pointer(cl.clCreateProgramWithIL(context, spirv, ctypes.c_size_t(len(spirv)), None))
            if cl.clBuildProgram(program, 0, None, None, None, None) != 0:
                print(path.with_suffix(".ir3").read_text(), file=errors, flush=True)
                sys.exit(1)
            cl.clGetProgramInfo(program, kernel_names, ctypes.c_size_t(len(names)), names, None)
            # Another thread prints the listings, in the order of the names, and each query waits for one.
            notes = []
            for name in names.value.split(b";"):
                kernel, size = pointer(cl.clCreateKernel(program, name, None)), ctypes.c_uint64()
                sizes = []
                for query in private_bytes, local_bytes:
                    cl.clGetKernelWorkGroupInfo(
                        kernel, None, query, ctypes.c_size_t(8), ctypes.byref(size), None
                    )
                    sizes.append(size.value)
                notes.append(f"memory {name.decode()} {sizes[0]} {sizes[1]}")
            ctypes.CDLL(None).fflush(None)
            print(*notes, sep="\n", flush=True)


if __name__ == "__main__":
    build_all(Path(sys.argv[1]))
