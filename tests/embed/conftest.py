import functools

import pytest
from embed.tiny_encoders import BERTS, BUILDERS
from hub.conftest import hub  # noqa: F401
from hub.mock_hub import Hub
from support import BUILD, Wyrm


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Gives the path of the tiny model with some name. A BERT is converted by `pull`."""
    folder = tmp_path_factory.mktemp("encoders")

    @functools.cache
    def make(name):
        path = folder / f"{name}.gguf"
        if name in BUILDERS:
            return BUILDERS[name]().write(path)
        mock = Hub()
        mock.add_repo("a/b", BERTS[name].files())
        variables = {"HF_ENDPOINT": mock.url, "no_proxy": "127.0.0.1"}
        Wyrm(BUILD / "wyrm", folder / "home")("pull", "a/b:F16", "-o", path, env=variables)
        mock.close()
        return path

    return make
