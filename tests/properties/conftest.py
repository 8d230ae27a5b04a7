from server.conftest import serve, tool_model  # noqa: F401
