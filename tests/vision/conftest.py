import functools

import pytest
from hub.conftest import hub  # noqa: F401
from npu.conftest import make_phone  # noqa: F401
from vision import tiny_projectors


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """Gives the paths of a tiny text model and its projector."""
    folder = tmp_path_factory.mktemp("pairs")
    return functools.cache(lambda name: tiny_projectors.write_pair(name, folder))
