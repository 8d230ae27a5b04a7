"""One conversation with two images, for tiny models whose images differ in how the text model takes them."""

from pathlib import Path

from images.pictures import data_url, picture, saved
from models.tiny_models import PROMPT
from server.serving import CHAT, saying
from vision import tiny_projectors

RECORDED = Path(__file__).with_name("recorded.npz")
# Each with the most rows for an image.
MODELS = {"gemma3": 16, "gemma4v": 70, "gemma4v-large": 70, "qwen3vl_merger": 80}
TEXTS, REPLY = [PROMPT[:20], PROMPT[20:35], PROMPT[35:50]], PROMPT[50:54]
PICTURES = [picture(150, 97, 1), picture(53, 140, 2)]


def text_model(name):
    """Its template adds nothing to the messages."""
    model = tiny_projectors.text_model("gemma4v" if name == "gemma4v-large" else name)
    model.keys["tokenizer.chat_template"] = "{% for m in messages %}{{ m.content }}{% endfor %}"
    if name == "gemma3":  # as in the published models, which transformers relies on
        del model.keys["gemma3.final_logit_softcapping"]
    if name == "gemma4v-large":  # without per-layer embeddings, and with a window that holds an image
        model.set({"embedding_length_per_layer_input": 0, "attention.sliding_window": 80})
        for tensor in list(model.tensors):
            if "per_layer" in tensor or tensor.split(".")[-2] in ("inp_gate", "proj", "post_norm"):
                del model.tensors[tensor]
    return model


def write_pair(name, folder) -> Path:
    """The projector is where that of a pulled model would be."""
    tiny_projectors.build(name).write(folder / f"{name}.mmproj")
    return text_model(name).write(folder / f"{name}.gguf")


def part(thing) -> dict:
    if isinstance(thing, str):
        return {"type": "text", "text": thing}
    file = thing if isinstance(thing, bytes) else saved(thing)
    return {"type": "image_url", "image_url": {"url": data_url(file)}}


def user(*things) -> dict:
    return {"role": "user", "content": [part(thing) for thing in things]}


QUESTION = user(TEXTS[0], PICTURES[0], TEXTS[1], PICTURES[1], TEXTS[2])


def ask(server, *messages, **fields) -> tuple[dict, list]:
    """The timings, and for each token of REPLY the best ones with their log-probabilities."""

    body = {
        "messages": messages,
        "logprobs": True,
        "top_logprobs": 20,
        "temperature": 0,
        **saying(REPLY),
        **fields,
    }
    reply = server(CHAT, body)
    steps = reply["choices"][0]["logprobs"]["content"]
    assert len(steps) == len(REPLY)
    return reply["timings"], [
        {best["id"]: best["logprob"] for best in step["top_logprobs"]} for step in steps
    ]
