"""wyrm pull, list and rm, against servers on the loopback interface."""

import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pexpect
import pytest
from faults.injection import fired, plan_for
from hub.mock_hub import Hub, sha256
from support import PATIENCE, Wyrm

import gguf

SIZE = 200_000


def model(seed=0, size=SIZE) -> bytes:
    """A valid GGUF file of `size` bytes, most of them random."""
    start = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + struct.pack("<IIQ", 9, 0, size - 49)
    return start + random.Random(seed).randbytes(size - 49)


def split_model(folder: Path, stem: str, parts: int) -> dict[str, bytes]:
    writer = gguf.GGUFWriter(folder / f"{stem}.gguf", "llama", split_max_tensors=1)
    for part in range(parts):
        writer.add_tensor(f"t{part}", np.full(64, part, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {path.name: path.read_bytes() for path in sorted(folder.glob(f"{stem}-*-of-{parts:05}.gguf"))}


def pulled(wyrm, *args, **options) -> bytes:
    return Path(wyrm("pull", *args, **options).text.strip()).read_bytes()


def listing(wyrm) -> dict[str, bool]:
    return {row["name"]: row["complete"] for row in json.loads(wyrm("list", "--json").text)}


def leftovers(wyrm) -> list[str]:
    return sorted(path.name for path in wyrm.home.glob("models/**/*"))


def start_pull(wyrm, url) -> subprocess.Popen:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([wyrm.path, "pull", url], env=wyrm.environment(), text=True, **pipes)


def interrupt_pull(wyrm, hub, *args):
    hub.cut_at = SIZE // 2
    assert "repeat the command to resume" in wyrm("pull", *args, code=1).stderr
    hub.cut_at, hub.bytes_sent = None, 0
    assert not list(wyrm.home.glob("models/*.gguf"))


def test_pull_list_use_and_remove(wyrm, hub, tiny_model):
    data = tiny_model.read_bytes()
    result = json.loads(wyrm("pull", hub.add("/files/tiny.gguf", data), "--json").text)
    path = wyrm.home / "models" / "tiny.gguf"
    assert result == {
        "name": "tiny",
        "path": str(path),
        "bytes": len(data),
        "sha256": sha256(data),
        "verified": False,
        "downloaded": True,
    }
    assert wyrm("list").text.startswith("tiny ")
    assert wyrm("tokenize", "tiny", "-p", "hi").text == wyrm("tokenize", tiny_model, "-p", "hi").text
    wyrm("rm", "tiny")
    assert leftovers(wyrm) == []
    assert "wyrm list" in wyrm.fails("rm", "tiny")


def test_short_names(wyrm, hub):
    name, repo = "qwen2.5-coder-1.5b", "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF"
    sources = {row["name"]: row["source"] for row in json.loads(wyrm("list", "--available", "--json").text)}
    assert sources[name] == f"{repo}:Q4_0" and len(set(sources.values())) == len(sources)
    assert f"wyrm pull {name}" in wyrm.fails("tokenize", name, "-p", "hi")
    hub.add_repo(repo, {"qwen2.5-coder-1.5b-instruct-q4_0.gguf": model()}, listing=None)
    assert pulled(wyrm, name) == model()
    assert listing(wyrm) == {name: True}
    wyrm("rm", repo.lower())
    assert listing(wyrm) == {}


QUANTS = ["m-Q4_0_4_4", "m-UD-Q4_K_M", "m-Q4_K_M", "m.q4_0", "m-BF16", "m-F16", "mmproj-F16", "Q6_K/m a"]


@pytest.mark.parametrize("route", ["tree", "info"])
def test_choice_of_quantisation(wyrm, hub, route):
    files = {f"{stem}.gguf": model(seed, 100) for seed, stem in enumerate(QUANTS)}
    hub.add_repo("a/b", files, route)
    for tag, stem in [
        ("", "m-Q4_K_M"),
        (":Q4_0", "m.q4_0"),
        (":f16", "m-F16"),
        (":UD-Q4_K_M", "m-UD-Q4_K_M"),
        (":Q6_K", "Q6_K/m a"),
        (":m-BF16.gguf", "m-BF16"),
    ]:
        assert pulled(wyrm, f"a/b{tag}") == files[f"{stem}.gguf"]
    assert "m-Q4_K_M, m.q4_0" in wyrm.fails("pull", "a/b:Q4_K")
    assert "give the whole name" in wyrm.fails("rm", "a/b", code=2)
    wyrm("rm", "a/b:q4_0", "b:F16")
    assert set(listing(wyrm)) == {"a/b:Q4_K_M", "a/b:UD-Q4_K_M", "a/b:Q6_K", "a/b:m-BF16"}


@pytest.mark.parametrize(
    ("model_file", "others"),
    [
        ("m-UD-Q4_K_XL", ["MTP/mtp-m-Q8_0", "MTP/m-MTP-Q4_0", "m-BF16"]),
        ("m-Q4_0", ["mtp-m-Q4_0", "eagle3-m-Q4_0", "dflash-m-Q4_K_M", "m-dspark-Q4_0", "m-imatrix-Q4_0"]),
        ("m-IQ4_XS", ["m-F16", "imatrix-m-Q8_0"]),
        ("mtp-tuned/smtp-Q5_0", ["m.imatrix", "imatrix_unsloth", "mmproj/F16"]),
        ("m-MTP-imatrix-Q4_0", ["mtp-m-Q4_0"]),  # a whole model with its heads inside
    ],
)
def test_draft_heads_and_calibration_data_are_taken_only_by_name(wyrm, hub, model_file, others):
    files = {f"{stem}.gguf": model(seed, 100) for seed, stem in enumerate([*others, model_file])}
    hub.add_repo("a/b", files)
    assert pulled(wyrm, "a/b") == files[f"{model_file}.gguf"]
    assert pulled(wyrm, f"a/b:{Path(others[0]).name}.gguf") == files[f"{others[0]}.gguf"]


def test_a_draft_head_never_stands_in_for_a_missing_quantisation(wyrm, hub):
    hub.add_repo("a/b", {"m-Q4_0.gguf": model(), "mtp-m-Q8_0.gguf": model(1)})
    assert wyrm.fails("pull", "a/b:Q8_0").endswith("one of these: m-Q4_0\n")


def test_two_models_in_one_repository_are_not_guessed_between(wyrm, hub):
    hub.add_repo("a/b", {"big-Q4_0.gguf": model(1), "small-Q4_0.gguf": model(2)})
    assert "both big-Q4_0.gguf and small-Q4_0.gguf" in wyrm.fails("pull", "a/b")
    assert pulled(wyrm, "a/b:small-Q4_0") == model(2)


def test_listing_in_pages(wyrm, hub):
    hub.reply_json("/page2", hub.add_repo("a/b", {"m-Q8_0.gguf": model()}))
    hub.reply_json("/api/models/a/b/tree/main", [], {"Link": f'<{hub.url}/page2?cursor=1>; rel="next"'})
    assert pulled(wyrm, "a/b") == model()


@pytest.mark.parametrize("page", ["/a/b", "/a/b/tree/main", "/a/b/blob/main/m-Q8_0.gguf?download=true"])
def test_addresses_of_pages(wyrm, hub, page):
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    assert pulled(wyrm, hub.url + page) == model()


def test_split_models(wyrm, hub, tmp_path):
    parts = split_model(tmp_path, "m-Q4_0", 3)
    hub.add_repo("a/b", parts)
    first = Path(wyrm("pull", "a/b").text.strip())
    assert [path.read_bytes() for path in sorted(first.parent.glob("*.gguf"))] == list(parts.values())
    assert first.name.endswith("-00001-of-00003.gguf") and listing(wyrm) == {"a/b:Q4_0": True}

    wyrm("pull", f"{hub.url}/a/b/resolve/main/m-Q4_0-00002-of-00003.gguf", "-o", tmp_path / "out" / "x.gguf")
    assert sorted(os.listdir(tmp_path / "out")) == [f"x-0000{n}-of-00003.gguf" for n in (1, 2, 3)]

    hub.add_repo("a/b", split_model(tmp_path, "m-Q4_0", 2))
    wyrm("pull", "a/b")
    assert [path.name[-20:] for path in sorted(first.parent.glob("*.gguf"))] == [
        f"-0000{n}-of-00002.gguf" for n in (1, 2)
    ]
    wyrm("rm", "a/b")
    assert leftovers(wyrm) == []


def test_split_model_appears_only_when_whole(wyrm, hub, tmp_path):
    hub.add_repo("a/b", split_model(tmp_path, "m-Q4_0", 2))
    last = "/a/b/resolve/main/m-Q4_0-00002-of-00002.gguf"
    hub.replies[last] = (404, {}, b"")
    wyrm("pull", "a/b", code=1)
    assert listing(wyrm) == {"a/b:Q4_0": False}
    assert "unfinished" in wyrm.fails("tokenize", "a/b", "-p", "hi")
    del hub.replies[last]
    wyrm("pull", "a/b")
    assert len(hub.gets("00001-of-00002.gguf")) == 1


def test_resume_fetches_only_the_rest(wyrm, hub):
    url = hub.add("/m.gguf", model())
    interrupt_pull(wyrm, hub, url)
    assert "unfinished" in wyrm("list").text
    assert pulled(wyrm, url) == model()
    assert hub.bytes_sent == SIZE // 2
    assert leftovers(wyrm) == ["m.gguf", "m.json"]


def test_dropped_connections_are_retried(wyrm, hub):
    hub.most_per_reply = SIZE // 7
    assert pulled(wyrm, hub.add("/m.gguf", model())) == model()
    assert hub.bytes_sent == SIZE


def waits(result) -> list[int]:
    return [int(seconds) for seconds in re.findall(r"trying again in (\d+) s", result.stderr)]


def test_outages_are_waited_out_for_a_minute_each(wyrm, hub):
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    hub.most_per_reply = SIZE // 2
    outage = [(0, {}), (503, {})] * 3 + [(0, {})]
    hub.troubles["/a/b/resolve/main/m-Q8_0.gguf"] = [*outage, (None, {}), *outage]
    result = wyrm("pull", "a/b")
    assert waits(result) == [1, 2, 4, 8, 16, 16, 16] * 2 and hub.bytes_sent == SIZE
    assert Path(result.text.strip()).read_bytes() == model()


@pytest.mark.parametrize("path", ["/api/models/a/b/tree/main", "/a/b/resolve/main/m-Q8_0.gguf"])
def test_rate_limits_are_obeyed(wyrm, hub, path):
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    hub.troubles[path] = [
        (429, {"RateLimit": '"api";r=0;t=255'}),
        (429, {"RateLimit": '"api"; r=7; t=255', "Retry-After": "30"}),  # another limit than the stated one
        (429, {}),
    ]
    assert waits(wyrm("pull", "a/b")) == [256, 31, 4]


def test_a_wait_of_hours_is_left_to_the_user(wyrm, hub):
    hub.troubles["/m.gguf"] = [(429, {"Retry-After": "7200"})]
    assert "try again in 120 minutes" in wyrm.fails("pull", hub.add("/m.gguf", model()))


def test_a_wait_can_be_interrupted(wyrm, hub):
    hub.troubles["/m.gguf"] = [(429, {"Retry-After": "300"})]
    pull = start_pull(Wyrm(wyrm.path, wyrm.home), hub.add("/m.gguf", model()))  # on the real clock
    assert "trying again" in pull.stderr.readline()
    pull.send_signal(signal.SIGINT)
    assert "interrupted" in pull.communicate()[1] and len(hub.requests) == 1


def test_a_list_of_files_that_breaks_off_is_read_again(wyrm, hub):
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    hub.troubles["/api/models/a/b/tree/main"] = [(200, {"Content-Length": "99"})]
    assert pulled(wyrm, "a/b") == model()


def test_server_that_ignores_range(wyrm, hub):
    url = hub.add("/m.gguf", model())
    hub.honours_range = False
    interrupt_pull(wyrm, hub, url)
    assert pulled(wyrm, url) == model()


@pytest.mark.parametrize(
    ("switch", "size"),
    [(None, SIZE), ("honours_if_range", SIZE), ("honours_if_range", 99), ("sends_etag", SIZE)],
)
def test_file_changed_during_the_pause(wyrm, hub, switch, size):
    if switch:
        setattr(hub, switch, False)
    interrupt_pull(wyrm, hub, hub.add("/m.gguf", model(1)))
    assert pulled(wyrm, hub.add("/m.gguf", model(2, size))) == model(2, size)


@pytest.mark.parametrize(("damage", "bytes_sent"), [(False, SIZE // 2), (True, SIZE * 3 // 2)])
def test_checksum_guards_a_resume_without_validators(wyrm, hub, damage, bytes_sent):
    hub.sends_etag = False
    args = hub.add("/m.gguf", model()), "--sha256", sha256(model()).upper()
    interrupt_pull(wyrm, hub, *args)
    if damage:
        next(wyrm.home.glob("models/m.part/*.gguf")).write_bytes(bytes(SIZE // 2))
    assert pulled(wyrm, *args) == model()
    assert hub.bytes_sent == bytes_sent


def test_wrong_checksums_leave_nothing(wyrm, hub, storage):
    wrong = sha256(model(1))
    message = wyrm.fails("pull", hub.add("/m.gguf", model()), "--sha256", wrong)
    assert wrong in message and sha256(model()) in message
    linked = hub.redirect("/linked.gguf", storage.add("/blob", model()), {"X-Linked-ETag": f'"{wrong}"'})
    assert "SHA-256" in wyrm.fails("pull", linked)
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    assert "the hub has" in wyrm.fails("pull", "a/b", "--sha256", wrong)
    for tampered in model(1), model(1, SIZE + 1):
        hub.add("/a/b/resolve/main/m-Q8_0.gguf", tampered)
        assert "checksum" in wyrm.fails("pull", "a/b")
    assert leftovers(wyrm) == []


@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"", model()[:1000]], ids=["page", "empty", "cut"])
def test_what_is_not_a_model_is_refused(wyrm, hub, body):
    hub.sends_length = False
    assert "not a complete GGUF" in wyrm.fails("pull", hub.add("/m.gguf", body))
    assert leftovers(wyrm) == []


@pytest.mark.parametrize("is_repo", [True, False])
def test_second_pull_downloads_only_a_change_or_a_repair(wyrm, hub, is_repo):
    source = "a/b" if is_repo else f"{hub.url}/a/b/resolve/main/m-Q8_0.gguf"
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    path = Path(wyrm("pull", source).text.strip())
    assert "up to date" in wyrm("pull", source).stderr and hub.bytes_sent == SIZE
    path.write_bytes(model(5))
    assert pulled(wyrm, source) == model()
    hub.add_repo("a/b", {"m-Q8_0.gguf": model(1)})
    assert pulled(wyrm, source) == model(1) == path.read_bytes()


def test_urls_with_one_file_name_do_not_collide(wyrm, hub):
    urls = [hub.add(f"/{n}/model.gguf", model(n)) for n in range(2)]
    for _ in range(2):
        assert [pulled(wyrm, url) for url in urls] == [model(0), model(1)]
    assert len(listing(wyrm)) == 2 and hub.bytes_sent == 2 * SIZE


def test_output_file_is_replaced_only_by_a_good_download(wyrm, hub, tmp_path):
    url, out = hub.add("/m.gguf", model()), tmp_path / "out" / "my model.bin"
    out.parent.mkdir()
    out.write_bytes(model(1))
    wyrm.fails("pull", url, "-o", out, "--sha256", "0" * 64)
    assert out.read_bytes() == model(1)
    wyrm("pull", url, "-o", out)
    wyrm("pull", url, "-o", out.parent)
    assert {path.name: path.read_bytes() for path in out.parent.iterdir()} == {
        out.name: model(),
        "m.gguf": model(),
    }
    os.mkfifo(tmp_path / "pipe")
    assert "pipe or a device" in wyrm.fails("pull", url, "-o", tmp_path / "pipe")
    assert listing(wyrm) == {}


def test_no_output_replaces_a_file_of_another_kind(wyrm, hub, tmp_path):
    url = hub.add("/m.gguf", model())
    hub.add_repo("a/b", split_model(tmp_path, "m-Q4_0", 2))
    out = tmp_path / "out"
    out.mkdir()
    mine = {out / name: b"notes" for name in ("notes.txt", "m.gguf", "x-00002-of-00002.gguf")}
    for path, data in mine.items():
        path.write_bytes(data)
    for source, output in (url, out / "notes.txt"), (url, out), ("a/b", out / "x.gguf"):
        assert "is not a GGUF file" in wyrm.fails("pull", source, "-o", output)
    assert hub.bytes_sent == 0

    mine[out / "old.gguf"] = model()
    (out / "old.gguf").write_bytes(model())
    page = hub.add("/page", b"<html>"), "--sha256", sha256(b"<html>")
    assert "was kept" in wyrm.fails("pull", *page, "-o", out / "old.gguf")
    assert {path: path.read_bytes() for path in out.iterdir()} == mine

    hub.midway = lambda: (out / "late").write_bytes(b"notes")
    assert "is not a GGUF file" in wyrm.fails("pull", url, "-o", out / "late")
    assert (out / "late").read_bytes() == b"notes"


def test_free_space_is_checked_first(wyrm, hub):
    entries = hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    hub.reply_json("/api/models/a/b/tree/main", [{**entries[0], "size": 1 << 50}])
    assert "free space" in wyrm.fails("pull", "a/b")
    assert hub.bytes_sent == 0
    hub.replies["/huge.gguf"] = (200, {"Content-Length": str(1 << 50)}, b"GGUF")
    assert "free space" in wyrm.fails("pull", f"{hub.url}/huge.gguf")
    assert leftovers(wyrm) == []


def test_token_goes_to_the_hub_alone(wyrm, hub, storage):
    token = {"HF_TOKEN": "hf_secret\n"}
    hub.add_repo("a/b", {"m-Q8_0.gguf": model()})
    hub.redirect("/a/b/resolve/main/m-Q8_0.gguf", "../../../../relative")
    hub.redirect("/relative", storage.add("/blob", model()))
    assert pulled(wyrm, "a/b", env=token) == model()
    assert pulled(wyrm, f"{storage.url}/blob", env=token) == model()
    assert {r.headers.get("Authorization") for r in hub.requests} == {"Bearer hf_secret"}
    assert len(storage.requests) == 2 and "hf_secret" not in str(storage.requests)
    assert "HF_TOKEN" in wyrm.fails("pull", "a/b", env={"HF_TOKEN": "a\r\nHost: b"})


def test_secrets_in_a_url_are_neither_shown_nor_stored(wyrm, hub):
    url = hub.url.replace("//", "//user:secret@") + "/m.gguf?signature=secret"
    assert "secret" not in wyrm.fails("pull", url)
    hub.add("/m.gguf", model())
    assert "secret" not in wyrm("pull", url).stderr
    assert b"secret" not in (wyrm.home / "models" / "m.json").read_bytes()


def test_bad_redirects(wyrm, hub, tmp_path):
    (tmp_path / "local.gguf").write_bytes(model())
    assert "unsafe" in wyrm.fails("pull", hub.redirect("/m.gguf", (tmp_path / "local.gguf").as_uri()))
    assert "without end" in wyrm.fails("pull", hub.redirect("/loop.gguf", "/loop.gguf"))


def test_https_is_checked_and_never_left(wyrm, hub, tmp_path):
    pem = tmp_path / "self-signed.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with closing(Hub(certificate=pem)) as secure:
        url, trust = secure.add("/m.gguf", model()), {"CURL_CA_BUNDLE": str(pem)}
        assert "certificate" in wyrm.fails("pull", url)
        assert pulled(wyrm, url, env=trust) == model()
        assert "unsafe" in wyrm.fails("pull", secure.redirect("/n.gguf", hub.add("/n", model())), env=trust)
    assert hub.requests == []


def test_names_from_a_server_stay_in_the_store(wyrm, hub, tmp_path):
    hostile = ["../../x-Q4_0.gguf", f"{tmp_path}/x-Q4_0.gguf", "\x1b[2Jx-Q4_0.gguf"]
    hub.add_repo("a/b", dict.fromkeys(hostile, model()))
    assert "has no GGUF files" in wyrm.fails("pull", "a/b:Q4_0")
    hub.add("/../../\x1b x.gguf", model())
    wyrm("pull", f"{hub.url}/..%2F..%2F%1B%20x.gguf")
    assert list(tmp_path.rglob("*.gguf")) == [wyrm.home / "models" / "_._..___x.gguf"]


def test_rm_takes_no_paths_and_is_all_or_nothing(wyrm, hub):
    wyrm("pull", hub.add("/m.gguf", model()))
    outside = wyrm.home / "mine.gguf"
    outside.write_bytes(model())
    for name in outside, "../mine", "../mine.gguf", "", "*":
        wyrm.fails("rm", "m", name)
    assert outside.exists() and listing(wyrm) == {"m": True}


def test_rm_works_on_a_full_disk(wyrm, hub):
    wyrm("pull", hub.add("/m.gguf", model()))
    wyrm("rm", "m", env=plan_for(wyrm, "full 1+"))
    assert fired(wyrm) and leftovers(wyrm) == []


@pytest.mark.parametrize(
    ("code", "reason", "advice"),
    [
        (401, "Invalid credentials in Authorization header", "HF_TOKEN is wrong or has expired"),
        (403, "", "has been granted"),
        (404, "", "name"),
        (503, "", "later"),
    ],
)
def test_refusals_say_what_to_do(wyrm, hub, code, reason, advice):
    for path in "/api/models/a/b/tree/main", "/api/models/a/b", "/a/b/resolve/main/config.json":
        hub.replies[path] = (code, {"X-Error-Message": reason}, b"no")
    result = wyrm("pull", "a/b", code=1, env={"HF_TOKEN": "hf_old"})
    message = result.stderr.splitlines()[-1]
    assert f"HTTP {code}" in message and advice in message and "-m FILE" in message
    assert sum(waits(result)) == (63 if code == 503 else 0)
    assert "set HF_TOKEN" in wyrm("pull", "a/b", code=1).stderr or code > 403


def test_unreachable_hub_and_nonsense_from_it(wyrm, hub):
    for route in "/tree/main", "":
        hub.replies[f"/api/models/a/b{route}"] = (200, {}, b"<html>")
    assert "not valid JSON" in wyrm.fails("pull", "a/b")
    with socket.socket() as deaf:  # holds its port, lest another test's server take it
        deaf.bind(("127.0.0.1", 0))
        message = wyrm.fails(
            "pull", "smollm2-135m", env={"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        )
    assert "cannot reach" in message and "-m FILE" in message


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["nonsense"],
        ["a/b/c"],
        ["../b"],
        ["a/.."],
        ["a/b:"],
        ["a/b:x/y"],
        ["a/b", "--sha256", "abc"],
        ["gopher://"],
    ],
)
def test_wrong_usage(wyrm, hub, args):
    wyrm.fails("pull", *args, code=2)
    assert hub.requests == []


def test_two_pulls_at_once_download_once(wyrm, hub):
    url, halfway, go_on = hub.add("/m.gguf", model()), threading.Event(), threading.Event()
    hub.midway = lambda: (halfway.set(), go_on.wait(PATIENCE))
    first = start_pull(wyrm, url)
    assert halfway.wait(PATIENCE)
    second = start_pull(wyrm, url)
    assert "waiting for another pull" in second.stderr.readline()
    assert "being pulled" in wyrm.fails("rm", "m")
    go_on.set()
    assert first.communicate()[0] == second.communicate()[0] == f"{wyrm.home}/models/m.gguf\n"
    assert (first.returncode, second.returncode, hub.bytes_sent) == (0, 0, SIZE)
    assert leftovers(wyrm) == ["m.gguf", "m.json"]


def test_progress_bar_and_interrupt(wyrm, hub, clock):
    url, go_on = hub.add("/m.gguf", model()), threading.Event()
    hub.most_per_reply = SIZE // 4
    # A second request shows that the first reply was taken, and so that the bar's time has begun.
    hub.midway = lambda: clock.advance(1) if len(hub.requests) < 3 else go_on.wait(PATIENCE)
    env = wyrm.environment({"TERM": "xterm"})
    child = pexpect.spawn(str(wyrm.path), ["pull", url], env=env, timeout=PATIENCE)
    child.expect(r"downloading \[=+ +\] +\d+% [\d.]+ KiB, [\d.]+ \w+/s")
    child.kill(signal.SIGINT)
    child.expect("interrupted; repeat the command to resume")
    assert child.wait() == 1
    go_on.set()
    assert pulled(wyrm, url) == model()
    # Counting bytes would race with the interrupted program's last request.
    assert sum(r.method == "GET" and "Range" not in r.headers for r in hub.requests) == 1
