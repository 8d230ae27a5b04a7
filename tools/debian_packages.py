"""Unpacks Debian's packages, with all that they depend on, into a folder. It needs no root, and changes
neither the machine's packages nor its lists of them."""

import subprocess
import tempfile
from pathlib import Path


def unpack(root: Path, architecture: str, wanted: list[str], sources: str = "") -> None:
    """`wanted` are arguments of `apt-get install`, and `sources` may replace the machine's sources.list.
    The folder appears only when it is complete."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        work = Path(name)
        for folder in "lists/partial", "archives/partial", "none", "root":
            (work / folder).mkdir(parents=True)
        (work / "status").touch()
        places = {"Cache": "", "State::Lists": "lists", "State::status": "status"}
        if sources:
            (work / "sources.list").write_text(sources)
            places |= {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none"}
        apt = ["apt-get", "-qq", "-oAcquire::Languages=none"]
        apt += [f"-oAPT::{key}={architecture}" for key in ("Architecture", "Architectures")]
        apt += [f"-oDir::{key}={work / place}" for key, place in places.items()]
        # One dead repository fails the update, though the others may have all that is wanted.
        subprocess.run([*apt, "update"], check=False)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *wanted], check=True)
        for package in (work / "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, work / "root"], check=True)
        for link in (work / "root").rglob("*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to("../" * (len(link.relative_to(work / "root").parts) - 1) + str(target)[1:])
        (work / "root").rename(root)
