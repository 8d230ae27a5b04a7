"""Every file that people write is read as their editors save it, wherever they keep it."""

import json
import shutil

import pytest
from cli.steering import saying
from server.serving import Server
from support import Wyrm

# The bytes of Ċ (U+010A) hold a newline's in UTF-16.
TEXT = "é😀Ċ"
FOLDER = "Мои файлы 文件"
FORMS = {
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "classic-mac": lambda text: text.replace("\n", "\r").encode(),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


@pytest.fixture
def wyrm(wyrm, tmp_path):
    return Wyrm(wyrm.path, tmp_path / FOLDER / "home")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FOLDER).mkdir()
    return tmp_path / FOLDER


@pytest.fixture
def model(folder, tiny):
    return shutil.copy(tiny("qwen2"), folder / "my 模型.gguf")


@pytest.fixture(params=FORMS)
def save(request, folder):
    def write(name, text):
        (folder / name).write_bytes(FORMS[request.param](text))
        return folder / name

    return write


def test_a_template_and_its_context(wyrm, save):
    template = save("t 1.jinja", "{% if x %}\n{{ x }}\n{% endif %}\n" + TEXT)
    context = save("c 1.json", f'{{\n"x": "{TEXT}"\n}}\n')
    assert wyrm("template", "--chat-template-file", template, "--context", context).text == f"{TEXT}\n{TEXT}"


def test_a_grammar(wyrm, model, save):
    grammar = save("g.gbnf", f'# a comment\nroot ::= a\na ::= "{TEXT}"\n')
    flags = ["-no-cnv", "-p", "A", "--grammar-file", grammar]
    assert wyrm("run", model, *flags).text == f"A{TEXT}\n"


def test_a_system_prompt_piped_messages_and_a_saved_chat(wyrm, model, folder, save):
    chat = folder / "chat 1.json"
    lines = save("lines", f'{TEXT}\\\ntwo\n/save "{chat}"\n').read_bytes()
    wyrm("chat", model, "-sysf", save("system", f"{TEXT}\n"), *saying("ok"), stdin=lines)
    written = json.loads(chat.read_text())
    assert [message["content"] for message in written["messages"]] == [TEXT, f"{TEXT}\ntwo", "ok"]

    save(chat.name, chat.read_text())
    wyrm("chat", model, stdin=f"/load {chat}\n/save {folder}/again".encode())
    assert json.loads((folder / "again").read_text()) == written


def test_a_request_to_warm(wyrm, model, save):
    request = json.dumps({"messages": [{"role": "user", "content": TEXT * 9}]}, indent=1, ensure_ascii=False)
    plain = json.loads(wyrm("cache", "warm", model, "-", "--json", stdin=request.encode()).text)
    again = json.loads(wyrm("cache", "warm", model, save("r.json", request), "--json").text)
    assert again["tokens"] == plain["tokens"] and again["cache_n"] >= plain["tokens"] - 1
    assert wyrm("cache", "list", model).text.endswith(" my 模型.gguf\n")


def test_keys_and_their_comments(wyrm, model, save):
    keys = save("keys", "# my keys\n####\none \ntwo # laptop\n#three\n")
    with Server(wyrm, model, "--api-key-file", keys) as server:
        words = ["one", "two", "#three", "#", "####", "my", "keys", "laptop"]
        admitted = [word for word in words if server.send("/props", None, {"X-Api-Key": word}).status == 200]
    assert admitted == words[:2]


def test_a_body_may_have_a_mark_but_is_utf_8(wyrm, model):
    with Server(wyrm, model) as server:
        body = f'{{\n"content": "{TEXT}"}}\n'
        assert server("/tokenize", FORMS["notepad"](body)) == server("/tokenize", body.encode())
        for encoding in "utf-16", "utf-16-le", "utf-16-be":
            refusal = server.send("/tokenize", body.encode(encoding))
            assert refusal.status == 400 and "UTF-16" in refusal.json["error"]["message"]


def test_tokenize_takes_every_byte(wyrm, model, save):
    path = save("text", "A\n")
    assert len(json.loads(wyrm("tokenize", model, "-f", path, "--ids").text)) == path.stat().st_size


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_other_encodings_are_refused_by_name(wyrm, model, folder, encoding):
    path = folder / "é.txt"
    path.write_bytes("\ncafé\n".encode(encoding))
    for command in (
        ["run", model, "-p", "A", "-sysf", path],
        ["run", model, "-p", "A", "--grammar-file", path],
        ["run", model, "-p", "A", "--chat-template-file", path],
        ["serve", model, "--port", 0, "--api-key-file", path],
        ["template", "--chat-template-file", path, "--context", path],
        ["cache", "warm", model, path],
    ):
        assert f"of '{path}' is not UTF-8" in wyrm.fails(*command)
    assert "of 'standard input' is not UTF-8" in wyrm.fails("chat", model, stdin=path.read_bytes())
