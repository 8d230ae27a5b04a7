from hub.conftest import hub  # noqa: F401
from server.conftest import serve, tool_model  # noqa: F401
from tuning.conftest import machine, short_model  # noqa: F401
