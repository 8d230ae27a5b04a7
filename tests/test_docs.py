"""The manual's links lead somewhere, and its flags exist."""

import functools
import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
FLAG = r"(?<![^\s`\[|])--?[A-Za-z][\w-]*"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_and_anchors_exist():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ]
    assert len(links) > 20
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


@pytest.fixture
def flags_of(wyrm):
    """Maps each of a command's flags to its help."""

    @functools.cache
    def read(command):
        entries = re.findall(
            r"^  (-.*)\n((?: {3}.*\n)*)", wyrm(command, "--help", env={"COLUMNS": "71"}).text, re.M
        )
        return {flag: text for names, text in entries for flag in re.findall(FLAG, names)}

    return read


def test_each_command_line_has_only_its_commands_flags(wyrm, flags_of):
    commands = "|".join(re.findall(r"^  (\w+)  ", wyrm("--help").text, re.M))
    used = [
        (page.name, command, flag)
        for page in PAGES
        for command, rest in re.findall(
            rf"(?:^|[`/]|\| )wyrm +({commands}) ([^`#|;&\n]*)", page.read_text(), re.M
        )
        for flag in re.findall(FLAG, rest)
    ]
    assert len(used) > 50
    assert [use for use in used if use[2] not in flags_of(use[1])] == []


def rows(heading):
    """The flags and the second cell of each row in one table of the page for llama.cpp's users."""
    section = (
        (ROOT / "docs/from-llama-cpp.md").read_text().split(f"## Flags that {heading}\n")[1].split("\n## ")[0]
    )
    found = re.findall(r"^\| (`-.*?) \| (.*?) \|", section, re.M)
    assert found
    return [(flag, second) for flags, second in found for flag in re.findall(FLAG, flags)]


@pytest.mark.parametrize("heading", ["mean the same", "differ", "are ignored", "are wyrm's own"])
def test_the_flags_for_llama_cpp_users(flags_of, heading):
    for flag, commands in rows(heading):
        for command in commands.split(", "):
            assert ("accepted and ignored" in flags_of(command)[flag]) == (heading == "are ignored"), (
                command,
                flag,
            )


def test_the_flags_that_are_refused(wyrm):
    for flag, _ in rows("are refused"):
        assert "which is llama.cpp's; " in wyrm.fails("run", flag, code=2)
