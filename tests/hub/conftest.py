import pytest
from hub.mock_hub import Hub


@pytest.fixture
def hub(monkeypatch):
    """The only hub that wyrm knows of during a test."""
    server = Hub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    yield server
    server.close()


@pytest.fixture
def wyrm(wyrm, clock):
    """On the held clock, where waiting for a server takes no time."""
    environment = wyrm.environment
    wyrm.environment = lambda extra=None: environment(clock.given_to(extra))
    return wyrm


@pytest.fixture
def storage():
    """Another origin, such as the hub redirects to."""
    server = Hub()
    yield server
    server.close()
