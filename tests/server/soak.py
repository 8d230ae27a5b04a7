"""A mix of requests from several clients at once, some of which are bad or leave early."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server.serving import CHAT, WEATHER, eventually

SCHEMA = {"type": "json_schema", "json_schema": {"schema": WEATHER["parameters"]}}


def mixed_request(running, number):
    rng = random.Random(number)
    text = "".join(rng.choices("ABCDEFGH ", k=rng.randrange(1, 200)))
    messages = [{"role": "system", "content": rng.choice("STUV") * 100}, {"role": "user", "content": text}]
    common = {"max_tokens": rng.randrange(1, 24), "stream": rng.random() < 0.6, "seed": number}
    tools = [{"type": "function", "function": WEATHER}]
    path, body, status = rng.choice(
        [
            (CHAT, {"messages": messages, "stop": ["e", "th"]}, 200),
            (CHAT, {"messages": messages, "tools": tools, "tool_choice": "required"}, 200),
            (CHAT, {"messages": messages, "response_format": SCHEMA}, 200),
            (CHAT, {"messages": messages, "enable_thinking": True, "reasoning_budget": 4}, 200),
            ("/v1/messages", {"messages": messages[1:], "system": "S" * 100}, 200),
            ("/v1/completions", {"prompt": text, "logprobs": 3}, 200),
            ("/completion", {"prompt": text, "return_progress": True}, 200),
            ("/tokenize", {"content": text}, 200),
            ("/completion", {"prompt": "A" * 20000}, 400),
            (CHAT, {"messages": 7}, 400),
        ]
    )
    if rng.random() < 0.25:
        leaving = running.open(path, {**body, **common, "max_tokens": 200})
        if common["stream"] and rng.random() < 0.7:
            leaving.getresponse().read(rng.randrange(1, 1500))
        leaving.close()
    else:
        reply = running.send(path, {**body, **common})
        assert reply.status == status and (b'"error":{' in reply.body) == (status != 200), reply.body
    if number % 20 == 0:
        running("/slots")


def soak(running, numbers, clients=6):
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda number: mixed_request(running, number), numbers))
    eventually(lambda: running.metric("requests_processing") + running.metric("requests_deferred") == 0)


def footprint(running):
    """Resident anonymous memory in MiB, and open descriptors."""
    process = Path(f"/proc/{running.process.pid}")
    kib = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
    return kib / 1024, len(list((process / "fd").iterdir()))
