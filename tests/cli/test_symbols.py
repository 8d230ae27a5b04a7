"""The linker lets one of our functions replace a library's of the same name, without a word."""

import re
import subprocess

from support import BUILD


def defined(*arguments):
    listing = subprocess.check_output(["nm", "--defined-only", "--extern-only", *arguments], text=True)
    return set(re.findall(r"^\w+ [TDBRWi] (\w+)", listing, re.M))


def test_no_name_is_also_a_librarys():
    ours = defined(*BUILD.glob("libwyrm_*.a"))
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", BUILD / "wyrm"], text=True))
    theirs = defined("--dynamic", *libraries)
    assert "cli_main" in ours and "history_init" in theirs
    assert ours & theirs == set()
