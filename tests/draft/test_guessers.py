"""Draft models and prediction heads from end to end, on the clock of scripted_steps.c."""

import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from draft import drafters
from draft.drafters import counting, heavy
from models import tiny_models
from server.serving import Server
from support import BUILD, SANITIZED, Wyrm

COMMON = ["--no-cache", "-t", 1, "-dev", "cpu"]
UNTIMED = {"WYRM_PROBE": "0"}
SAMPLED = ["--temp", 3, "--seed", 1, "--min-p", 0, "--top-p", 1]
# A model, and the file that drafts for it.
PAIRS = {
    "model": ("qwen3", "small qwen3"),
    "recurrent model": ("qwen35", "small qwen35"),
    "own head": ("qwen35 with head", None),
    "assistant": ("gemma4", "assistant"),
}


def build(name):
    if name == "assistant":
        embedding = tiny_models.build("gemma4").tensors["token_embd.weight"][0]
        return counting(drafters.assistant(tiny_models.WIDTH), embedding)
    if name == "useless":
        return counting(tiny_models.build("qwen3"), stride=2)
    m = counting(tiny_models.build(name.removeprefix("small ").split()[0]))
    if name.endswith("qwen35"):
        drafters.split_off_head(m)
    return m if name.startswith("small") else heavy(m, m.layers - (m.arch == "qwen35"))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guessers")
    return functools.cache(lambda name: build(name).write(folder / f"{name}.gguf"))


@pytest.fixture
def scripted(tmp_path):
    return Wyrm(BUILD / "wyrm_scripted", tmp_path / "home")


@pytest.fixture
def run(scripted, file):
    def of(model, drafter, *flags, steps="0.1", prompt="AB", env=None):
        named = ["-md", file(drafter)] if drafter else []
        words = ["-no-cnv", "--json", "--ignore-eos", "--temp", 0, "-p", prompt, "-n", 160, *COMMON, *named]
        result = scripted(
            "run", file(model), *words, *flags, env=UNTIMED | {"WYRM_SIM_STEPS": steps} | (env or {})
        )
        reply = json.loads(result.text)
        return reply["timings"] | {"tokens": reply["tokens"], "stderr": result.stderr}

    return of


def gain(on, off):
    assert on["tokens"] == off["tokens"] and off["draft_n"] == 0
    return off["predicted_ms"] / on["predicted_ms"]


@pytest.mark.parametrize("pair", PAIRS)
def test_fresh_text_is_faster_and_the_same(run, pair):
    on, off = (run(*PAIRS[pair], *flags) for flags in ([], ["--spec-type", "none"]))
    assert gain(on, off) > 3 and on["draft_n_accepted"] == on["draft_n"]
    on, off = (run(*PAIRS[pair], *SAMPLED, *flags) for flags in ([], ["--draft", 0]))
    assert gain(on, off) > 1.1 and on["draft_n_accepted"] < on["draft_n"]


@pytest.mark.parametrize(
    ("steps", "prompt"), [("0.1", "AB"), ("0.3", tiny_models.PROMPT * 5), ("0.7", "AB")], ids=range(3)
)
def test_a_useless_draft_model_costs_little(run, steps, prompt):
    on, off = (run("qwen3", "useless", "--draft", most, steps=steps, prompt=prompt) for most in (15, 0))
    assert gain(on, off) > 0.97 and on["draft_n"] > 0


def test_the_best_source_is_taken(run):
    off = run("qwen35 with head", None, "--draft", 0)
    assert run("qwen35 with head", None, "--spec-type", "ngram-mod")["draft_n"] == 0
    assert gain(run("qwen35 with head", "useless"), off) > 3
    # The verse is given once, and cannot be foreseen but by the n-grams.
    verse = tiny_models.PROMPT[:60]
    flags = ["--grammar", f'root ::= "{verse}"', "-n", 60]
    on, off = (run("qwen3", "small qwen3", *flags, "--draft", most, prompt=verse) for most in (15, 0))
    assert gain(on, off) > 2


def test_a_draft_model_sees_the_end_of_a_long_text(run):
    prompt = tiny_models.PROMPT * 3 + "AB"
    on, off = (run("qwen3", "small qwen3", "-cd", 64, "--draft", most, prompt=prompt) for most in (15, 0))
    assert gain(on, off) > 2.5


@pytest.mark.parametrize("name", ["qwen2", "gemma4", "qwen35"])
def test_guesses_leave_no_trace_in_a_draft_model(tiny, tmp_path, name):
    assert "PASSED" in Wyrm(SANITIZED / "check_small", tmp_path)(tiny(name)).stderr


@pytest.mark.parametrize("pair", ["recurrent model", "own head", "assistant"])
def test_several_clients_and_prompts_from_the_cache(scripted, file, pair, monkeypatch):
    monkeypatch.setenv("WYRM_PROBE", "0")
    model, drafter = PAIRS[pair]
    with Server(
        scripted, file(model), "-dev", "cpu", "-c", 512, *(["-md", file(drafter)] if drafter else [])
    ) as server:

        def ask(seed, **fields):
            prompt = tiny_models.PROMPT + "ABC"[seed]
            body = {"prompt": prompt, "n_predict": 80, "seed": seed, "temperature": 2, "return_tokens": True}
            return server("/completion", body | {"ignore_eos": True} | fields)

        alone = [ask(seed, **{"speculative.n_max": 0})["tokens"] for seed in range(3)]
        with ThreadPoolExecutor(3) as pool:
            assert [reply["tokens"] for reply in pool.map(ask, range(3))] == alone
        again = ask(0)
    assert again["tokens"] == alone[0] and again["timings"]["draft_n_accepted"] > 40


