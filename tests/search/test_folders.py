"""--docs: what is read, how it is cut, what is found, and what the model gets."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from embed.tiny_bert import Bert
from search.files import LONG, contents, pdf, rows, write_files
from server.serving import eventually
from support import PATIENCE


def test_the_model_gets_the_passage_and_the_user_its_file(chat, notes):
    done = chat(["What does parse_header return?"], "--docs", notes, "--passages", 1)
    assert done.asked == [
        "Here are passages from my files.\n\n"
        "[code/main.c, lines 1-3]\nint parse_header(void) {\n    return 42;\n}\n\n"
        "Use the passages to answer. If they do not say, tell me so.\n\n"
        "What does parse_header return?"
    ]
    assert "Sources:\n  code/main.c, lines 1-3\n" in done.stderr


def test_with_no_word_in_common_the_order_is_that_of_the_cosines(wyrm, ask, embedder, notes):
    write_files(notes, {f"{c}.txt": c * 9 for c in "qxz7"})
    names = ask("kkkk vv", "--passages", 50).names
    stored = {name.decode(): vector for name, *_, vector in contents(wyrm)}
    question = np.array(wyrm("embed", embedder, "-t", 1, "search_query: kkkk vv").text.split(), float)
    passage = np.array(
        wyrm("embed", embedder, "-t", 1, "search_document: q.txt: qqqqqqqqq").text.split(), float
    )
    vectors = {
        n: np.frombuffer(v[8:], np.int8) * np.frombuffer(v[4:8], np.float32) for n, v in stored.items()
    }
    assert vectors["q.txt"] @ passage == pytest.approx(1, abs=0.005)
    cosines = [vectors[name] @ question for name in names]
    assert sorted(names) == sorted(stored) and np.all(np.diff(cosines) < 0.002) and np.ptp(cosines) > 0.02


@pytest.mark.parametrize(
    "question", ['roses" OR (NOT * NEAR', "title:roses' -- ^", "the ROSE\u2019s pruning?"]
)
def test_a_question_is_only_words(ask, question):
    done = ask(question, "--passages", 2)
    assert "garden/roses.txt" in done.names and "damaged" not in done.stderr


def test_passages_end_at_boundaries_and_lose_nothing(wyrm, ask, notes):
    sentences = " ".join(f"Sentence {i} goes on for a while." for i in range(40))
    files = {
        "long.txt": LONG,
        "prose.txt": sentences,
        "blob.txt": "中é😀" * 500,
        "gap.txt": f"a{' ' * 3000}b",
    }
    files["manual.md"] = f"# Taps\n\n```\n# not a heading\n```\n\n{sentences}\n\n## Pipes\n\n{sentences}"
    write_files(notes, files)
    ask("?")
    for name, text in files.items():
        found = [row for row in contents(wyrm) if row[0] == name.encode()]
        assert len(found) > 1 and "".join("".join(row[5] for row in found).split()) == "".join(text.split())
        for _, _, first, last, _, passage, vector in found:
            assert vector and passage in "\n".join(text.split("\n")[first - 1 : last])
            assert passage.count("\n") == last - first
            assert passage.endswith(".") or name in ("blob.txt", "gap.txt")
    titles = rows(wyrm, "SELECT DISTINCT title FROM passages WHERE title LIKE 'manual%' ORDER BY id")
    assert titles == [("manual.md: ",), ("manual.md: Taps",), ("manual.md: Pipes",)]


def test_files_as_people_save_them_give_the_same_passages(wyrm, ask, notes):
    text = "Café\n\nopens at nine.\n"
    forms = [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.replace("\n", "\r").encode()]
    forms += [text.replace("\n", "\r\n").encode("utf-16"), f"\ufeff{text}".encode("utf-16-be")]
    write_files(notes, {f"form {i}": form for i, form in enumerate(forms)})
    assert "Skipped" not in ask("cafe").stderr
    found = [(row[2], row[3], row[5]) for row in contents(wyrm) if row[0].startswith(b"form")]
    assert found == [(1, 3, text.strip())] * len(forms)


def test_what_is_skipped_is_named_each_time(wyrm, ask, notes, tmp_path):
    secret = write_files(tmp_path / "outside", {"secret.txt": "secret"})
    causes = {"photo.jpg": "neither text nor PDF", "old.txt": "not UTF-8", "huge.log": "over 8 MiB"}
    causes |= {"scan.pdf": "may be a scan", "torn.pdf": "damaged", "pipe": "a pipe", "node_modules": "tool's"}
    causes |= {"loop": "symbolic link", "link.txt": "symbolic link", "home": "wyrm's own"}
    files = {
        "photo.jpg": b"\xff\xd8\xff\xe0\0\x10JFIF",
        "old.txt": b"secret caf\xe9",
        "huge.log": "secret " * 999,
    }
    files |= {"scan.pdf": pdf(""), "torn.pdf": pdf("secret")[:60], "node_modules/a.js": "secret", "empty": ""}
    write_files(notes, files | {".git/config": "secret", ".env": "secret", "home/chats/last.json": "secret"})
    os.truncate(notes / "huge.log", 1 << 36)
    os.mkfifo(notes / "pipe")
    (notes / "loop").symlink_to(notes)
    (notes / "link.txt").symlink_to(secret / "secret.txt")
    wyrm.home = notes / "home"
    for _ in range(2):
        lines = re.findall(r"^Skipped: (.*)", ask("secret").stderr, re.M)
        assert len(lines) == len(causes)
        for name, cause in causes.items():
            assert any(f"'{name}'" in line and cause in line for line in lines), name
    assert not [row for row in contents(wyrm) if "secret" in row[5]]


def test_any_name_will_do(ask, notes):
    write_files(notes, {"-v $(touch x) '\n.pdf": pdf("", "Rent is due on the fifth."), "caf\udce9": "Rent"})
    sources = ask("rent").sources
    assert {"name": "-v $(touch x) '\n.pdf", "page": 2, "first_line": None, "last_line": None} in sources
    assert {"name": "caf\ufffd", "page": None, "first_line": 1, "last_line": 1} in sources


def test_a_pdf_is_read_once_pdftotext_is_there(ask, notes):
    write_files(notes, {"lease.pdf": pdf("Rent")})
    assert "'lease.pdf' needs pdftotext; install poppler" in ask("rent", env={"PATH": "/nowhere"}).stderr
    assert "lease.pdf" in ask("rent").names


def test_a_hung_pdftotext_is_ended(wyrm, flags, notes, clock, tmp_path):
    write_files(notes, {"lease.pdf": pdf("Rent")})
    write_files(
        tmp_path / "bin", {"pdftotext": f"#!/bin/sh\necho $$ >{tmp_path}/pid\nexec tail -f /dev/null"}
    )
    (tmp_path / "bin/pdftotext").chmod(0o700)
    env = wyrm.environment(clock.given_to({"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}))
    command = list(map(str, [wyrm.path, "chat", *flags, "--docs", notes]))
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        pid = eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
        eventually(lambda: clock.advance(61) or process.poll() is not None)
        assert b"Skipped: pdftotext took over 60 s on 'lease.pdf'" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 0 and not os.path.exists(f"/proc/{pid}")


def test_a_follow_up_reads_only_what_is_new(wyrm, chat, flags, notes, serve):
    lines = ["boiler?", "boiler again?", "roses?", "/stats"]
    local = chat(lines, "--docs", notes, "--passages", 1, "--no-cache", "--no-server")
    assert local.asked[1] == "boiler again?" and local.stderr.count("boiler.md, lines 1-3") == 2
    assert "Prune the roses" in local.asked[2] and "October" not in local.asked[2]
    computed, cached = map(int, re.search(r"prompt: (\d+) tokens \+ (\d+) cached", local.stderr).groups())
    assert cached > len(local.asked[0]) * 0.8 and computed < len(local.asked[2]) + 60

    serve("-c", 4096)
    del flags[flags.index("-t") : flags.index("-t") + 2]
    remote = chat(lines, "--docs", notes, "--passages", 1)
    assert "through the server" in remote.stderr and "loading the model here" not in remote.stderr
    assert remote.asked == local.asked


def test_a_passage_comes_again_when_its_turn_is_dropped(chat, notes):
    done = chat(["boiler?", "x" * 120 + " boiler?"], "--docs", notes, "--passages", 1, "-c", 512, "-n", 128)
    assert "oldest turns were dropped" in done.stderr and "October" in done.asked[1]


def test_passages_keep_within_the_context(wyrm, ask, notes):
    write_files(notes, {"long.txt": LONG})
    done = ask("diary", "--passages", 50, "-c", 1024)
    assert 0 < len(done.names) < 5 and json.loads(done.text)["timings"]["prompt_n"] < 768
    assert "no room for a passage" in ask("diary", "-c", 128, code=1).stderr


def test_the_embedder_is_fetched_once(wyrm, hub, flags, notes):
    command = ["run", *flags[:-2], "--docs", notes, "boiler"]
    assert "cannot fetch the embedder" in wyrm(*command, code=1).stderr
    hub.add_repo("sentence-transformers/all-MiniLM-L6-v2", Bert().files())
    assert "all-MiniLM-L6-v2 is being fetched" in wyrm(*command).stderr
    assert not re.search("fetched|Indexing", wyrm(*command).stderr)


def test_mistakes_are_named(wyrm, flags, notes, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "cannot find the folder" in wyrm.fails("run", *flags, "--docs", notes / "absent", "A")
    assert "is not a folder" in wyrm.fails("run", *flags, "--docs", notes / "boiler.md", "A")
    assert "has no text to search" in wyrm.fails("run", *flags, "--docs", tmp_path / "empty", "A")
    assert "embed" in wyrm.fails("run", *flags, "--embedder", flags[0], "--docs", notes, "A")
    assert "raw prompt" in wyrm.fails("run", *flags, "--docs", notes, "-no-cnv", "A", code=2)


def test_a_folder_past_the_limits(ask, notes):
    write_files(notes, {"d/" * 33 + "deep": "A"} | {f"{i}.jpg": "\0" for i in range(30)})
    assert "Skipped 11 more; -v names them" in ask("A").stderr
    assert "/d' is nested too deeply" in ask("A", "-v").stderr
