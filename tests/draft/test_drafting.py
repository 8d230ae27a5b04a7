"""Drafts change nothing but the number of steps.

On `cpu` their lengths follow the clock, so whatever counts them there runs on that of scripted_steps.c.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from models.tiny_models import PROMPT
from server.serving import CHAT, Server, write_tool_model
from support import BUILD, SANITIZED, Wyrm

MODELS = ["qwen2", "gemma4", "qwen35", "lfm2-window"]
VERSE = PROMPT[:44]
# The verse is drafted well, and the mark after it is always wrong: the model puts a letter of its own there.
SONG = f"{VERSE}#{VERSE}#{VERSE[:40]}"
GRAMMAR = f'root ::= "{VERSE[40:]}" ([!$%&] "{VERSE}")+'
OFF = {"speculative.n_max": 0}


def hit_and_missed(timings):
    return 0 < timings["draft_n_accepted"] < timings["draft_n"]


@pytest.fixture
def scripted(tmp_path):
    return Wyrm(BUILD / "wyrm_scripted", tmp_path / "home")


@pytest.mark.parametrize("name", MODELS)
def test_the_library(tiny, tmp_path, name):
    assert "PASSED" in Wyrm(SANITIZED / "check_drafter_scripted", tmp_path)(tiny(name), "cpu").stderr


def test_the_library_on_opencl(tiny, tmp_path, compiled_kernels):
    assert "PASSED" in Wyrm(BUILD / "check_drafter", tmp_path / "home")(tiny("lfm2-window"), "opencl").stderr


@pytest.fixture
def run(wyrm, scripted, tiny):
    def of(*flags, name="qwen2", device="ref", steps="0.1"):
        common = ["-no-cnv", "--json", "--no-cache", "-t", 1, "-dev", device, "--ignore-eos"]
        program, env = scripted if device == "cpu" else wyrm, {"WYRM_SIM_STEPS": steps}
        return json.loads(program("run", tiny(name), *common, "-p", SONG, "-n", 120, *flags, env=env).text)

    return of


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sampling", [["--temp", 0], ["--temp", 5, "--seed", 1, "--repeat-penalty", 1.3]])
def test_run_with_a_grammar(run, name, sampling):
    flags = [*sampling, "--grammar", GRAMMAR]
    on, off = (run(*flags, "--draft", most, name=name, device="cpu") for most in (16, 0))
    assert on["tokens"] == off["tokens"] and len(on["tokens"]) == 120
    assert hit_and_missed(on["timings"]) and off["timings"]["draft_n"] == 0


@pytest.mark.parametrize("sampling", [["--dry-multiplier", 0.1, "--xtc-probability", 0.5], ["--mirostat", 2]])
def test_samplers_that_keep_state(run, sampling):
    test_run_with_a_grammar(run, "qwen2", [*sampling, "--temp", 5, "--seed", 1])


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
def test_the_clock_decides_lengths_on_the_cpu_and_nothing_else(run, name):
    scripts = ["0.1", "1.5", *(f"0.7 {seed}" for seed in range(1, 5))]
    flags = ["--temp", 0, "--grammar", GRAMMAR, "--spec-type", "ngram"]
    runs = [run(*flags, name=name, device="cpu", steps=steps) for steps in scripts]
    assert all(other["tokens"] == runs[0]["tokens"] for other in runs)
    cheap, dear, *stalling = (each["timings"]["draft_n"] for each in runs)
    assert dear < cheap and len(set(stalling)) > 1


@pytest.mark.parametrize("sampling", [["--temp", 0], ["--temp", 0.4, "--seed", 1]])
def test_a_real_model_copies(scripted, real_model, sampling):
    line = "The quick brown fox jumps over the lazy dog, and then it runs into the"
    prompt = f"1. {line} wood.\n2. {line} barn.\n3."
    flags = ["-no-cnv", "--json", "--no-cache", "-t", 1, "-dev", "cpu", "-n", 24, "-p", prompt, *sampling]
    on, off = (json.loads(scripted("run", real_model, *flags, "--draft", most).text) for most in (16, 0))
    assert on["tokens"] == off["tokens"] and on["timings"]["draft_n_accepted"] > 0


def test_with_shortlists(run, compiled_kernels):
    """A GPU returns only the best logits. Left to itself, a random model soon goes round in circles."""
    flags = ["--temp", 0, "--repeat-penalty", 1.01, "--repeat-last-n", 4, "-p", "AB", "-n", 80]
    on, off = (run(*flags, "--draft", most, name="gemma4", device="opencl") for most in (16, 0))
    assert on["tokens"] == off["tokens"] and on["timings"]["draft_n_accepted"] > 0


def test_the_flags_and_the_limits(run, wyrm, tiny):
    def drafted(*flags):
        timings = run("--grammar", GRAMMAR, "-n", 4, *flags)["timings"]
        assert timings["draft_n"] == timings["draft_n_accepted"]
        return timings["draft_n"]

    # Of four tokens, the first comes with the prompt and the last is never read.
    assert drafted() == drafted("--spec-type", "none", "--spec-type", "ngram-mod,ngram-cache") == 2
    assert drafted("--draft-max", 1) == drafted("-ub", 2) == drafted("-c", len(SONG) + 2) == 1
    assert drafted("--spec-type", "none") == drafted("--draft-min", 3) == drafted("-ub", 1) == 0
    assert "draft-mtp" in wyrm.fails("run", tiny("qwen2"), "--spec-type", "draft-eagle3", code=2)
    note = wyrm("run", tiny("qwen2"), "-no-cnv", "-p", SONG, "--grammar", GRAMMAR, "-n", 4).stderr
    assert "2 of 2 drafted tokens accepted" in note


def test_drafts_that_keep_missing_stop(run):
    anything = ["--temp", 100, "--min-p", 0, "--top-p", 1, "--seed", 1]
    noise = run("--grammar", "root ::= [ABC]+", *anything, "-n", 400, "-p", "A")
    assert 0 < noise["timings"]["draft_n"] < 20


@pytest.mark.parametrize("name", ["gemma4", "qwen35"])
def test_a_conversation(scripted, tiny, name):
    grammar = f'root ::= ("{VERSE}" [!$%&]){{2}} "{VERSE[:40]}"'

    def talk(*flags):
        lines = f"{SONG}\n/stats\nAgain\n/stats\n".encode()
        settings = ["--no-cache", "-t", 1, "-dev", "cpu", "--seed", 1, "--grammar", grammar]
        return scripted("chat", tiny(name), *settings, *flags, stdin=lines)

    on, off = talk(), talk("--draft", 0)
    assert on.text == off.text and on.text.count(VERSE) == 4
    assert "drafted tokens accepted" in on.stderr and "drafted" not in off.stderr


@pytest.fixture
def simulated(tiny, tmp_path):
    """Generates on a simulated GPU, and gives the result and the number of calls that the GPU took."""

    def of(name, gpu, *flags):
        env = {"WYRM_SIM_GPU": gpu, "WYRM_SIM_REPORT": str(tmp_path / "report")}
        common = ["-no-cnv", "--json", "--no-cache", "-t", 1, "-dev", "cpu:gpu", "--temp", 0, "--ignore-eos"]
        wyrm = Wyrm(BUILD / "wyrm_simulated", tmp_path / "home")
        result = wyrm("run", tiny(name), *common, "-p", SONG, "--grammar", GRAMMAR, "-n", 55, *flags, env=env)
        return json.loads(result.text), json.loads((tmp_path / "report").read_text())["gpu"]["calls"]

    return of


def test_the_clock_has_no_say_on_a_gpu(simulated):
    cheap, dear = (simulated("qwen2", f"pp={pp},tg=20")[0]["timings"] for pp in (2000, 10))
    assert (cheap["draft_n"], cheap["draft_n_accepted"]) == (dear["draft_n"], dear["draft_n_accepted"])
    assert hit_and_missed(cheap)


@pytest.mark.parametrize("name", ["gemma4", "lfm2-window"])
def test_a_fault_at_any_call_of_the_reply(simulated, name):
    expected, _ = simulated(name, "pp=200,tg=20", "--draft", 0)
    _, before = simulated(name, "pp=200,tg=20", "-n", 1)
    sound, calls = simulated(name, "pp=200,tg=20")
    assert hit_and_missed(sound["timings"])
    for call in range(before + 1, calls + 1):
        result, _ = simulated(name, f"pp=200,tg=20,fail={call}")
        assert (result["tokens"], result["device"]) == (expected["tokens"], "cpu"), call


@pytest.fixture(scope="module", params=MODELS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    model = write_tool_model(folder / "model.gguf", request.param)
    flags = ["-dev", "ref", "-c", 512, "--no-cache", "--slot-save-path", folder]
    with Server(Wyrm(BUILD / "wyrm", folder), model, *flags) as running:
        running.folder = folder
        yield running


def complete(server, **fields):
    body = {"prompt": SONG, "grammar": GRAMMAR, "n_predict": 80, "n_probs": 2, "seed": 1, "ignore_eos": True}
    return server("/completion", body | {"cache_prompt": False} | fields)


def essence(reply):
    keys = ["content", "completion_probabilities", "stop_type", "tokens_predicted", "tokens_evaluated"]
    return [reply[key] for key in keys]


@pytest.mark.parametrize("ending", [{}, {"stop": VERSE[41:43]}, {"temperature": 0, "presence_penalty": 1}])
def test_a_slot_holds_the_same_afterwards(server, ending):
    def ask(fields):
        server("/slots/0?action=erase", {})
        reply = complete(server, id_slot=0, cache_prompt=True, **ending, **fields)
        server("/slots/0?action=save", {"filename": "slot"})
        return reply, (server.folder / "slot").read_bytes()

    (on, on_file), (off, off_file) = ask({}), ask(OFF)
    assert essence(on) == essence(off) and on_file == off_file
    assert hit_and_missed(on["timings"]) and off["timings"]["draft_n"] == 0


def test_several_clients(server):
    requests = [{"seed": 1}, {"seed": 2, "stop": VERSE[20:24]}, {"seed": 3, "n_predict": 60}]
    alone = [essence(complete(server, **fields, **OFF)) for fields in requests]
    names = [f"spec_decode_num_{name}_tokens_total" for name in ("draft", "accepted")]
    before = [server.metric(name) for name in names]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda fields: complete(server, **fields), requests))
    assert [essence(reply) for reply in together] == alone
    for name, count, key in zip(names, before, ["draft_n", "draft_n_accepted"], strict=True):
        assert server.metric(name) - count == sum(reply["timings"][key] for reply in together)


def test_a_reasoning_budget_cuts_into_a_draft(wyrm, tmp_path):
    model = write_tool_model(tmp_path / "model.gguf", "qwen35")
    with Server(wyrm, model, "-dev", "ref", "--reasoning", "on", "--no-cache") as running:
        body = {"messages": [{"role": "user", "content": "A" * 60}], "logit_bias": {str(ord("A") - 33): 1000}}
        body |= {"reasoning_budget": 45, "max_tokens": 90, "logprobs": True}
        on, off = (running(CHAT, body | fields) for fields in ({}, {"speculative.type": "none"}))
    assert on["choices"] == off["choices"] and on["choices"][0]["message"]["reasoning_content"] == "A" * 45
    assert hit_and_missed(on["timings"]) and off["timings"]["draft_n"] == 0
