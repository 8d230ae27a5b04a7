"""The index on disk: updates, privacy, damage, kills and several processes."""

import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from embed import tiny_encoders
from faults.injection import each_fault
from faults.test_every_failure import sweep  # noqa: F401
from search.files import LONG, contents, index_of, rows, write_files


def stored_bytes(wyrm) -> bytes:
    return b"".join(path.read_bytes() for path in wyrm.home.glob("documents/*/*"))


def test_only_what_changed_is_read_again(wyrm, ask, notes):
    before = sorted(notes.rglob("*"))
    assert "Indexing 3 new or changed files" in ask("A").stderr
    assert sorted(notes.rglob("*")) == before
    modes = {path.stat().st_mode & 0o777 for path in (wyrm.home / "documents").rglob("*")}
    assert modes == {0o600, 0o700}

    os.utime(notes / "boiler.md", (1, 1))
    assert "Indexing" not in ask("A").stderr
    write_files(notes, {"garden/roses.txt": "Prune the vines."})
    assert "Indexing 1 new or changed file " in ask("A").stderr
    updated = contents(wyrm)
    shutil.rmtree(wyrm.home)
    ask("A")
    assert updated == contents(wyrm) and "vines" in str(updated)


def test_a_file_is_not_opened_once_its_dates_can_be_trusted(wyrm, ask, notes, clock):
    def indexes_with_a_wrong_hash(env):
        rows(wyrm, "UPDATE files SET hash = 1")
        return "Indexing" in ask("A", env=env).stderr

    write_files(notes, {"photo": "\0"})
    now, later = (clock.given_to({"HELD_DATE": str(int(time.time()) + seconds)}) for seconds in (0, 600))
    ask("A", env=now)
    assert indexes_with_a_wrong_hash(later) and not indexes_with_a_wrong_hash(later)
    dated = (notes / "boiler.md").stat()
    (notes / "boiler.md").write_text("X" * dated.st_size)
    os.utime(notes / "boiler.md", ns=(dated.st_atime_ns, dated.st_mtime_ns))
    said = ask("A", env=later).stderr
    assert "Indexing 1 new" in said and "Skipped: 'photo'" in said


@pytest.mark.parametrize("change", ["deleted", "rewritten", "spoilt"])
def test_old_text_leaves_the_disk(wyrm, ask, notes, change):
    write_files(notes, {"qqsecret": f"zyxwvut {LONG} jjjjjjj", "other.txt": LONG})
    ask("A")
    assert stored_bytes(wyrm).count(b"zyxwvut") >= 2, "as text, and as a keyword"
    (notes / "qqsecret").unlink()
    write_files(notes, {} if change == "deleted" else {"qqsecret": "new" if change == "rewritten" else "\0"})
    ask("A")
    gone = [b"yxwvut", b"jjjjjj", *([b"qsecret"] if change == "deleted" else [])]
    assert [word for word in gone if word in stored_bytes(wyrm)] == []


def test_cache_lists_and_clears_indexes(wyrm, ask, notes, tmp_path):
    def listed(*flags):
        return sorted(
            row["folder"] for row in json.loads(wyrm("cache", "list", "--json", *flags).text)["indexes"]
        )

    other = write_files(tmp_path / "other", {"a": "A"})
    ask("A")
    ask("A", "--docs", other)
    assert listed() == [str(notes), str(other)] and listed("--docs", other) == [str(other)]
    assert str(notes) in wyrm("cache", "list").text
    shutil.rmtree(other)
    wyrm("cache", "clear", "--docs", f"{other}/")
    assert listed() == [str(notes)] and "has no index" in wyrm.fails("cache", "clear", "--docs", other)
    wyrm("cache", "clear")
    assert list((wyrm.home / "documents").iterdir()) == []


def test_another_embedder_makes_it_again(wyrm, ask, embedder, tmp_path):
    ask("A")
    assert "Indexing" not in ask("A", "--embedder", shutil.copy(embedder, tmp_path / "copy.gguf")).stderr
    other = tiny_encoders.gemma_embedding().write(tmp_path / "copy.gguf")
    notes = ask("A", "--embedder", other).stderr
    assert "from another embedder" in notes and "Indexing 3 " in notes


def test_damage_makes_it_again(wyrm, ask):
    expected, path = ask("boiler").sources, index_of(wyrm)
    whole, sound, vector = contents(wyrm), path.read_bytes(), rows(wyrm, "SELECT vector FROM vectors")[0][0]
    noise = random.Random(1).randbytes(len(sound))
    damages = [noise, sound[:5000], sound[:4096] + noise[4096:], sound.replace(b"October", b"Octopus")]
    damages += [
        sound.replace(vector, vector[:-1] + b"\x80"),
        sound.replace(b"TABLE vectors", b"TABLE victors"),
    ]
    for damaged in damages:
        path.write_bytes(damaged)
        done = ask("boiler")
        assert "is damaged, so it is made again" in done.stderr and done.sources == expected
        assert contents(wyrm) == whole


def test_several_processes_index_once(wyrm, ask, notes):
    write_files(notes, {"long.txt": LONG})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(ask, ["key"] * 3))
    assert sum("Indexing" in done.stderr for done in results) == 1
    assert results[0].sources == results[1].sources == results[2].sources


@pytest.mark.parametrize("kind", ["kill", "full"])
def test_it_resumes_after_a_kill_or_a_full_disk(wyrm, flags, notes, kind):
    """Each run replaces one file by others, which take several commits. FAULT_STRIDE=1 tries every place."""
    command = ["chat", *flags, "--no-cache", "--docs", notes]
    write_files(notes, {"old": "zyxwvut"})
    wyrm(*command)
    earlier = wyrm.home.rename(wyrm.home.with_name("earlier"))
    (notes / "old").unlink()
    write_files(notes, {str(i): "A" for i in range(70)})
    wyrm(*command)
    expected, said = contents(wyrm), ""
    stride = int(os.environ.get("FAULT_STRIDE", 7))
    for done in each_fault(
        wyrm, kind, *command, before=lambda: shutil.copytree(earlier, wyrm.home), stride=stride
    ):
        assert done.code in (-signal.SIGKILL, 0, 1)
        said += wyrm(*command).stderr
        assert contents(wyrm) == expected and b"yxwvut" not in stored_bytes(wyrm)
    assert "Indexing the 6 passages left from last time" in said and "damaged" not in said


@pytest.mark.parametrize(("kind", "stride"), [("memory", "307"), ("file", "11")])
def test_every_failure(sweep, embedder, notes, kind, stride):  # noqa: F811
    env = {"FAULT_STRIDE": os.environ.get("FAULT_STRIDE", stride)}
    sweep(embedder, "search", [kind], env=env, program="check_search_faults")
