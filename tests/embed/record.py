"""Rewrites recorded.npz: what transformers makes of the tiny BERTs, and llama.cpp of the other tiny models.

Needs torch, transformers 5.17 and llama.cpp b9222. Run it from the repository's root as

    PYTHONPATH=tests:tools python tests/embed/record.py PATH/TO/llama-server
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from embed.peer import LlamaServer
from embed.tiny_encoders import BERTS, BUILDERS, QUERY, RECORDED, TEXTS, unit
from tokenizers import Tokenizer


def in_transformers(source):
    tokenizer = Tokenizer.from_str(json.dumps(source.tokenizer))
    model = getattr(transformers, source.config["architectures"][0])(transformers.BertConfig(**source.config))
    model.eval().load_state_dict({name: torch.tensor(values) for name, values in source.weights.items()})
    results = []
    for text in TEXTS:
        read = tokenizer.encode(text) if source.pooling else tokenizer.encode(QUERY, text)
        with torch.no_grad():
            out = model(input_ids=torch.tensor([read.ids]), token_type_ids=torch.tensor([read.type_ids]))[0][
                0
            ]
        results.append({None: out, "cls_token": out[0], "mean_tokens": out.mean(0)}[source.pooling].numpy())
    return unit(np.array(results)) if source.pooling else np.array(results)


def in_llama_cpp(program, name):
    with tempfile.TemporaryDirectory() as folder:
        path = BUILDERS[name]().write(Path(folder) / "tiny.gguf")
        with LlamaServer(program, path, "-fa", "off", "-t", 1, ranks="rank" in name) as peer:
            return peer.rank(QUERY, TEXTS)[:, None] if "rank" in name else peer.embed(TEXTS)


if __name__ == "__main__":
    recorded = {name: in_transformers(source) for name, source in BERTS.items()}
    recorded |= {name: in_llama_cpp(sys.argv[1], name) for name in BUILDERS}
    np.savez_compressed(RECORDED, **{name: values.astype(np.float32) for name, values in recorded.items()})
