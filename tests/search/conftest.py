import json

import pytest
from embed import tiny_encoders
from hub.conftest import hub  # noqa: F401
from search.files import NOTES, write_files
from server.conftest import serve, tool_model  # noqa: F401


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """Its weights are random, so what is asked for is found by keyword, or by being the same text."""
    return tiny_encoders.nomic_bert().write(tmp_path_factory.mktemp("search") / "embedder.gguf")


@pytest.fixture
def notes(tmp_path):
    return write_files(tmp_path / "notes", NOTES)


@pytest.fixture
def flags(tool_model, embedder):  # noqa: F811
    return [tool_model, "-dev", "cpu", "-t", 1, "-c", 4096, "--temp", 0, "-n", 2, "--embedder", embedder]


@pytest.fixture
def ask(wyrm, flags, notes):
    """The result of one question, with the names of its sources in `names`."""

    def run(question, *more, **options):
        done = wyrm("run", *flags, "--no-cache", "--docs", notes, "--json", *more, "-p", question, **options)
        done.sources = json.loads(done.text)["sources"] if done.code == 0 else []
        done.names = [source["name"] for source in done.sources]
        return done

    return run


@pytest.fixture
def chat(wyrm, flags, tmp_path):
    """The result of a chat, with the user's messages as the model got them in `asked`."""

    def run(lines, *more):
        saved = tmp_path / "chat.json"
        saved.unlink(missing_ok=True)
        done = wyrm(
            "chat", *flags, *more, stdin="".join(f"{x}\n" for x in [*lines, f"/save {saved}"]).encode()
        )
        done.asked = [m["content"] for m in json.loads(saved.read_text())["messages"] if m["role"] == "user"]
        return done

    return run
