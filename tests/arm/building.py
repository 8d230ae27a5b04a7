"""Builds the whole executable for 64-bit Arm with clang, as on a phone, against Debian's arm64 packages."""

import os
import zlib
from pathlib import Path

import cpu_arm_loops
import debian_packages
from filelock import FileLock
from support import BUILD, CACHE, ROOT, output


def unpack_libraries():
    rows = [line.split() for line in (ROOT / "packaging/packages.txt").read_text().splitlines()]
    packages = [row[0] for row in rows if row[2] in ("libc", "library")]
    root = CACHE / f"arm64-{zlib.crc32(' '.join(packages).encode()):08x}"
    if not root.exists():
        debian_packages.unpack(root, "arm64", packages)
    if not (settings := root / "usr/include/jconfig.h").exists():  # in a folder that libjpeg.pc leaves out
        settings.symlink_to("aarch64-linux-gnu/jconfig.h")
    return root


def build_executable() -> tuple[Path, Path]:
    """Returns the folders of the libraries and of the build."""
    # With the lock and the flags of test_arm.py's build, ccache compiles the kernels once for both.
    with FileLock(BUILD / "aarch64-clang.lock"):
        root = unpack_libraries()
        folder = BUILD / root.name
        libraries = f"{root}/usr/lib/aarch64-linux-gnu:{root}/lib/aarch64-linux-gnu"
        settings = {
            "WYRM_WERROR": "ON",
            "WYRM_HEXAGON_CC": "aarch64-linux-gnu-gcc",  # it has no such target, and the build must go on
            "CMAKE_C_FLAGS": cpu_arm_loops.C_FLAGS,
            "CMAKE_EXE_LINKER_FLAGS": f"-Wl,-rpath-link,{libraries}",
        }
        env = os.environ | {
            "PKG_CONFIG_SYSROOT_DIR": str(root),
            "PKG_CONFIG_LIBDIR": f"{root}/usr/lib/aarch64-linux-gnu/pkgconfig:{root}/usr/share/pkgconfig",
        }
        options = ["-G", "Ninja", "--toolchain", ROOT / "cmake/aarch64-clang.cmake"]
        options += [f"-D{key}={value}" for key, value in settings.items()]
        output("cmake", "-S", ROOT, "-B", folder, *options, env=env)
        output("cmake", "--build", folder, "--target", "wyrm", env=env)
    return root, folder
