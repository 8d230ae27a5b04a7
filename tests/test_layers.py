"""A folder includes only from those before it, and front ends reach the engine only through wyrm.h."""

import re

from support import ROOT

LIBRARY = ["base", "platform", "gguf", "text", "model", "plan", "backend"]
LIBRARY += ["host", "engine", "cache", "generate", "diagnose"]
FRONT_ENDS = {"hub": ["base", "gguf"], "server": ["base"], "cli": ["base", "hub", "server"]}


def test_folders_depend_only_downwards():
    allowed = {folder: LIBRARY[:i] for i, folder in enumerate(LIBRARY)} | FRONT_ENDS
    sources = list((ROOT / "src").rglob("*.[ch]"))
    assert sources
    upward = [
        f"{path.relative_to(ROOT)} includes {used}/"
        for path in sources
        for folder in [path.relative_to(ROOT / "src").parts[0]]
        for used in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if used in allowed and used not in [folder, *allowed[folder]]
    ]
    assert not upward
