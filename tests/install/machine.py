"""A machine for install.sh to run on: a PATH of chosen tools, fake package managers, and its own home."""

import os
import shutil
import subprocess
from pathlib import Path

TOOLS = """sh cat chmod cmp cp cut date df dirname env find grep head ln mkdir nproc rm rmdir sed sort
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
# Termux's pkg hands its arguments to apt or to pacman. Neither gets an answer to a question here.
PKG = """
case ${TERMUX_MAIN_PACKAGE_FORMAT:-debian}:" $* " in
debian:*" -y "*--force-confold*) ;;
debian:*) echo "end of file on stdin at conffile prompt"; exit 100 ;;
pacman:*" -o"* | pacman:*" -y "*) echo "error: invalid option"; exit 1 ;;
pacman:*" --noconfirm "*) ;;
pacman:*) echo ":: Proceed with installation? [Y/n]"; exit 1 ;;
esac
[ "$1" != upgrade ] || [ -e "$MACHINE/offline" ] || rm -f "$MACHINE/stale"
"""
WHICH_MANAGER = """
case ${TERMUX_MAIN_PACKAGE_FORMAT:-debian} in
debian) TERMUX_APP_PACKAGE_MANAGER=apt ;;
*) TERMUX_APP_PACKAGE_MANAGER=$TERMUX_MAIN_PACKAGE_FORMAT ;;
esac
"""
# Termux's packages name no version of libc++, so installing one leaves the old library in place.
NEEDS_NEW_LIBRARIES = """
[ ! -e "$MACHINE/stale" ] || { echo "CANNOT LINK EXECUTABLE \\"$0\\": cannot locate symbol" >&2; exit 1; }
exec REAL "$@"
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
            write_script(self.bin / "pkg", PKG + PACKAGE_MANAGER)
            write_script(self.bin / "termux-setup-package-manager", WHICH_MANAGER)
            self.env["PREFIX"] = str(self.prefix)
        elif system == "debian":
            write_script(self.bin / "apt-get", PACKAGE_MANAGER)

    def make_stale(self):
        """As a new Termux is: today's compiler and CMake do not start until its packages are upgraded."""
        (self.root / "stale").touch()
        for name in "cc", "cmake", "ninja":
            write_script(self.bin / name, NEEDS_NEW_LIBRARIES.replace("REAL", shutil.which(name)))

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
