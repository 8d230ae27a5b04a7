"""A folder includes only from those before it, and front ends reach the engine only through wyrm.h."""

import graphlib
import re
from pathlib import PurePath

from support import BUILD, ROOT, output

LIBRARY = ["base", "platform", "gguf", "media", "text", "model", "plan", "backend"]
LIBRARY += ["host", "engine", "cache", "generate", "diagnose"]
FRONT_ENDS = {"hub": ["base", "gguf"], "search": ["base", "hub"]}
FRONT_ENDS |= {"server": ["base", "gguf", "hub", "search"], "cli": ["base", "hub", "search", "server"]}
SOURCES = {path.relative_to(ROOT / "src"): path.read_text() for path in (ROOT / "src").rglob("*.[ch]")}
INCLUDES = [
    (path, PurePath(used))
    for path, text in SOURCES.items()
    for used in re.findall(r'^#include "(.*)"', text, re.MULTILINE)
    if PurePath(used) in SOURCES
]


def assert_no_cycle(edges):
    graph = graphlib.TopologicalSorter()
    for user, used in edges:
        if user != used:
            graph.add(user, used)
    assert len(list(graph.static_order())) > 3


def test_folders_depend_only_downwards():
    allowed = {folder: LIBRARY[:i] for i, folder in enumerate(LIBRARY)} | FRONT_ENDS
    assert len(INCLUDES) > 500
    upward = [
        f"{path} includes {used}"
        for path, used in INCLUDES
        if used.parts[0] not in [path.parts[0], *allowed[path.parts[0]]]
    ]
    assert not upward


def test_subfolders_side_by_side_do_not_depend_on_each_other_both_ways():
    def parting(a, b):
        """The two folders in which the paths part, if neither file lies directly in their common one."""
        for depth in range(1, min(len(a.parts), len(b.parts))):
            if a.parts[:depth] != b.parts[:depth]:
                yield a.parts[:depth], b.parts[:depth]
                return

    assert_no_cycle(edge for path, used in INCLUDES for edge in parting(path, used))


def test_the_engines_struct_is_private():
    (private,) = (path for path, text in SOURCES.items() if "struct wyrm_engine {" in text)
    users = {path for path, used in INCLUDES if used == private}
    assert users and all(path.parts[0] == "engine" and path.suffix == ".c" for path in users)


def test_the_engines_files_call_each_other_in_one_direction():
    objects = BUILD / "CMakeFiles/wyrm_engine.dir/src"
    symbols = {path: output("nm", objects / f"{path}.o") for path in SOURCES if path.match("engine/*.c")}
    homes = {name: path for path, text in symbols.items() for name in re.findall(r" T (\w+)", text)}
    assert_no_cycle(
        (path.name, homes[name].name)
        for path, text in symbols.items()
        for name in re.findall(r" U (\w+)", text)
        if name in homes
    )


def test_no_folder_above_the_back_ends_names_one():
    above = LIBRARY[LIBRARY.index("backend") + 1 :] + list(FRONT_ENDS)
    names = r'\bbackend_(?:ref|cpu|gpu|opencl|npu)\b|"backend/(?:ref|cpu|opencl|hexagon)/'
    naming = {path for path, text in SOURCES.items() if re.search(names, text)}
    assert naming and [path for path in naming if path.parts[0] in above] == []
