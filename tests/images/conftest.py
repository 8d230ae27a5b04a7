import functools

import pytest
from images.conversation import write_pair
from server.conftest import gated, serve, tool_model  # noqa: F401


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """Gives the path of a tiny model that has its projector beside it."""
    folder = tmp_path_factory.mktemp("seeing")
    return functools.cache(lambda name: write_pair(name, folder))
