"""A mix of requests from several clients at once, some of which are bad or leave early."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server.serving import CHAT, WEATHER, eventually, install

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


def soak(running, numbers, request=mixed_request, clients=6):
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda number: request(running, number), numbers))
    eventually(lambda: running.metric("requests_processing") + running.metric("requests_deferred") == 0)


def footprint(running):
    """Resident anonymous memory in MiB, and open descriptors."""
    process = Path(f"/proc/{running.process.pid}")
    kib = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
    return kib / 1024, len(list((process / "fd").iterdir()))


MODELS = "llama", "qwen3", "lfm2"  # the last has recurrent layers
PROMPTS = [f"{letter * 40} is followed by {n} more. " * n for letter in "AB" for n in (1, 3)]
REPLY_TOKENS = 12


def prepare_switching(wyrm, file_of):
    """Installs three models, one of which sleeps at once. Returns the environment of a machine that has room
    for two at most, and the reply of each to each prompt with nothing else loaded or cached."""
    cold, needs = {}, []
    for name in MODELS:
        install(wyrm.home, name, file_of(name))
        estimate = json.loads(wyrm("show", name, "-c", 16384, "--json").text)["estimate"]
        needs.append(estimate["weight_bytes"] + estimate["other_bytes"])
        for prompt in PROMPTS:
            flags = "-no-cnv", "-p", prompt, "-n", REPLY_TOKENS, "--temp", 0, "--ignore-eos", "--no-cache"
            cold[name, prompt] = json.loads(wyrm("run", name, *flags, "-dev", "cpu", "-t", 1, "--json").text)[
                "tokens"
            ]
    (wyrm.home / "server.ini").write_text("c = 16384\nmodels-max = 0\n[lfm2]\nsleep-idle-seconds = 0\n")
    kib = int((sum(needs) - min(needs) / 2) * 12 / 11 / 1024)  # a twelfth is the system's
    (wyrm.home / "proc").mkdir()
    (wyrm.home / "proc/meminfo").write_text(f"MemTotal: {kib} kB\nMemAvailable: {kib} kB\n")
    return {"WYRM_SYSROOT": str(wyrm.home)}, cold


def switching_request(running, number, cold):
    rng = random.Random(number)
    name, prompt = rng.choice(list(cold))
    body = {"model": name, "prompt": prompt, "n_predict": REPLY_TOKENS, "temperature": 0, "ignore_eos": True}
    body |= {"stream": rng.random() < 0.5, "return_tokens": True}
    if rng.random() < 0.25:
        leaving = running.open("/completion", body | {"n_predict": 200})
        if body["stream"] and rng.random() < 0.5:
            leaving.getresponse().read(rng.randrange(1, 500))
        leaving.close()
        return
    reply = running.send("/completion", body)
    assert reply.status == 200, reply.body
    tokens = [token for part in reply.events or [reply.json] for token in part["tokens"]]
    assert tokens == cold[name, prompt], (name, prompt)
    looks = [("/v1/models", None), ("/api/ps", None), (f"/props?model={name}", None)]
    running(*rng.choice([*looks, (f"/slots?model={name}", None), ("/models/unload", {"model": name})]))
