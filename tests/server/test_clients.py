"""The official Python clients: with a real model whose template knows nothing of tools, and with a puppet."""

import json

import anthropic
import ollama
import openai
import pytest
from server.serving import WEATHER

from server import puppet

QUESTION = [{"role": "user", "content": "What is the capital of Japan?"}]
ASKING = [{"role": "user", "content": "What is the weather in Paris?"}]
ANSWER = "The capital of Japan is Tokyo."


def drive_openai(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0)
    chat, common = client.chat.completions, {"model": client.models.list().data[0].id, "max_tokens": 40}
    assert chat.create(messages=QUESTION, **common).choices[0].message.content == ANSWER
    with chat.stream(messages=QUESTION, stream_options={"include_usage": True}, **common) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == ANSWER
    assert streamed.usage.prompt_tokens_details.cached_tokens == streamed.usage.prompt_tokens - 1
    text = client.completions.create(model="any", prompt="The capital of France is", max_tokens=1)
    assert text.choices[0].text == " Paris"

    tools = {"tools": [{"type": "function", "function": WEATHER}], "parallel_tool_calls": False, **common}
    with chat.stream(messages=ASKING, tool_choice="required", **tools) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments).keys() == {"city"}
    history = [*ASKING, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}]
    assert (
        chat.create(messages=history, tool_choice="none", **{**tools, "max_tokens": 4})
        .choices[0]
        .message.content
    )

    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": WEATHER["parameters"]}}
    shaped = chat.create(messages=QUESTION, response_format=schema, **common)
    assert json.loads(shaped.choices[0].message.content).keys() == {"city"}
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        chat.create(messages=QUESTION * 1000, stream=True, **common)


def drive_anthropic(url):
    client = anthropic.Anthropic(base_url=url, api_key="secret", max_retries=0)
    common = {"model": "any", "max_tokens": 40}
    message = client.messages.create(messages=QUESTION, **common)
    assert (message.content[0].text, message.stop_reason) == (ANSWER, "end_turn")

    tool = {
        "name": "get_weather",
        "description": WEATHER["description"],
        "input_schema": WEATHER["parameters"],
    }
    choice = {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True}
    with client.messages.stream(messages=ASKING, tools=[tool], tool_choice=choice, **common) as stream:
        message = stream.get_final_message()
    (use,) = message.content
    assert (message.stop_reason, use.name, use.input.keys()) == ("tool_use", "get_weather", {"city"})
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "Sunny"}
    history = [
        *ASKING,
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": [result]},
    ]
    after = client.messages.create(
        messages=history, tools=[tool], tool_choice={"type": "none"}, model="any", max_tokens=4
    )
    assert after.content[0].text
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(messages=QUESTION * 1000, **common)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_both_clients(serve, real_model, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    running = serve("--temp", 0, "-c", 1024, "--api-key", "secret", model=real_model)
    drive_openai(running.url)
    drive_anthropic(running.url)


# Each of these makes a call, returns its result, and gives the answer. The call is streamed.
SYSTEM = "Answer briefly, and use the tools. " * 80


def turn_by_chat(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret").chat.completions
    history = [{"role": "system", "content": SYSTEM}, *ASKING]
    ask = {"model": "any", "messages": history, "tools": [{"type": "function", "function": WEATHER}]}
    with client.stream(**ask) as stream:
        message = stream.get_final_completion().choices[0].message
    history += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": puppet.PROOF}]
    return client.create(**ask).choices[0].message.content


def turn_by_responses(url):
    client, history = openai.OpenAI(base_url=f"{url}/v1", api_key="secret").responses, [*ASKING]
    ask = {
        "model": "any",
        "instructions": SYSTEM,
        "input": history,
        "tools": [{"type": "function", **WEATHER}],
    }
    with client.stream(**ask) as stream:
        history += stream.get_final_response().output
    history.append({"type": "function_call_output", "call_id": history[-1].call_id, "output": puppet.PROOF})
    return client.create(**ask).output_text


def turn_by_messages(url):
    client, history = anthropic.Anthropic(base_url=url, api_key="secret").messages, [*ASKING]
    tools = [{"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}]
    ask = {"model": "any", "system": SYSTEM, "messages": history, "tools": tools, "max_tokens": 9}
    with client.stream(**ask) as stream:
        blocks = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": puppet.PROOF}
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return client.create(**ask).content[0].text


def turn_by_ollama(url):
    def get_weather(city: str) -> str:
        """Gives the weather in a city."""
        return {"Paris": puppet.PROOF}[city]

    history = [{"role": "system", "content": SYSTEM}, *ASKING]
    with ollama.Client(url, headers={"Authorization": "Bearer secret"}) as client:
        parts = client.chat("any", history, tools=[get_weather], stream=True)
        (message,) = (part.message for part in parts if part.message.tool_calls)
        call = message.tool_calls[0].function
        history += [
            message,
            {"role": "tool", "tool_name": call.name, "content": get_weather(**call.arguments)},
        ]
        return client.chat("any", history, tools=[get_weather]).message.content


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("turn", [turn_by_chat, turn_by_responses, turn_by_messages, turn_by_ollama])
def test_a_second_turn_reuses_its_prompt(serve, tmp_path, monkeypatch, turn):
    monkeypatch.setenv("no_proxy", "*")
    model = puppet.write(tmp_path / "puppet.gguf", puppet.calling("get_weather", city="Paris"))
    running = serve("--api-key", "secret", model=model)
    assert turn(running.url) == puppet.DONE
    puppet.check_reuse(running, 2)
