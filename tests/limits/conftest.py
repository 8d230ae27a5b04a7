from chat.conftest import chat, vocabulary  # noqa: F401
from hub.conftest import hub  # noqa: F401
from server.conftest import gated, serve, tool_model  # noqa: F401
