"""The limits on redirects, pages, connections and silence, on the loopback interface and by a held clock."""

import http.client
import itertools
import select
import socket
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest
from hub.test_pull import SIZE, model, pulled
from limits.test_limits import cap, refusal
from server.serving import eventually
from support import PATIENCE


def is_closed(connection: socket.socket) -> bool:
    """Whether the other end has closed it by now. What it has sent is dropped."""
    with suppress(ConnectionError):
        return bool(select.select([connection], [], [], 0.01)[0]) and not connection.recv(65536)
    return True


def pass_time_until_closed(clock, connection: socket.socket, stride: float) -> None:
    eventually(lambda: is_closed(connection) or clock.advance(stride))


def test_redirects(wyrm, hub):
    hub.add("/0.gguf", model())
    for hops in range(1, 12):
        hub.redirect(f"/{hops}.gguf", f"/{hops - 1}.gguf")
    assert "redirects without end" in refusal(wyrm, "pull", f"{hub.url}/11.gguf")
    assert pulled(wyrm, f"{hub.url}/10.gguf") == model()


def test_pages_of_a_listing(wyrm, hub):
    entries = hub.add_repo("a/b", {"m-Q8_0.gguf": model()})

    def list_in(count):
        paths = ["/api/models/a/b/tree/main", *(f"/page{n}" for n in range(1, count))]
        for path, following in itertools.pairwise(paths):
            hub.reply_json(path, [], {"Link": f'<{hub.url}{following}>; rel="next"'})
        hub.reply_json(paths[-1], entries)

    list_in(101)
    assert "over 100 pages" in refusal(wyrm, "pull", "a/b")
    list_in(100)
    assert pulled(wyrm, "a/b") == model()


@pytest.fixture
def pull_from_silence(wyrm, clock):
    """Starts a pull from a socket that only the test answers; returns both."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        listener.settimeout(PATIENCE)

        def start(scheme):
            url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}/m.gguf"
            env = wyrm.environment(clock.given_to({"no_proxy": "127.0.0.1"}))
            pull = subprocess.Popen(
                [wyrm.path, "pull", url], env=env, stderr=subprocess.PIPE, text=True, preexec_fn=cap
            )
            stack.callback(pull.kill)
            return pull, listener

        yield start


def test_a_server_that_never_completes_the_connection(pull_from_silence, clock):
    pull, listener = pull_from_silence("https")
    with listener.accept()[0] as connection:
        assert connection.recv(65536)  # the handshake has begun, and with it the count
        clock.advance(28)
        assert not any(is_closed(connection) for _ in range(10))
        pass_time_until_closed(clock, connection, 1)
    (line,) = pull.communicate()[1].splitlines()
    assert pull.returncode == 1 and "cannot reach" in line and "time" in line.lower()


def test_a_download_that_stalls_is_tried_again_and_then_left_to_resume(wyrm, pull_from_silence, clock):
    pull, listener = pull_from_silence("http")
    for attempt in range(2 + 7):  # one that gets somewhere, one at once, and one after each wait
        with listener.accept()[0] as connection:
            assert (b"Range: bytes=1000-" in connection.recv(65536)) == (attempt > 0)
            if attempt == 0:
                head = f'HTTP/1.1 200 OK\r\nETag: "a"\r\nContent-Length: {SIZE}\r\n\r\n'
                connection.sendall(head.encode() + model()[:1000])
                eventually(lambda: any(path.stat().st_size for path in wyrm.home.glob("models/*/*.gguf")))
            pass_time_until_closed(clock, connection, 10)
    line = pull.communicate()[1].splitlines()[-1]
    assert pull.returncode == 1 and "60 seconds" in line and "repeat the command to resume" in line


def connect(server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)


def is_served(connection: http.client.HTTPConnection) -> bool:
    try:
        connection.request("GET", "/health")
        return b"ok" in connection.getresponse().read()
    except ConnectionError:
        connection.close()
        return False


def test_connections(serve):
    server = serve("--max-queue", 1)
    with ExitStack() as stack:
        *held, extra = (stack.enter_context(closing(connect(server))) for _ in range(1 + 192 + 1))
        assert all(map(is_served, held))
        assert not is_served(extra)
        assert is_served(held[0])
        held[-1].close()
        eventually(lambda: is_served(extra))


@pytest.mark.parametrize(("flags", "seconds"), [([], 600), (["--timeout", 5000], 5000)])
def test_silence_on_a_connection(serve, clock, flags, seconds):
    with closing(connect(serve(*flags, env=clock.given_to()))) as connection:
        assert is_served(connection)
        clock.advance(seconds - 10)
        assert not any(is_closed(connection.sock) for _ in range(10))
        pass_time_until_closed(clock, connection.sock, seconds / 10)


def test_bodies_held_at_once(gated):
    """A stream has begun once its body is in, and this server never finishes one."""
    server = gated("--max-body", 1)
    body = b'{"prompt": "A", "stream": true}'.ljust(1 << 20)
    with ExitStack() as stack:
        for _ in range(4):
            connection = stack.enter_context(closing(server.open("/completion", body)))
            assert stack.enter_context(connection.getresponse()).status == 200
        refused = server.send("/tokenize", {"content": "A"})
        assert refused.status == 503 and "too many large requests" in refused.json["error"]["message"]
