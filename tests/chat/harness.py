"""Talking to chat_driver, and a template for each family of models."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import shaped_model

import gguf

CONTROLS = [
    "<s>", "<|im_start|>", "<|im_end|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>",
    "<start_of_turn>", "<end_of_turn>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
    "<|turn>", "<turn|>", "<|tool_response>", "<|tool_call>", "<|channel>", "<channel|>",
    "<|tool_call_start|>", "<|tool_call_end|>", "[TOOL_CALLS]", "[ARGS]", "<｜User｜>", "<｜Assistant｜>",
]  # fmt: skip
# Whole tokens that are text all the same.
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "</parameter>", '<|"|>', "<tool_call|>"]
MARKERS += ["</param>", "</arg_value>", "</function>"]

TURNS = (Path(__file__).parent / "turns.jinja").read_text()
EACH = "{% for f in calls %}"
ARGUMENTS = "{% for k, v in f.arguments | items %}"
END = "{% endfor %}"
CALLS = {
    "hermes": EACH + "<tool_call>\n{{ f | tojson }}\n</tool_call>" + END,
    "llama": "{{ raise_exception('one') if calls[1] }}"
    "{{ {'name': calls[0].name, 'parameters': calls[0].arguments} | tojson }}",
    "mistral": EACH + "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}" + END,
    "lfm": "<|tool_call_start|>[" + EACH + "{{ f.name }}(" + ARGUMENTS
    + "{{ k }}={{ v | tojson if v is mapping else '%r' % (v,) }}{{ ', ' if not loop.last }}" + END
    + "){{ ', ' if not loop.last }}" + END + "]<|tool_call_end|>",
    "qwen-xml": EACH + "<tool_call>\n<function={{ f.name }}>\n" + ARGUMENTS
    + "<parameter={{ k }}>\n{{ v | tojson if v is mapping else v }}\n</parameter>\n" + END
    + "</function>\n</tool_call>" + END,
    "minicpm": EACH + '<function name="{{ f.name }}">' + ARGUMENTS + '<param name="{{ k }}">'
    "{{ '<![CDATA[' + v + ']]>' if v is string and '\\n' in v else v | tojson if v is mapping else v }}"
    "</param>"
    + END + "</function>" + END,
    "key-value": EACH + "<tool_call>{{ f.name }}" + ARGUMENTS
    + "<arg_key>{{ k }}</arg_key><arg_value>{{ v if v is string else v | tojson }}</arg_value>" + END
    + "</tool_call>" + END,
    "gemma4": "{% macro value(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, w in v | items %}{{ k }}:{{ value(w) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is sequence %}[{% for w in v %}{{ value(w) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
    + EACH + "<|tool_call>call:{{ f.name }}{{ value(f.arguments) }}<tool_call|>" + END,
    "deepseek": "<｜tool▁calls▁begin｜>" + EACH + "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n"
    "```json\n{{ f.arguments | tojson }}\n```<｜tool▁call▁end｜>" + END + "<｜tool▁calls▁end｜>",
    "generic": "",
}  # fmt: skip
FAMILIES = {name: TURNS.replace("CALLS\n", calls + "\n") for name, calls in CALLS.items()}


def write_vocabulary(path: Path) -> None:
    base = shaped_model.vocabulary(256 + 120 + 3)
    text = base["tokenizer.ggml.tokens"][:-3]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(text + CONTROLS + MARKERS)
    writer.add_token_types([1] * len(text) + [3] * len(CONTROLS) + [4] * len(MARKERS))
    writer.add_token_merges(base["tokenizer.ggml.merges"])
    writer.add_bos_token_id(len(text))
    writer.add_eos_token_id(len(text) + CONTROLS.index("<|im_end|>"))
    writer.add_add_bos_token(True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


@dataclass
class Parsed:
    reasoning: str = ""
    content: str = ""
    raw_calls: list[list[str]] = field(default_factory=list)

    @property
    def calls(self) -> list[tuple[str, dict]]:
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]


def read_runs(runs: str) -> Parsed:
    parsed = Parsed()
    for run in runs.split("\x1e#9")[0].split("\x1e#")[1:]:
        kind, number, text = run[0], int(run[1]), run[2:]
        if kind == "0":
            parsed.reasoning += text
        elif kind == "1":
            parsed.content += text
        elif kind == "2":
            parsed.raw_calls.append([text, ""])
        else:
            parsed.raw_calls[-1][1] += text
        assert kind < "2" or number == (len(parsed.raw_calls) - 1) % 10
    return parsed


class Driver:
    def __init__(self, build: Path, vocabulary: Path):
        command = [build / "chat_driver", vocabulary]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(
        self,
        template: str | None,
        messages=None,
        replies=(),
        generate=0,
        cut=False,
        every_split=True,
        **request,
    ) -> dict:
        request["messages"] = [user("Hi")] if messages is None else messages
        job = {"template": template, "request": request, "replies": list(replies), "generate": generate}
        self.process.stdin.write(json.dumps(job | {"cut": cut, "every_split": every_split}) + "\n")
        self.process.stdin.flush()
        result = json.loads(self.process.stdout.readline())
        for reply in result.get("replies", []):
            assert reply["stable"], f"the split changes the result of {reply['text']!r}"
            reply["parsed"] = read_runs(reply["runs"])
        return result

    def reply(self, template: str | None, text: str, **request) -> dict:
        return self(template, replies=[text], **request)["replies"][0]

    def close(self) -> None:
        self.process.communicate()
        assert self.process.returncode == 0


def user(text) -> dict:
    return {"role": "user", "content": text}


def system(text) -> dict:
    return {"role": "system", "content": text}


def assistant(text, **more) -> dict:
    return {"role": "assistant", "content": text, **more}


def result_of(call: dict, text: str) -> dict:
    return {"role": "tool", "tool_call_id": call["id"], "content": text}
