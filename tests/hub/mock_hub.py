"""A model hub on the loopback interface, with the faults of real servers as switches."""

import hashlib
import json
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]


@dataclass
class Hub:
    files: dict[str, bytes] = field(default_factory=dict)  # by path
    replies: dict[str, tuple[int, dict[str, str], bytes]] = field(default_factory=dict)  # sent as they are
    requests: list[Request] = field(default_factory=list)
    # By path: a status and headers for each of its next requests. Status 0 hangs up, and None serves it.
    troubles: dict[str, list[tuple[int | None, dict[str, str]]]] = field(default_factory=dict)
    bytes_sent: int = 0
    honours_range: bool = True
    honours_if_range: bool = True
    sends_etag: bool = True
    sends_length: bool = True
    cut_at: int | None = None  # no byte of a file from here on is sent
    most_per_reply: int | None = None
    midway: Callable[[], object] | None = None  # called with half of a reply sent
    certificate: Path | None = None  # with its key; serves https

    def __post_init__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.hub = self
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def add(self, path: str, data: bytes) -> str:
        self.files[path] = data
        return self.url + path

    def redirect(self, path: str, to: str, headers=None) -> str:
        self.replies[path] = (302, {"Location": to, **(headers or {})}, b"moved")
        return self.url + path

    def reply_json(self, path: str, value, headers=None):
        self.replies[path] = (200, headers or {}, json.dumps(value).encode())

    def add_repo(self, repo: str, files: dict[str, bytes], listing="tree") -> list[dict]:
        """`listing` is the one API route that is served: "tree", "info" or None. Returns the entries."""
        name_key, sha_key = ("path", "oid") if listing == "tree" else ("rfilename", "sha256")
        entries = []
        for name, data in files.items():
            self.add(f"/{repo}/resolve/main/{name}", data)
            entries.append({name_key: name, "size": len(data)})
            if name.endswith((".gguf", ".safetensors")):
                entries[-1]["lfs"] = {sha_key: sha256(data)}
        if listing == "tree":
            self.reply_json(f"/api/models/{repo}/tree/main", entries)
        elif listing == "info":
            self.reply_json(f"/api/models/{repo}", {"siblings": entries})
        return entries

    def gets(self, suffix: str) -> list[Request]:
        return [r for r in self.requests if r.method == "GET" and r.path.endswith(suffix)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def start_reply(self, code: int, headers: dict[str, str]):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, hub: Hub, data: bytes):
        etag = f'"{sha256(data)[:16]}"'
        headers = {"ETag": etag} if hub.sends_etag else {}
        is_current = not hub.honours_if_range or self.headers.get("If-Range", etag) == etag
        start = 0
        if "Range" in self.headers and hub.honours_range and is_current:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            if start >= len(data):
                return self.start_reply(416, {})
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if hub.sends_length:
            headers["Content-Length"] = str(len(data) - start)
        self.start_reply(206 if start else 200, headers)
        body = data[start : hub.cut_at][: hub.most_per_reply] if self.command == "GET" else b""
        hub.bytes_sent += len(body)
        self.wfile.write(body[: len(body) // 2])
        if hub.midway and body:
            hub.midway()
        self.wfile.write(body[len(body) // 2 :])

    def do_GET(self):
        hub = self.server.hub
        path = unquote(urlsplit(self.path).path)
        hub.requests.append(Request(self.command, path, dict(self.headers)))
        code, headers = hub.troubles[path].pop(0) if hub.troubles.get(path) else (None, {})
        with suppress(ConnectionError):
            if code is not None:
                return self.start_reply(code, headers) if code else None
            if path in hub.files and path not in hub.replies:
                return self.send_file(hub, hub.files[path])
            code, headers, body = hub.replies.get(path, (404, {}, b"absent"))
            self.start_reply(code, {"Content-Length": str(len(body)), **headers})
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET
