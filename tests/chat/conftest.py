from collections.abc import Iterator
from pathlib import Path

import pytest
from chat.harness import Driver, write_vocabulary
from server.conftest import serve, tool_model  # noqa: F401
from support import BUILD, SANITIZED


@pytest.fixture(scope="session")
def vocabulary(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("chat") / "vocabulary.gguf"
    write_vocabulary(path)
    return path


@pytest.fixture
def sanitized() -> None:
    pass


@pytest.fixture
def chat(vocabulary: Path, request: pytest.FixtureRequest) -> Iterator[Driver]:
    """Tests that are cheap enough ask for `sanitized` too, and then run under ASan and UBSan."""
    driver = Driver(SANITIZED if "sanitized" in request.fixturenames else BUILD, vocabulary)
    yield driver
    driver.close()


@pytest.fixture(scope="session")
def published(outside_data: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted((outside_data / "templates").glob("*.jinja"))}
