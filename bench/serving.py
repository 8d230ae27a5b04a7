#!/usr/bin/env python3
"""Measure `wyrm serve`: the first token after SIGKILL and after sleep, and two clients against one.

    serving.py build/wyrm MODEL [--request FILE.json] [--only restart|waking|clients] [-- SERVER'S FLAGS]

Exits with 1 if the restart is under 20 times sooner, waking takes a second, the text differs, or two clients
get under 1.4 times the tokens of one. Each figure is also given by the server's CPU time, which a busy
machine disturbs less.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
GREEDY = {"temperature": 0, "ignore_eos": True}
IDLE_SECONDS, REPLY_TOKENS, ROUNDS = 2, 32, 5


@dataclass
class Server:
    process: subprocess.Popen[str]
    url: str
    start_seconds: float
    key: str

    def post(self, path: str, body: Json | None) -> Any:
        """Without a body it is a GET."""
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + path, data, {"x-api-key": self.key})
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    def anonymous_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    def clocks(self) -> tuple[float, float]:
        """Seconds on the wall, and of the server's CPU time."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return time.monotonic(), (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def since(self, before: tuple[float, float]) -> tuple[float, float]:
        wall, cpu = self.clocks()
        return wall - before[0], max(cpu - before[1], 0.01)


@contextmanager
def serving(command: list[str], home: str) -> Iterator[Server]:
    """Ends the server with SIGKILL."""
    started = time.monotonic()
    key = os.urandom(16).hex()  # on Android every client needs one
    environment = os.environ | {"WYRM_HOME": home, "LLAMA_API_KEY": key}
    process = subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True, env=environment)
    log, line = process.stderr, ""
    assert log
    try:
        for line in log:
            if line.startswith("listening on"):
                threading.Thread(target=log.read, daemon=True).start()
                yield Server(process, line.split()[-1], time.monotonic() - started, key)
                return
        sys.exit(line)
    finally:
        process.kill()
        process.wait()


def first_token(server: Server, request: Json, label: str) -> tuple[tuple[float, float], list[Any]]:
    """The seconds until it comes, and all the reply's tokens."""
    fields = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": 16, "logprobs": True}
    before, waited, tokens = server.clocks(), None, []
    for line in server.post("/v1/chat/completions", request | GREEDY | fields):
        chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {"choices": []}
        for choice in chunk["choices"]:
            tokens += (choice.get("logprobs") or {}).get("content", [])
        if tokens and not waited:
            waited = server.since(before)
        if "timings" in chunk:
            timings = chunk["timings"]
    assert waited
    print(
        f"{label}: first token in {waited[0]:.2f} s ({waited[1]:.2f} s of CPU), {timings['prompt_n']} tokens "
        f"read and {timings['cache_n']} cached; the server started in {server.start_seconds:.2f} s"
    )
    return waited, [token["bytes"] for token in tokens]


def measure_restart(command: list[str], request: Json) -> bool:
    with tempfile.TemporaryDirectory() as home:
        with serving(command, home) as server:
            cold, cold_text = first_token(server, request, "cold")
            idle = time.time()
            time.sleep(IDLE_SECONDS)
        files = [path.stat() for path in Path(home).glob("prompts/*/*")]
        print(
            f"wrote {sum(f.st_size for f in files) / 2**20:.0f} MiB, "
            f"the last of it {max(f.st_ctime for f in files) - idle:.2f} s after the reply"
        )
        drop_from_memory(Path(home))
        with serving(command, home) as server:
            warm, warm_text = first_token(server, request, "after SIGKILL")
    same = cold_text == warm_text
    print(f"{cold[0] / warm[0]:.0f} times sooner ({cold[1] / warm[1]:.0f} by CPU time); same text: {same}")
    return same and cold[0] >= 20 * warm[0]


def measure_waking(command: list[str], request: Json) -> bool:
    """The model's file stays in the system's file cache, and the prompt's files do not."""
    waits, same = [], True
    sleepy = [*command, "--sleep-idle-seconds", "1"]
    with tempfile.TemporaryDirectory() as home, serving(sleepy, home) as server:
        _, cold_text = first_token(server, request, "cold")
        for _ in range(ROUNDS):
            awake = server.anonymous_mib()
            time.sleep(IDLE_SECONDS + 1)
            assert json.load(server.post("/props", None))["is_sleeping"]
            print(f"{awake:.0f} MiB of anonymous memory awake, {server.anonymous_mib():.0f} asleep")
            drop_from_memory(Path(home))
            waited, text = first_token(server, request, "after sleep")
            waits.append(waited[0])
            same &= text == cold_text
    print(f"waking takes {statistics.median(waits):.2f} s, and {max(waits):.2f} s at most; same text: {same}")
    return same and statistics.median(waits) < 1


def drop_from_memory(home: Path) -> None:
    """A system that kills for memory has emptied its file cache first."""
    for path in home.glob("prompts/*/*"):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def speed(server: Server, clients: int) -> tuple[float, float]:
    """Tokens a second, on the wall and of CPU time."""

    def generate(client: int) -> int:
        body = {"prompt": f"{client}. Once upon a time", "n_predict": REPLY_TOKENS}
        return int(json.load(server.post("/completion", body | GREEDY))["timings"]["predicted_n"])

    before = server.clocks()
    with ThreadPoolExecutor(clients) as pool:
        tokens = sum(pool.map(generate, range(clients)))
    wall, cpu = server.since(before)
    return tokens / wall, tokens / cpu


def measure_clients(command: list[str]) -> bool:
    """Without drafts, whose gain would depend on how much each reply repeats itself."""
    with tempfile.TemporaryDirectory() as home, serving([*command, "--draft", "0"], home) as server:
        speed(server, 2)
        rounds = [(speed(server, 1), speed(server, 2)) for _ in range(ROUNDS)]
    gains = []
    for clock, name in enumerate(["on the wall", "by CPU time"]):
        one, two = (statistics.median(r[clients][clock] for r in rounds) for clients in (0, 1))
        gains.append(statistics.median(r[1][clock] / r[0][clock] for r in rounds))
        print(f"{name}: one client {one:.1f} t/s, two {two:.1f} t/s; median gain {gains[-1]:.2f}")
    return gains[0] >= 1.4


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wyrm")
    parser.add_argument("model")
    parser.add_argument("--request", type=Path, help="an OpenAI chat request; by default, some of the docs")
    parser.add_argument("--only", choices=["restart", "waking", "clients"])
    args = parser.parse_args(sys.argv[1:split])
    command = [args.wyrm, "serve", args.model, "--device", "cpu", *sys.argv[split + 1 :]]
    docs = "".join(path.read_text() for path in sorted(Path(__file__).parents[1].glob("docs/*.md")))
    messages = [{"role": "system", "content": docs[:8000]}, {"role": "user", "content": "What is wyrm?"}]
    request = json.loads(args.request.read_text()) if args.request else {"messages": messages}
    passed = args.only not in (None, "restart") or measure_restart(command, request)
    passed &= args.only not in (None, "waking") or measure_waking(command, request)
    passed &= args.only not in (None, "clients") or measure_clients(command)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
