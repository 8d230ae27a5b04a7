"""/v1/responses. OpenAI's client checks each reply and event against its own types."""

import json

import openai
import pytest
from server.serving import CHAT, WEATHER, saying

PATH = "/v1/responses"
CALL = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
PATCH = '*** Begin Patch\n+"é"\n'
TOOLS = [
    {"type": "function", "strict": False, **WEATHER},
    {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: A"},
    },
    {"type": "namespace", "name": "maps", "description": "", "tools": [{"type": "function", "name": "find"}]},
    {"type": "web_search"},
]
CALLS = [("get_weather", '{"city": "Köln"}'), ("patch", json.dumps({"input": PATCH})), ("maps__find", "{}")]
EVERYTHING = saying("Hmm.\n</think>\n\nLooking 😀" + "\n".join(CALL % call for call in CALLS))
ASK = {"model": "any", "input": "Hello", "tools": TOOLS, "extra_body": EVERYTHING}


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as made:
        yield made


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}, exclude_none=True) for item in response.output]


@pytest.mark.parametrize("summary", [None, "auto"])
def test_every_kind_of_item_whole_and_streamed(client, summary):
    ask = {**ASK, "reasoning": {"effort": "low", "summary": summary}}
    whole = client.responses.create(**ask)
    thought, _, function, custom, spaced = whole.output
    assert [part.text for part in (thought.summary if summary else thought.content)] == ["Hmm."]
    assert (whole.status, whole.output_text) == ("completed", "Looking 😀")
    assert (function.name, json.loads(function.arguments)) == ("get_weather", {"city": "Köln"})
    assert (custom.type, custom.input, spaced.namespace, spaced.name) == (
        "custom_tool_call",
        PATCH,
        "maps",
        "find",
    )
    assert 4 <= whole.usage.output_tokens_details.reasoning_tokens < 8

    events = list(client.responses.create(**ask, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    last = events[-1].response
    assert without_ids(last) == without_ids(whole)
    assert [event.item for event in events if event.type == "response.output_item.done"] == last.output
    pieces = [
        "".join(e.delta for e in events if e.type.endswith(".delta") and e.item_id == item.id)
        for item in last.output
    ]
    assert pieces == ["Hmm.", "Looking 😀", function.arguments, PATCH, "{}"]
    assert last.usage.input_tokens_details.cached_tokens == last.usage.input_tokens - 1


def test_a_history_makes_the_prompt_that_chat_makes(server):
    text = [{"type": "input_text", "text": "Hello"}]
    items = [
        {"role": "developer", "content": "Be kind."},
        {"type": "message", "role": "user", "content": text},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hmm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So"}]},
        {"type": "web_search_call", "status": "completed"},
        {"type": "function_call", "call_id": "1", "namespace": "maps", "name": "find", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "2", "name": "patch", "input": PATCH},
        {"type": "function_call_output", "call_id": "1", "output": text},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "Done"},
    ]
    calls = [
        {"id": str(number), "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(CALLS[:0:-1], 1)
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "So", "reasoning_content": "Hmm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "Hello"},
        {"role": "tool", "tool_call_id": "2", "content": "Done"},
    ]
    chat = {"messages": messages, "tools": [{"type": "function", "function": WEATHER}], "max_tokens": 1}
    count = server(CHAT, chat)["usage"]["prompt_tokens"]
    body = {"instructions": "Be brief.", "input": items, "tools": TOOLS[:1], "max_output_tokens": 1}
    usage = server(PATH, body)["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (count, count - 1)


def test_choices_of_tool_and_formats_are_obeyed(client):
    quote = {"logit_bias": [['"', 50], ["}", 50]], "parallel_tool_calls": False}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    for choice in allowed["tools"][0], allowed:
        (call,) = client.responses.create(**{**ASK, "extra_body": quote}, tool_choice=choice).output
        assert (call.type, call.name) == ("custom_tool_call", "patch")
    shape = {"format": {"type": "json_schema", "name": "a", "strict": True, "schema": {"const": "yes"}}}
    assert client.responses.create(model="any", input="Hello", text=shape).output_text == '"yes"'


def test_a_call_that_is_cut_is_never_given(client):
    ask = {
        **ASK,
        "extra_body": saying(CALL % CALLS[2] + CALL % ("get_weather", '{"city": "%s"}' % ("A" * 200))),
    }
    events = list(client.responses.create(**ask, max_output_tokens=150, stream=True))
    assert sum(event.type == "response.output_item.added" for event in events) == 2
    assert [event.item.name for event in events if event.type == "response.output_item.done"] == ["find"]
    assert events[-1].type == "response.incomplete"
    for response in events[-1].response, client.responses.create(**ask, max_output_tokens=150):
        assert [item.name for item in response.output] == ["find"]
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_stream_reports_overflow_as_codex_reads_it(server):
    assert server.send(PATH, {"input": "A" * 20000}).json["error"]["type"] == "exceed_context_size_error"
    (event,) = server.send(PATH, {"input": "A" * 20000, "stream": True}).events
    assert (event["type"], event["response"]["error"]["code"]) == (
        "response.failed",
        "context_length_exceeded",
    )


def test_a_waiting_stream_sends_events(gated):
    connection = gated().open(PATH, {"input": "A", "stream": True})
    with connection.getresponse() as stream:
        names = [stream.readline() for _ in range(9)][::3]
    connection.close()
    assert names == [b"event: response.%s\n" % name for name in (b"created", b"in_progress", b"in_progress")]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": None}, "'input'"),
        ({"input": [7]}, "input[0]"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "stores no responses"),
        ({"input": [{"role": "user"}]}, "'content'"),
        ({"input": [{"type": "function_call"}]}, "'name'"),
        ({"previous_response_id": "a"}, "'previous_response_id'"),
        ({"background": True}, "'background'"),
        ({"tools": [{"type": "function", "function": WEATHER}]}, "'name'"),
        ({"tools": [*TOOLS, {"type": "custom", "name": "maps__find"}]}, "two of the 'tools'"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "'tool_choice'"),
        ({"n": 2}, "'n'"),
    ],
)
def test_a_bad_request(server, fields, cause):
    reply = server.send(PATH, {"input": "A", **fields})
    assert reply.status == 400 and cause in reply.json["error"]["message"]