@pytest.mark.parametrize("pair", ["model", "own head", "assistant"])
@pytest.mark.parametrize("failing", ["-dev", "-devd"])
def test_either_device_may_fail(file, tmp_path, pair, failing):
    wyrm = Wyrm(BUILD / "wyrm_simulated", tmp_path / "home")
    model, drafter = PAIRS[pair]
    words = [
        "run",
        file(model),
        "-no-cnv",
        "--json",
        "--ignore-eos",
        "--temp",
        0,
        "-p",
        "AB",
        "-n",
        40,
        *COMMON,
    ]
    words += [*(["-md", file(drafter)] if drafter else []), "-devd", "cpu", failing, "gpu", "--draft-min", 2]
    report = tmp_path / "report"

    def reply(fault="", *flags):
        env = {
            "WYRM_SIM_GPU": f"pp=2000,tg=500{fault}",
            "WYRM_SIM_CPU": "pp=2000,tg=20",
            "WYRM_SIM_REPORT": str(report),
        }
        result = wyrm(*words, *flags, env=UNTIMED | env)
        return json.loads(result.text), result.stderr

    expected, _ = reply("", "--draft", 0)
    reply()  # the first start also checks the GPU
    sound, _ = reply()
    calls = json.loads(report.read_text())["gpu"]["calls"]
    assert sound["tokens"] == expected["tokens"] and sound["timings"]["draft_n_accepted"] > 10
    for call in range(calls - 4, calls + 1):
        result, warnings = reply(f",fail={call}")
        assert result["tokens"] == expected["tokens"] and "failed" in warnings, call


def test_a_pulled_head_is_found(scripted, file, tmp_path):
    model = shutil.copy(file("gemma4"), tmp_path / "mine.gguf")
    words = ["run", model, "-no-cnv", "-p", "AB", "-n", 40, "--temp", 0, *COMMON]
    assert "no prediction head" in scripted.fails(*words, "--spec-type", "draft-mtp")
    shutil.copy(file("assistant"), tmp_path / "mine.mtp")
    assert "drafted tokens accepted" in scripted(*words).stderr
    (tmp_path / "mine.mtp").write_text("notes")
    assert "going on without a drafter" in scripted(*words).stderr


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_sibling_drafts_only_if_the_stored_speeds_say_that_it_pays(wyrm, file, device):
    folder = wyrm.home / "models"
    folder.mkdir(parents=True)
    for size, name in [("1.7B", "qwen35"), ("135M", "small qwen3")]:
        shutil.copy(file(name), folder / f"HuggingFaceTB+SmolLM2-{size}-Instruct@Q8_0.gguf")

    def drafts(*flags, env=None):
        words = [
            "run",
            "smollm2-1.7b",
            "-no-cnv",
            "-p",
            "AB",
            "-n",
            30,
            "--temp",
            0,
            *COMMON,
            "-dev",
            device,
            "-ngl",
            0,
            *flags,
        ]
        return "drafts for it on cpu" in wyrm(*words, env=env).stderr

    assert not drafts(env=UNTIMED)
    drafts()
    stored = wyrm.home / "tuning/speeds.json"
    speeds = json.loads(stored.read_text())

    def store(rows, small_token, load=0.1):
        for record in speeds["speeds"]:
            assert len(record["reply_rows"]) == 4
            token = 0.1 if "qwen35" in record["model"] else small_token
            record.update(reply_rows=rows, reply_token=token, reply_depth=0, load=load)
        stored.write_text(json.dumps(speeds))

    store([1.1, 1.4, 2.5, 5], 0.01)
    assert drafts() and not drafts("--spec-type", "ngram")
    for dear in [([2, 4, 8, 16], 0.01), ([1.1, 1.4, 2.5, 5], 0.05), ([1.1, 1.4, 2.5, 5], 0.01, 60)]:
        store(*dear)
        assert not drafts()


def test_files_that_cannot_draft_are_refused(wyrm, file, tiny, tmp_path):
    other = tiny_models.build("qwen3")
    other.keys["tokenizer.ggml.tokens"][:2] = other.keys["tokenizer.ggml.tokens"][1::-1]
    unsuited = drafters.assistant()
    unsuited.set({"attention.sliding_window": 32})
    for model, drafter, cause in [
        ("qwen3", other.write(tmp_path / "other.gguf"), "the same tokens"),
        ("qwen3", file("assistant"), "head of another model"),
        ("gemma4", unsuited.write(tmp_path / "unsuited.gguf"), "head of another model"),
        ("qwen3", tmp_path / "absent.gguf", "absent.gguf"),
    ]:
        assert cause in wyrm.fails("run", tiny(model), "-md", drafter, "-p", "A")


def test_a_model_runs_without_its_damaged_head(wyrm, tmp_path):
    m = tiny_models.build("qwen35")
    del m.tensors["blk.4.nextn.hnorm.weight"]
    result = wyrm("run", m.write(tmp_path / "model.gguf"), "-no-cnv", "-p", "A", "-n", 2, "-v", *COMMON)
    assert "the prediction head is not used" in result.stderr
