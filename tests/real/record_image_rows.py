#!/usr/bin/env python3
"""Rewrite image_rows.npz: the rows that transformers makes of a picture with SmolVLM, in float32.

Needs torch and transformers 5.17, and downloads the checkpoint unless FOLDER holds it under its repository's
name. Run it from the repository's root as

    PYTHONPATH=tests:tools python tests/real/record_image_rows.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from real.check_image_rows import RECORDING, REPOSITORY, mixed, sample_picture
from transformers import AutoModel, Idefics3ImageProcessorPil


def main():
    source = Path(sys.argv[1]) / REPOSITORY.split("/")[1] if sys.argv[1:] else REPOSITORY
    model = AutoModel.from_pretrained(source, dtype=torch.float32)
    processor = Idefics3ImageProcessorPil.from_pretrained(source, size={"longest_edge": 1024})
    tiles = processor([[sample_picture()]], return_tensors="pt").pixel_values[0]
    with torch.no_grad():
        rows = model.connector(model.vision_model(tiles).last_hidden_state).flatten(0, 1)
    np.savez_compressed(RECORDING, rows=mixed(rows.numpy()).astype(np.float16))


if __name__ == "__main__":
    main()
