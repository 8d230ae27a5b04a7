"""`wyrm run` on raw prompts."""

import json
import signal
import subprocess

import numpy as np
import pytest
from cli.steering import saying
from models import tiny_models
from models.tiny_models import PROMPT, VOCABULARY


@pytest.fixture
def raw(wyrm, tiny):
    def run(*flags, model=None, **options):
        return json.loads(wyrm("run", model or tiny("qwen2"), "-no-cnv", "--json", *flags, **options).text)

    return run


@pytest.fixture
def logits(raw, tmp_path):
    def of(*flags, **options):
        raw("-n", 0, "--save-logits", tmp_path / "logits", *flags, **options)
        return np.fromfile(tmp_path / "logits", "<f4").reshape(-1, VOCABULARY)

    return of


def test_the_prompt_is_shown_unless_refused(wyrm, tiny):
    flags = ["run", "-m", tiny("qwen2"), "-no-cnv", "-p", r"A\tB", "--grammar", 'root ::= "cd"']
    assert wyrm(*flags).text == "A\tBcd\n"
    assert wyrm(*flags, "--no-escape").text == "A\\tBcd\n"
    quiet = wyrm(*flags, "--no-display-prompt", "--quiet")
    assert (quiet.text, quiet.stderr) == ("cd\n", "")


def test_a_later_flag_overrides_an_earlier_one(raw, tiny):
    result = raw("-p", "ABC", "-n", 9, "--n_predict=4", "--ignore-eos")
    assert (result["timings"]["prompt_n"], len(result["tokens"]), result["finish_reason"]) == (3, 4, "length")
    assert (
        raw("-m", tiny("llama"), "-p", "A", "-n", 1, "-dev", "gpu", "-dev", "ref", model="absent")["device"]
        == "ref"
    )


def test_a_seed_repeats_its_text(raw):
    def tokens(seed):
        return raw("-p", "A", "-n", 20, "--ignore-eos", "--temp", 2, "--seed", seed)["tokens"]

    assert tokens(1) == tokens(1) != tokens(2)


def test_the_files_sampling_defaults_apply_until_a_flag_is_given(raw, tmp_path):
    model = tiny_models.build("qwen2")
    model.keys["general.sampling.top_k"] = 1
    path = model.write(tmp_path / "greedy.gguf")
    flags = ["-p", "A", "-n", 20, "--ignore-eos", "--seed", 1]
    greedy = raw(*flags, "--temp", 0)["tokens"]
    assert raw(*flags, model=path)["tokens"] == greedy
    assert raw(*flags, "--top-k", 40, model=path)["tokens"] != greedy


def test_saved_logits_have_a_row_for_each_token_whatever_the_batch(raw, logits):
    whole = logits("-p", PROMPT[:37])
    assert len(whole) == 37
    assert np.array_equal(whole, logits("-p", PROMPT[:37], "-ub", 8))
    assert raw("-p", PROMPT[:37], "-n", 1, "--temp", 0)["tokens"] == [whole[-1].argmax()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_prompt_file_as_people_save_it(logits, tmp_path, encoding, newline):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "prompt").write_bytes(f"{mark}é😀{newline}\\n{newline}".encode(encoding))
    assert np.array_equal(logits("-f", tmp_path / "prompt"), logits("--no-escape", "-p", "é😀\n\\n"))


def test_a_prompt_from_standard_input_or_byte_for_byte(raw):
    assert raw("-n", 0, stdin=b"AB\r\n")["timings"]["prompt_n"] == 2
    assert raw("-n", 0, "-bf", "-", stdin=b"\xffB\r\n")["timings"]["prompt_n"] == 4


def test_bad_input_gives_one_line(wyrm, tiny, tmp_path):
    (tmp_path / "latin1").write_bytes(b"one\ncaf\xe9")
    (tmp_path / "huge").write_bytes(b"A" * 2000000)
    (tmp_path / "text.gguf").write_text("not a model, but long enough to have a header")
    (tmp_path / "cut.gguf").write_bytes(tiny("qwen2").read_bytes()[:-1000])
    for flags, cause in [
        (["-m", tmp_path / "absent.gguf"], "absent.gguf"),
        (["-m", tmp_path / "text.gguf"], "GGUF"),
        (["-m", tmp_path / "cut.gguf"], "cut.gguf"),
        (["-m", tmp_path], str(tmp_path)),
        (["-p", PROMPT, "-c", 64], "the context holds 64"),
        (["-f", tmp_path / "huge"], "2000000 bytes"),
        (["-p", ""], "empty"),
        (["-f", tmp_path / "absent"], "absent"),
        (["-f", tmp_path / "latin1"], "line 2"),
        (["--save-logits", "/dev/full"], "/dev/full"),
    ]:
        for mode in "-no-cnv", "-st":
            prompt = [] if flags[0] in ("-p", "-f") else ["-p", "ABC"]
            assert cause in wyrm.fails("run", tiny("qwen2"), mode, *prompt, "-n", 1, *flags)


