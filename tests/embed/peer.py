"""llama.cpp's server, for recordings and for the checks on real weights. No other test needs it."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request

import numpy as np


class LlamaServer:
    def __init__(self, program, model, *flags, ranks=False):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        command = [program, "-m", model, "--host", "127.0.0.1", "--port", self.port, "-c", 512, "-np", 1]
        command += ["--reranking" if ranks else "--embeddings", "--log-disable", *flags]
        self.process = subprocess.Popen(list(map(str, command)))

    def __enter__(self):
        while self.process.poll() is None:
            try:
                self.ask("/health")
                return self
            except urllib.error.URLError:
                time.sleep(0.1)
        raise RuntimeError("llama-server did not start")

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def ask(self, path, body=None):
        data = body and json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}{path}", data) as reply:
            return json.load(reply)

    def embed(self, texts):
        return np.array([item["embedding"] for item in self.ask("/v1/embeddings", {"input": texts})["data"]])

    def rank(self, query, texts):
        results = self.ask("/v1/rerank", {"query": query, "documents": texts})["results"]
        return np.array([r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])])
