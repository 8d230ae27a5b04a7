import contextlib

import pytest
from server.serving import GatedServer, Server, write_tool_model
from support import BUILD, Wyrm


@pytest.fixture(scope="session")
def tool_model(tmp_path_factory):
    return write_tool_model(tmp_path_factory.mktemp("server") / "tools.gguf")


@pytest.fixture(scope="module")
def server(tool_model, tmp_path_factory):
    """One server with the default settings, shared by a file's tests."""
    with Server(Wyrm(BUILD / "wyrm", tmp_path_factory.mktemp("home")), tool_model, "-t", 1) as running:
        yield running


@pytest.fixture
def serve(wyrm, tool_model):
    """Starts a server of the test's own, which must exit with 0 afterwards."""
    with contextlib.ExitStack() as stack:

        def start(*flags, model=tool_model, env=None):
            return stack.enter_context(Server(wyrm, model, "-t", 1, *flags, env=env))

        yield start


@pytest.fixture
def gated(wyrm, tool_model):
    """The same, for a server that is held before its first step."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, model=tool_model, env=None: stack.enter_context(
            GatedServer(wyrm.home, model, "-t", 1, *flags, env=env)
        )
