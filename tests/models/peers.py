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
