"""--image, /image, saved chats and the library's example."""

import json
import shutil

import pytest
from images.conversation import PICTURES
from images.pictures import saved
from support import BUILD, Wyrm

GREEDY = ["-dev", "cpu", "-t", 1, "--temp", 0]


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / "a photo.jpg", tmp_path / "b.png"]
    for path, picture in zip(paths, PICTURES, strict=True):
        picture.save(path)
    return paths


def run(wyrm, model, *flags) -> dict:
    return json.loads(wyrm("run", model, *GREEDY, "-n", 8, "--json", *flags).text)


def test_run_finds_the_projector_and_encodes_a_photo_once(wyrm, seeing, photos):
    model = seeing("lfm2")
    first = run(wyrm, model, "--image", photos[0], "WHAT")
    again = run(wyrm, model, "--image", shutil.copy(photos[0], photos[0].with_name("copy")), "WHY")
    assert first["timings"]["image_n"] > 0 == again["timings"]["image_n"]
    assert again["tokens"] == run(wyrm, model, "--image", photos[0], "WHY", "--no-cache")["tokens"]
    assert first["tokens"] != run(wyrm, model, "--image", photos[1], "WHAT")["tokens"]
    assert "images" in json.loads(wyrm("show", model, "--json").text)["abilities"]


def test_run_goes_through_a_server(wyrm, serve, seeing, photos):
    model = seeing("lfm2")
    serve(model=model)
    done = wyrm("run", model, "--temp", 0, "-n", 8, "--json", "--image", photos[0], "WHAT")
    assert "through the server" in done.stderr and "loading the model here" not in done.stderr
    remote, local = json.loads(done.text), run(wyrm, model, "--image", photos[0], "WHAT", "--no-cache")
    assert (remote["tokens"], remote["timings"]["image_n"]) == (local["tokens"], local["timings"]["image_n"])


def test_a_saved_chat_keeps_its_images(wyrm, seeing, photos, tmp_path):
    def chat(*lines, flags=()):
        stdin = "".join(f"{line}\n" for line in lines).encode()
        return wyrm("chat", seeing("lfm2"), *GREEDY, "-n", 8, "--no-cache", *flags, stdin=stdin)

    def last_reply(name):
        return json.loads((tmp_path / name).read_text())["messages"][-1]

    chat(f"/image '{photos[0]}'", "WHAT", f"/save {tmp_path}/a", "WHY", f"/save {tmp_path}/b")
    photos[0].unlink()
    chat(f"/load {tmp_path}/a", "WHY", f"/save {tmp_path}/c")
    blind = chat(f"/load {tmp_path}/a", "WHY", f"/save {tmp_path}/d", flags=["--no-mmproj"])
    assert last_reply("b") == last_reply("c") != last_reply("d") and "image omitted" in blind.stderr
    stored = json.loads((tmp_path / "d").read_text())
    assert stored["version"] == 2
    assert stored["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")


def test_mistakes(wyrm, seeing, photos, tmp_path):
    model = seeing("lfm2")
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    (tmp_path / "cut.png").write_bytes(saved(PICTURES[0])[:-200])
    for flags, code, cause in [
        (["--image", tmp_path / "a.heic"], 1, "a.heic': wyrm does not read HEIC"),
        (["--image", tmp_path / "cut.png"], 1, "the PNG file is damaged"),
        (["--image", tmp_path / "absent"], 1, "No such file"),
        (["--image", photos[0], "--no-mmproj"], 1, "no projector"),
        (["--image", photos[0], "-no-cnv"], 2, "a raw prompt has no --image"),
        (["--image", photos[0], "-c", 32], 1, "the context holds 32"),
        (["--mmproj", seeing("gemma3").with_suffix(".mmproj")], 2, "gemma3.mmproj"),
    ]:
        assert cause in wyrm.fails("run", model, *GREEDY, "WHAT", *flags, code=code)


def test_a_projector_that_cannot_be_used_leaves_text_working(wyrm, seeing, tmp_path):
    model = shutil.copy(seeing("lfm2"), tmp_path)
    (tmp_path / "lfm2.mmproj").write_bytes(b"GGUF")
    assert "takes no images" in wyrm("run", model, *GREEDY, "-n", 1, "WHAT").stderr


def test_the_example(wyrm, seeing, photos):
    model = seeing("lfm2")
    said = Wyrm(BUILD / "example_describe", wyrm.home)(model, stdin=photos[0].read_bytes()).stdout
    flags = ["--image", photos[0], "-n", 100, "Describe this picture.", "--no-cache"]
    assert said.strip() and said.strip() == wyrm("run", model, *GREEDY, *flags).stdout.strip()


def test_a_continued_chat_keeps_its_images_and_its_projector(wyrm, seeing, photos, tmp_path):
    def chat(*flags, lines):
        return wyrm("chat", *GREEDY, "-n", 8, *flags, stdin=lines.encode()).text

    model = shutil.copy(seeing("lfm2"), tmp_path / "alone.gguf")
    start = [model, "--mmproj", json.loads(wyrm("show", seeing("lfm2"), "--json").text)["projector"]]
    whole = chat(*start, "--image", photos[0], lines="WHAT\nWHY")
    assert chat(*start, "--image", photos[0], lines="WHAT") + chat("--continue", lines="WHY") == whole
