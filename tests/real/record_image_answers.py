"""Rewrites image_answers.json: SmolVLM's greedy answers in transformers 5.17, in float32.

PYTHONPATH=tests:tools python tests/real/record_image_answers.py [CHECKPOINT]
"""

import json
import sys

import torch
from images.pictures import as_pillow_sees
from real.scenes import MOST_TOKENS, RECORDING, REPOSITORY, cases
from transformers import AutoModelForImageTextToText, AutoProcessor


def main():
    source = sys.argv[1] if sys.argv[1:] else REPOSITORY
    processor = AutoProcessor.from_pretrained(source, backend="pil")
    model = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
    recorded = {}
    for name, (files, question, _, side) in cases().items():
        content = [*({"type": "image"} for _ in files), {"type": "text", "text": question}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        images = [as_pillow_sees(file) for file in files]
        inputs = processor(text=text, images=[images], size={"longest_edge": side}, return_tensors="pt")
        length = inputs.input_ids.shape[1]
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=MOST_TOKENS)[0, length:]
        recorded[name] = {"prompt": length, "answer": processor.decode(tokens, skip_special_tokens=True)}
    RECORDING.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
