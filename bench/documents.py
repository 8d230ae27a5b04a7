#!/usr/bin/env python3
"""Measures --docs, and prints a Markdown table.

    documents.py speed EMBEDDER [--files N] [--words N] [--work FOLDER] [--threads N] [--wyrm PATH]
    documents.py quality EMBEDDER [--work FOLDER] [--threads N] [--wyrm PATH]

speed indexes a folder of generated notes, and then times whole processes on it. Memory is the peak beyond
that of the same chat without --docs, so it includes the embedder. quality asks questions about wyrm's own
manual; they and their answers are model-labelled. A tiny model replies, since only the search counts.
With --work, the notes and the index are kept there, and a later run does not index again.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tools"))

import shaped_model  # noqa: E402

ROUNDS = 5
# Each with words that a passage which answers it must have.
QUESTIONS = {
    "How do I get rid of the program again?": "uninstall.sh",
    "Can I show it a picture from my camera?": "--image",
    "My phone gets too hot. Can it slow down?": "sustained",
    "How do I make the server start when the phone boots?": "termux-boot|Termux:Boot",
    "Who is allowed to talk to the server?": "wyrm key",
    "What happens if the graphics driver crashes halfway through a reply?": "takes? over|recover",
    "Why is the second request with the same prompt faster?": "prompt cache|wyrm cache",
    "How can a small model speed up a big one?": "draft model",
    "How do I force the output to be valid JSON?": "--json-schema|response_format",
    "Does it work with a model that is bigger than my RAM?": "from storage",
    "How do I resume a download that broke off?": "resum",
    "How do I keep a conversation for later?": "/save",
    "How do I score which document answers a query best?": "rerank",
    "How do I use it with Claude Code?": "connect claude|ANTHROPIC_BASE_URL",
    "What is WYRMSLOT?": "WYRMSLOT",
    "What does --embd-separator do?": "--embd-separator",
    "What is HF_TOKEN sent to?": "HF_TOKEN",
    "Is HEIC supported?": "HEIC",
    "What is WYRM_DRIVER_TIMEOUT for?": "WYRM_DRIVER_TIMEOUT",
    "What is the default of --max-queue?": "--max-queue",
}


@dataclass
class Run:
    seconds: float
    mib: float
    output: str

    def logged(self, what: str) -> list[float]:
        return [float(ms) for ms in re.findall(rf"{what} ([\d.]+) ms", self.output)]


def chat(args: argparse.Namespace, lines: list[str], *flags: object) -> Run:
    """A child's peak begins at its parent's size, so it is read from the chat itself, before it ends."""
    command = [args.wyrm, "chat", args.work / "tiny.gguf", "-dev", "cpu", "-t", args.threads, "-c", 16384]
    command += ["-n", 0, "--no-cache", "--no-server", "-v", *flags]
    env = os.environ | {"WYRM_HOME": str(args.work / "home")}
    start, output, pipe = time.perf_counter(), "", subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdin=pipe, stderr=pipe, env=env, text=True) as process:
        assert process.stdin and process.stderr
        print(*lines, "/stats", sep="\n", file=process.stdin, flush=True)
        while not (line := process.stderr.readline()).startswith("context:"):
            output += line or sys.exit(output)
        seconds = time.perf_counter() - start
        kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
        process.communicate()
    return Run(seconds, int(kib) / 1024, output)


def write_notes(folder: Path, count: int, length: int) -> None:
    words, rng = (ROOT / "tools/prose.txt").read_text().split(), random.Random(1)
    for i in range(count):
        (folder / str(i % 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{i % 100}/{i}.txt").write_text(" ".join(rng.choices(words, k=length)))


def speed(args: argparse.Namespace) -> dict[str, str]:
    folder, figures = args.work / "notes", {}
    flags = ["--docs", folder, "--embedder", args.embedder, "--passages", 1]
    plain = chat(args, list(QUESTIONS))
    if not folder.exists():
        write_notes(folder, args.files, args.words)
        first = chat(args, [], *flags)
        figures["First indexing"] = f"{first.seconds:.0f} s, {first.mib - chat(args, []).mib:.0f} MiB"
        chat(args, [], *flags)  # the newest files are read once more, since their dates prove nothing yet
    ready = statistics.median(chat(args, [], *flags).seconds for _ in range(ROUNDS))
    figures["From the start until an unchanged folder is ready"] = f"{ready:.2f} s"
    asked = chat(args, list(QUESTIONS), *flags)
    for name, what in ("A search", "search took"), ("Looking for changes before each", "was ready in"):
        times = asked.logged(what)
        figures[name] = f"{statistics.median(times):.0f} ms, at most {max(times):.0f}"
    figures["Memory while searching"] = f"{asked.mib - plain.mib:.0f} MiB"
    (folder / "0/0.txt").write_text(f"Changed at {time.time()}.")
    figures["Until it is ready after one file has changed"] = f"{chat(args, [], *flags).seconds:.2f} s"
    return figures


def quality(args: argparse.Namespace) -> dict[str, str]:
    folder = args.work / "manual"
    shutil.copytree(ROOT / "docs", folder, dirs_exist_ok=True)
    saved = [args.work / f"{i}.json" for i in range(len(QUESTIONS))]
    for path in saved:
        path.unlink(missing_ok=True)
    turns = [[question, f"/save {path}", "/clear"] for question, path in zip(QUESTIONS, saved, strict=True)]
    chat(args, [line for turn in turns for line in turn], "--docs", folder, "--embedder", args.embedder)
    places = []
    for (question, answer), path in zip(QUESTIONS.items(), saved, strict=True):
        message = json.loads(path.read_text())["messages"][0]["content"].removesuffix(question)
        passages = re.split(r"^\[\S+, lines? [\d-]+\]$", message, flags=re.M)[1:]
        places.append(next((i for i, text in enumerate(passages, 1) if re.search(answer, text)), 0))
        print(places[-1] or "-", question, file=sys.stderr)
    return {
        f"An answer among the first {most}": f"{sum(0 < place <= most for place in places)} of {len(places)}"
        for most in (1, 3, 5)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "quality"])
    parser.add_argument("embedder", type=Path)
    parser.add_argument("--files", type=int, default=10000)
    parser.add_argument("--words", type=int, default=20)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--wyrm", type=Path, default=ROOT / "build/wyrm")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        args.work = (args.work or Path(temporary)).resolve()
        args.work.mkdir(exist_ok=True)
        shaped_model.write_model("tiny", "q4_0", args.work / "tiny.gguf")
        figures = (speed if args.what == "speed" else quality)(args)
    print(
        "| What | Result |\n|---|---|",
        *(f"| {name} | {value} |" for name, value in figures.items()),
        sep="\n",
    )


if __name__ == "__main__":
    main()
