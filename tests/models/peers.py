"""Logits from other implementations, for record.py. No test needs them."""

import ctypes

import numpy as np


class Parameters(ctypes.Structure):
    """Room for either of llama.h's structs of parameters, as words."""

    _fields_ = (("words", ctypes.c_int32 * 128),)


class Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", ctypes.c_int32),
        *((name, ctypes.c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


class LlamaCpp:
    """The build inside the wheel xllamacpp, which exports the C API of llama.h."""

    VERSION = "2026.10.11549"
    # Words of llama_context_params in that version.
    N_CTX, N_THREADS, N_THREADS_BATCH, FLASH_ATTN_TYPE = 0, 7, 8, 13

    def __init__(self, path, context):
        import xllamacpp

        assert xllamacpp.__version__ == self.VERSION
        self.library = ctypes.CDLL(xllamacpp.xllamacpp.__file__)
        self.call("backend_init", None)
        settings = self.call("model_default_params", Parameters)
        self.model = self.handle("model_load_from_file", bytes(path), settings)
        self.vocab = self.handle("model_get_vocab", self.model)
        settings = self.call("context_default_params", Parameters)
        settings.words[self.N_CTX] = context
        settings.words[self.N_THREADS] = settings.words[self.N_THREADS_BATCH] = 1
        settings.words[self.FLASH_ATTN_TYPE] = 0  # it would add up values in halves
        self.context = self.handle("init_from_model", self.model, settings)

    def call(self, name, result, *arguments):
        function = self.library[f"llama_{name}"]
        function.restype = result
        return function(*arguments)

    def handle(self, name, *arguments):
        pointer = self.call(name, ctypes.c_void_p, *arguments)
        assert pointer, f"llama_{name} failed"
        return ctypes.c_void_p(pointer)

    def tokenize(self, text):
        ids = (ctypes.c_int32 * len(text))()
        count = self.call("tokenize", ctypes.c_int32, self.vocab, text, len(text), ids, len(ids), True, False)
        return ids[:count]

    def logits(self, tokens):
        ids, wanted = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
        batch = Batch(len(ids), token=ids.ctypes.data, logits=wanted.ctypes.data)
        assert self.call("decode", ctypes.c_int32, self.context, batch) == 0
        rows = self.call("get_logits", ctypes.POINTER(ctypes.c_float), self.context)
        shape = len(ids), self.call("vocab_n_tokens", ctypes.c_int32, self.vocab)
        return np.ctypeslib.as_array(rows, shape).copy()


# The parts of a GGUF tensor's name, and what transformers calls them in LFM3.
LFM3_NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "embedding_norm",
    "blk": "layers",
    "attn_norm": "operator_norm",
    "post_attention_norm": "post_operator_norm",
    "post_ffw_norm": "post_ffn_norm",
    "shortconv": "conv",
    "attn_output": "self_attn.o_proj",
    "attn_gate": "self_attn.g_proj",
    "ffn_gate": "feed_forward.w1",
    "ffn_down": "feed_forward.w2",
    "ffn_up": "feed_forward.w3",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
}


def lfm3_in_transformers(model, tokens):
    """For a tiny model of floats. That build of llama.cpp is older than this architecture."""
    import torch
    import transformers

    keys = {key.removeprefix("lfm3."): value for key, value in model.keys.items()}
    tensors = {name: torch.tensor(data) for name, (data, _) in model.tensors.items()}
    kv_heads, slides = keys["attention.head_count_kv"], keys["attention.sliding_window_pattern"]
    kinds = ["sliding_attention" if s else "full_attention" for s in slides]
    turning = (tensors.pop("rope_freqs.weight") == 1).float().mean().item()
    config = transformers.Lfm3Config(
        vocab_size=len(keys["tokenizer.ggml.tokens"]),
        hidden_size=model.width,
        intermediate_size=keys["feed_forward_length"],
        num_hidden_layers=model.layers,
        num_attention_heads=keys["attention.head_count"],
        num_key_value_heads=max(kv_heads),
        head_dim=keys["attention.key_length"],
        norm_eps=keys["attention.layer_norm_rms_epsilon"],
        conv_L_cache=keys["shortconv.l_cache"],
        sliding_window=keys["attention.sliding_window"],
        layer_types=[kind if heads else "conv" for kind, heads in zip(kinds, kv_heads, strict=True)],
        rope_parameters={
            "sliding_attention": {"rope_type": "default", "rope_theta": keys["rope.freq_base_swa"]},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": keys["rope.freq_base"],
                "partial_rotary_factor": turning,
            },
        },
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
    )
    peer = transformers.Lfm3ForCausalLM(config).eval()
    peer.model.load_state_dict(
        {
            ".".join(LFM3_NAMES.get(part, part) for part in name.split(".")): data[:, None]
            if ".conv." in name
            else data
            for name, data in tensors.items()
        }
    )
    with torch.no_grad():
        return peer(torch.tensor([tokens])).logits[0].numpy()
