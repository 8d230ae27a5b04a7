"""The real checkpoints, and the texts that they are compared on."""

from pathlib import Path

from text import vocabs

REPOSITORIES = {"smollm3": "HuggingFaceTB/SmolLM3-3B", "granite": "ibm-granite/granite-3.1-1b-a400m-instruct"}
RECORDING = Path(__file__).with_name("recorded.npz")
AWKWARD = vocabs.texts(200, seed=3)
TEXT = """\
The harbour froze in January 1895, and for six weeks the ferry could not leave. People walked across the ice \
instead, carrying bread, coal and letters to the island. "Il fait très froid," wrote a visitor from Paris.

def mean(values):
    if not values:
        raise ValueError("the list is empty")
    return sum(values) / len(values)

Question: A train covers 120 km in 1.5 hours. What is its average speed?
Answer: 120 / 1.5 = 80, so its average speed is 80 km per hour.
"""
