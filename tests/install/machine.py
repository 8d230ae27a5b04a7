"""A machine for install.sh to run on: a PATH of chosen tools, fake package managers, and its own home."""

import os
import shutil
import subprocess
from pathlib import Path

TOOLS = """sh cat chmod cmp cp date df dirname env find grep head ln mkdir nproc rm rmdir sed sort
tail tee tr true uname cmake ninja cc as ld"""

# Installing a package makes its program appear, or its pkg-config module.
PACKAGE_MANAGER = """
echo "${0##*/} $*" >>"$MACHINE/calls"
[ ! -e "$MACHINE/offline" ] || { echo "mirror unreachable"; exit 100; }
for package; do
    rm -f "$MACHINE/absent/$package"
    [ ! -e "$MACHINE/shop/$package" ] || cp -P "$MACHINE/shop/$package"/* "$MACHINE/bin"
done
"""
PKG_CONFIG = """
for absent in "$MACHINE"/absent/*; do
    [ ! -e "$absent" ] || [ "$(cat "$absent")" != "$2" ] || exit 1
done
exec REAL "$@"
"""


def write_script(path: Path, body: str):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Machine:
    def __init__(self, root: Path, system: str):
        self.root, self.bin, self.prefix = root, root / "bin", root / "usr"
        for folder in self.bin, self.prefix, root / "absent", root / "home":
            folder.mkdir(parents=True)
        for name in TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name))
        write_script(self.bin / "pkg-config", PKG_CONFIG.replace("REAL", shutil.which("pkg-config")))
        write_script(self.bin / "id", "echo 1000")
        self.env = {"MACHINE": str(root), "HOME": str(root / "home"), "PATH": f"{self.prefix}/bin:{self.bin}"}
        self.env |= {
            name: value for name, value in os.environ.items() if name.startswith(("POCL_", "CCACHE_"))
        }
        if ccache := shutil.which("ccache"):  # the build that is reused may have been set up with it
            (self.bin / "ccache").symlink_to(ccache)
        if system == "termux":
            write_script(self.bin / "pkg", PACKAGE_MANAGER)
            self.env["PREFIX"] = str(self.prefix)
        elif system == "debian":
            write_script(self.bin / "apt-get", PACKAGE_MANAGER)

    def lack_program(self, name: str, package: str):
        (self.root / "shop" / package).mkdir(parents=True)
        (self.bin / name).rename(self.root / "shop" / package / name)

    def lack_library(self, module: str, package: str):
        (self.root / "absent" / package).write_text(module)

    def calls(self) -> list[str]:
        """What the fakes were asked since the last time."""
        path = self.root / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def run(self, *args, code=0) -> subprocess.CompletedProcess:
        done = subprocess.run(
            list(map(str, args)),
            env=self.env,
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def installed(self) -> set[str]:
        return {str(path.relative_to(self.prefix)) for path in self.prefix.rglob("*") if not path.is_dir()}
