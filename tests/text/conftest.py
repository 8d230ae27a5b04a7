import pytest

from text import vocabs


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """The driver, on a byte-level vocabulary whose tokens run across every boundary of JSON."""
    with vocabs.driver(vocabs.write(tmp_path_factory.mktemp("vocab") / "vocab.gguf", "qwen2")) as ask:
        yield ask