@pytest.mark.parametrize("name", ["qwen2", "qwen35"])
@pytest.mark.parametrize("mode", ["-no-cnv", "-cnv"])
def test_a_second_run_finds_its_prompt_cached(raw, tiny, name, mode):
    flags = [mode, "-p", PROMPT, "-n", 8, "--temp", 0]
    cold, warm, uncached = (raw(*flags, *more, model=tiny(name)) for more in ([], [], ["--no-cache"]))
    assert warm["timings"]["cache_n"] >= len(PROMPT) - 1
    assert cold["timings"]["cache_n"] == uncached["timings"]["cache_n"] == 0
    assert cold["tokens"] == warm["tokens"]


def test_a_full_context_ends_the_text(wyrm, tiny):
    done = wyrm("run", tiny("qwen2"), "-no-cnv", "-p", PROMPT[:60], "-c", 64, "--ignore-eos", "--json")
    assert len(json.loads(done.text)["tokens"]) == 5
    assert "context of 64 tokens is full" in done.stderr


def test_a_schema_holds(raw):
    schema = {
        "type": "object",
        "properties": {"n": {"enum": [1, 2]}},
        "required": ["n"],
        "additionalProperties": False,
    }
    assert json.loads(raw("-p", "A", "-j", json.dumps(schema))["content"]) in ({"n": 1}, {"n": 2})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_a_status_not_a_signal(wyrm, tiny, number):
    command = [wyrm.path, "run", tiny("qwen2"), "-no-cnv", "-p", "A", "--ignore-eos"]
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "pipesize": 4096,
    }  # too small for it to finish
    child = subprocess.Popen([*command, "--seed", "1"], env=wyrm.environment(), bufsize=0, **pipes)
    for _ in "Ax":  # the prompt, and the first of the reply
        child.stdout.read(1)
    child.send_signal(number)
    assert child.communicate()[1] == b"wyrm: interrupted\n"
    assert child.returncode == 1


def test_the_engines_flags_leave_the_text_alone(raw, tiny):
    flags = ["-p", PROMPT[:20], "-n", 8, "--temp", 0, "--ignore-eos", "-dev", "none"]
    extra = "-t 2 -tb 1 --cpu-strict 1 --poll 0 --no-repack --mlock --n-cpu-moe 1 -ngl 99 "
    extra += "-b 16 -ub 8 -fa -lm mmap"
    model = tiny("qwen3moe")
    assert raw(*flags, *extra.split(), model=model)["tokens"] == raw(*flags, model=model)["tokens"]


def test_profile_and_the_list_of_devices(wyrm, tiny):
    flags = ["-no-cnv", "-p", "AB", "-n", 4, "--ignore-eos", "--draft", 0, "--profile"]
    report = wyrm("run", tiny("qwen2"), *flags).stderr
    prompt, generation = (line.split() for line in report.splitlines() if line.startswith("head "))
    assert int(generation[3]) == 3 * int(prompt[3]) > 0
    assert {"cpu", "ref"} <= {line.split()[0] for line in wyrm("run", "--list-devices").text.splitlines()}


@pytest.mark.parametrize("mode", ["-no-cnv", "-cnv"])
def test_output_cut_off_under_a_schema_is_a_failure(wyrm, tiny, mode):
    command = ["run", tiny("qwen2"), mode, "A", "--no-display-prompt", "--temp", 0]
    value = "LONG" * 20
    schema = ["-j", json.dumps({"const": value})]
    for flags, remedy in (["-n", 9], "raise -n"), (["-c", 64], "raise -c"), (["-r", "GL"], "leave out -r"):
        assert remedy in wyrm(*command, *schema, *flags, code=1).stderr
    assert json.loads(wyrm(*command, *schema, "-n", 9, "--json", code=1).text)["finish_reason"] == "length"
    assert json.loads(wyrm(*command, *schema, "-n", len(value) + 2).text) == value
    assert wyrm(*command, *saying(value), "-n", 4).text == "LONG\n"


@pytest.mark.parametrize("mode", ["-no-cnv", "-cnv"])
def test_a_reply_ends_at_a_reverse_prompt(raw, mode):
    flags = [mode, "A", *saying("one\ntwo\\nthree"), "-r", "three", "-r", r"\n"]
    assert (raw(*flags)["content"], raw(*flags)["finish_reason"]) == ("one", "stop")
    assert raw(*flags, "--no-escape")["content"] == "one\ntwo"


def test_a_bias_favours_or_bans_a_token(raw, wyrm, tiny):
    flags = ["A", "-n", 3, "--temp", 0]
    first = raw(*flags)["tokens"][0]
    assert first not in raw(*flags, "-l", f"{first}-inf")["tokens"]
    assert raw(*flags, "-l", "66+100", "--logit-bias", "67+200.5")["tokens"] == [67] * 3
    for bias in "66", "66+", "+1", "66+1x", "66+nan", "66+inf", f"{VOCABULARY}+1", f"{2**32 + 66}+1":
        wyrm.fails("run", tiny("qwen2"), "-no-cnv", *flags, "-l", bias, code=2)
