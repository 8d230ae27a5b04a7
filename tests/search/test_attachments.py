"""/read, and the server's routes for attached files."""

import pytest
from search.files import LONG, pdf, write_files


def test_a_file_that_fits_goes_in_whole_and_once(wyrm, chat, flags, tmp_path):
    write_files(tmp_path, {"a b.txt": "One\r\nTwo\r\n".encode("utf-16"), "c.pdf": pdf("Café", "Tea")})
    del flags[-2:]  # no embedder is needed
    done = chat([f"/read '{tmp_path}/a b.txt'", f"/read {tmp_path}/c.pdf", "What?", "Why?"])
    assert done.asked == ["[a b.txt]\nOne\nTwo\n\n[c.pdf]\nCafé\n\n\nTea\n\nWhat?", "Why?"]
    assert chat([f"/read {tmp_path}/c.pdf", "/clear", "What?"]).asked == ["What?"]


def test_a_longer_one_is_searched_for_each_question(wyrm, chat, tmp_path):
    write_files(tmp_path, {"diary.txt": LONG, "short.txt": "Short"})
    done = chat([f"/read {tmp_path}/diary.txt", f"/read {tmp_path}/short.txt", "flowerpot?", "77?"])
    assert done.asked[0].startswith("[short.txt]\nShort\n") and "under the flowerpot" in done.asked[0]
    assert "Entry 77 " in done.asked[1] and "Short" not in done.asked[1]
    assert done.stderr.count("diary.txt does not fit the context of 4096 tokens, so it was searched") == 2
    assert not (wyrm.home / "documents").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "cannot open"), ("", "a folder"), ("blank", "is empty"), ("zip", "neither")],
)
def test_read_names_what_is_wrong(wyrm, flags, tmp_path, name, cause):
    write_files(tmp_path, {"blank": " \n", "zip": "PK\3\4\0"})
    assert cause in wyrm.fails("chat", *flags, stdin=f"/read {tmp_path}/{name}\n".encode())


def test_the_server_reads_bytes_and_never_a_path(serve, embedder, tmp_path):
    server = serve("--embedder", embedder, "-c", 2048)
    secret = write_files(tmp_path, {"secret": "Secret"}) / "secret"
    text = server(f"/attachments?name={secret}", "\ufeffOne\r\n".encode())
    assert text == {"name": str(secret), "text": "One\n", "tokens": 3, "context": 2048}
    paged = server("/attachments?name=a.pdf", pdf("Rent", "Tea"))
    assert paged["text"].split() == ["Rent", "Tea"]
    whole = server("/attachments/prompt", {"question": "What?", "files": [text]})
    assert whole == {"content": f"[{secret}]\nOne\n\nWhat?", "searched": False, "note": "", "sources": []}

    request = {"question": "flowerpot?", "files": [{"name": "diary", "text": LONG}]}
    first = server("/attachments/prompt", request)
    assert (
        first["searched"] and "diary does not fit" in first["note"] and "the flowerpot." in first["content"]
    )
    assert LONG.count("\n") in [source["last_line"] for source in first["sources"]]
    again = server("/attachments/prompt", request | {"seen": first["content"]})
    assert again == first | {"content": "flowerpot?"}
    changed = {"question": "flowerpot?", "files": [{"name": "diary", "text": LONG.replace("key", "cat")}]}
    assert "spare cat" in server("/attachments/prompt", changed)["content"]

    for path, body, cause in [
        ("", b"", "is empty"),
        ("", pdf(""), "scan"),
        ("", b"\0\1", "neither text nor PDF"),
        ("", b"a" * (9 << 20), "over 8 MiB"),
        ("?name=a%0Ab", b"a", "'name' must be"),
        ("/prompt", {"question": "A", "files": [{"name": str(secret)}]}, "'files' must be"),
        ("/prompt", {"files": [text]}, "'question' must be"),
        ("/prompt", {"question": "A", "files": [text] * 2}, "two attached files"),
        ("/prompt", {"question": "A", "files": [text] * 17}, "at most 16"),
    ]:
        reply = server.send(f"/attachments{path}", body)
        assert reply.status == 400 and cause in reply.json["error"]["message"]
    assert not [line for line in server.log if "diary" in line or "secret" in line]


def test_only_the_owner_has_the_embedder_fetched(serve, hub):
    server = serve("--api-key", "own,other", "-c", 2048)
    request = {"question": "A", "files": [{"name": "diary", "text": LONG}]}

    def refusal(key):
        reply = server.send("/attachments/prompt", request, {"Authorization": f"Bearer {key}"})
        return reply.json["error"]["message"]

    assert "key" in refusal("none") and "ask the server's owner" in refusal("other")
    assert "cannot fetch the embedder" in refusal("own")
