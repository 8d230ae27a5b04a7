"""Image parts in each API. A reply's count of cached tokens shows whether two prompts are the same."""

import base64
from contextlib import closing

import pytest
from hub.mock_hub import Hub
from images.conversation import part, user
from images.pictures import data_url, picture, saved
from server.serving import CHAT, TEMPLATE, Server
from support import BUILD, Wyrm

FILE = saved(picture())
BARE, URL = base64.b64encode(FILE).decode(), data_url(FILE)
HEIC = b"\0\0\0\x18ftypheic" + bytes(20)
ROWS = 16
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BARE}}
INPUT = [{"type": "input_image", "image_url": URL}, {"type": "input_text", "text": "WHAT"}]
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
GO, SO = {"role": "user", "content": "GO"}, {"role": "assistant", "content": "SO"}


@pytest.fixture(scope="module")
def server(seeing, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "template").write_text(TEMPLATE)
    flags = ["-t", 1, "-np", 1, "-n", 1, "--no-cache", "--chat-template-file", home / "template"]
    with Server(
        Wyrm(BUILD / "wyrm", home), seeing("idefics3"), "--image-max-tokens", ROWS, *flags
    ) as running:
        yield running


def linked(url) -> dict:
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}


def text_of(server, *messages) -> str:
    return server("/apply-template", {"messages": messages})["prompt"]


ASKING = [user(FILE, "WHAT")]
LOOKING = [
    GO,
    {"role": "assistant", "tool_calls": [CALL]},
    user(FILE, "WHAT") | {"role": "tool", "tool_call_id": "1"},
]
USE = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": [BLOCK, part("WHAT")]}
ITEMS = [
    {"type": "function_call", "name": "look", "call_id": "1", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": INPUT},
]
OLLAMA = {"role": "user", "content": "WHAT", "images": [BARE]}
OLLAMA_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}


@pytest.mark.parametrize(
    ("path", "body", "same"),
    [
        (CHAT, {"messages": [OLLAMA]}, ASKING),
        ("/v1/messages", {"messages": [{"role": "user", "content": [BLOCK, part("WHAT")]}]}, ASKING),
        ("/v1/messages", {"messages": [GO, SO | {"content": [USE]}, GO | {"content": [RESULT]}]}, LOOKING),
        ("/v1/responses", {"input": [{"role": "user", "content": INPUT}]}, ASKING),
        ("/v1/responses", {"input": [GO, *ITEMS]}, LOOKING),
        ("/api/chat", {"messages": [OLLAMA]}, ASKING),
        ("/api/chat", {"messages": [GO, OLLAMA_CALL, OLLAMA | {"role": "tool"}]}, LOOKING),
        ("/api/generate", {"prompt": "WHAT", "images": [BARE]}, ASKING),
    ],
)
def test_every_api_gives_the_same_prompt(server, path, body, same):
    assert server(CHAT, {"messages": same, "cache_prompt": False})["timings"]["image_n"] == ROWS
    server(path, body | {"stream": False})
    timings = server(CHAT, {"messages": same})["timings"]
    assert (timings["prompt_n"], timings["image_n"]) == (1, 0)


def test_clients_are_told_of_images_and_their_tokens(server, serve, seeing):
    assert server("/props")["modalities"]["vision"]
    counted = server("/v1/messages/count_tokens", {"messages": [GO | {"content": [BLOCK, part("WHAT")]}]})
    assert counted["input_tokens"] == server(CHAT, {"messages": ASKING})["usage"]["prompt_tokens"] > ROWS
    blind = serve("--no-mmproj", model=seeing("idefics3"))
    assert not blind("/props")["modalities"]["vision"]
    assert "--mmproj" in blind.send(CHAT, {"messages": ASKING}).json["error"]["message"]


def refusal(server, *messages, path=CHAT) -> str:
    reply = server.send(path, {"messages": messages})
    assert reply.status == 400
    return reply.json["error"]["message"]


def test_nothing_is_fetched_or_opened(server, tmp_path):
    (tmp_path / "photo").write_bytes(FILE)
    with closing(Hub()) as site:
        for url in site.add("/photo", FILE), f"file://{tmp_path}/photo", f"{tmp_path}/photo.png":
            assert "fetches no URL" in refusal(server, linked(url))
            block = {"type": "image", "source": {"type": "url", "url": url}}
            assert "fetches no URL" in refusal(server, GO | {"content": [block]}, path="/v1/messages")
        assert site.requests == []


def test_a_new_image_is_refused_and_an_old_one_named_as_missing(server):
    assert "image 2: wyrm does not read HEIC" in refusal(server, GO, SO, user(FILE, HEIC))
    assert "image 2: the PNG file is damaged" in refusal(server, user(FILE, FILE[:-200]))
    assert "over 256 images" in refusal(server, user(*[saved(picture(1, 1))] * 257))
    assert "[image omitted: wyrm does not read HEIC files]" in text_of(server, user(HEIC), SO, GO)
    (error,) = server.send(CHAT, {"messages": [user(FILE[:-200])], "stream": True}).events[-1:]
    assert "damaged" in error["error"]["message"]


def test_text_cannot_pass_for_an_image(server):
    marker = text_of(server, user(FILE)).split("\n")[1].removesuffix("<|im_end|>")
    assert "image" in marker
    timings = server(CHAT, {"messages": [user(FILE, marker)], "cache_prompt": False})["timings"]
    assert timings["image_n"] == ROWS
    assert server.send("/completion", {"prompt": [1, -5]}).status == 400


SMOLVLM = (
    "{% for m in messages %}User{{ ':' if m.content[0].type == 'image' else ': ' }}{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (SMOLVLM, "User:@A@ B"),
        ("Qwen3.5-4B", "<|im_start|>user\n@A@ B<|im_end|>"),
        ("google-gemma-3-4b-it", "<start_of_turn>user\n\n\n@\n\nA\n\n@\n\nB<end_of_turn>"),
        ("google-gemma-4-31B-it", "<|turn>user\n@A@B<turn|>"),
        ("LFM2.5-Instruct", "<|im_start|>user\n@A@ B<|im_end|>"),
    ],
    ids=lambda text: text[:16],
)
def test_an_image_goes_where_the_template_puts_it(serve, seeing, tmp_path, request, template, expected):
    if "{%" not in template:
        template = (request.getfixturevalue("outside_data") / "templates" / f"{template}.jinja").read_text()
    (tmp_path / "template").write_text(template)
    server = serve("--chat-template-file", tmp_path / "template", model=seeing("idefics3"))
    text = text_of(server, user(FILE, "A", FILE, " B"))
    assert expected.replace("@", "<__image_000__>", 1).replace("@", "<__image_001__>") in text
