"""Starts `wyrm serve` on a free loopback port, and talks to it."""

import http.client
import json
import os
import queue
import re
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass

from models import tiny_models
from support import BUILD, PATIENCE, Wyrm

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"messages": HELLO, "ignore_eos": True}
WEATHER = {
    "name": "get_weather",
    "description": "Gives the weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
# ChatML with reasoning and tool calls between tags.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}{% endfor %}
Call one as <tool_call>{"name": ..., "arguments": ...}</tool_call><|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or "" }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>
{% endif %}{% endif %}"""


def write_tool_model(path, architecture="qwen2"):
    """A tiny model with that template, whose last words are fill-in markers."""
    model = tiny_models.build(architecture)
    model.keys["tokenizer.chat_template"] = TEMPLATE
    model.keys["tokenizer.ggml.tokens"][-6:-3] = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    model.keys["tokenizer.ggml.token_type"][-6:-3] = 3
    return model.write(path)


def install(home, name, model):
    """Puts a copy of a file among the pulled models."""
    (home / "models").mkdir(parents=True, exist_ok=True)
    return shutil.copy(model, home / "models" / f"{name}.gguf")


def states(server):
    return {model["id"]: model["status"]["value"] for model in server("/v1/models")["data"]}


def saying(text):
    """The field that makes any model say exactly this."""
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}"}


def eventually(condition, pause=0.02):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return [json.loads(data) for data in re.findall(rb"^data: (\{.*)$", self.body, re.M)]


class Server:
    def __init__(self, wyrm, model, *flags, env=None):
        named = [model] if model else []
        command = [wyrm.path, "serve", *named, "--port", 0, "--device", "cpu", "--seed", 1, *flags]
        env = wyrm.environment(env)
        self.follow(
            subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, env=env, errors="replace")
        )

    def follow(self, process):
        self.process, self.log, self.headers = process, [], {}
        ports = queue.Queue()
        self.reader = threading.Thread(target=self.read_log, args=(ports,), daemon=True)
        self.reader.start()
        self.port = ports.get(timeout=PATIENCE)
        assert self.port, self.log
        self.url = f"http://127.0.0.1:{self.port}"

    def read_log(self, ports):
        with self.process.stderr or self.process.stdout as lines:
            for line in lines:
                self.log.append(line.rstrip("\n"))
                if line.startswith("listening on"):
                    ports.put(int(line.rsplit(":", 1)[1]))
        ports.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            assert self.stop() == 0, "\n".join(self.log[-60:])

    def stop(self, how=subprocess.Popen.terminate):
        how(self.process)
        self.reader.join(PATIENCE)
        if self.reader.is_alive():
            self.process.kill()
        return self.process.wait()

    def open(self, path, body=None, headers=None, method=None):
        """Sends a request, and returns its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=3600)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or self.headers)
        return connection

    def send(self, path, body=None, headers=None, method=None):
        connection = self.open(path, body, headers, method)
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        return reply

    def __call__(self, path, body=None, **options):
        """The JSON of a request that must succeed."""
        reply = self.send(path, body, **options)
        assert reply.status == 200, reply.body
        return reply.json

    def metric(self, name):
        return float(re.search(rf"^llamacpp:{name} (.*)", self.send("/metrics").body.decode(), re.M)[1])


class GatedServer(Server):
    """Takes no step until it is allowed to, so that requests wait and overlap for certain. See gate.c."""

    def __init__(self, home, model, *flags, env=None):
        self.gate = home.with_name("gate")
        self.hold()
        env = {"WYRM_TEST_GATE": str(self.gate), **(env or {})}
        super().__init__(Wyrm(BUILD / "wyrm_gated", home), model, *flags, env=env)

    def hold(self):
        self.gate.write_bytes(b"")

    def allow(self, steps):
        """Counted from the server's start."""
        os.truncate(self.gate, steps)

    def release(self):
        self.gate.unlink()
