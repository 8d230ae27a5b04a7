"""The first-run check, the tuner and the cost of a step, on an emulated Adreno."""

import json

import logits
import pytest
import shaped_model
from models import tiny_models
from models.record import worst_row_error

PROMPT = tiny_models.PROMPT[:21]
RUN = ["-no-cnv", "--no-cache", "--temp", 0, "--ignore-eos", "-c", 256, "-ub", 20, "--draft", 0]


@pytest.fixture
def read(adreno, tiny_model, tmp_path):
    """Reads a batch of 20 and then one row, checks the logits against `ref`'s, and returns the warnings."""

    def saved(device, *flags, **settings):
        path = tmp_path / "logits.bin"
        result = adreno(
            "run",
            tiny_model,
            *RUN,
            "-p",
            PROMPT,
            "-n",
            0,
            "--save-logits",
            path,
            "-dev",
            device,
            *flags,
            **settings,
        )
        warnings = [line for line in result.stderr.splitlines() if not line.startswith(("prompt", "reply"))]
        return logits.read_saved(path, len(PROMPT)), warnings

    expected, _ = saved("ref")

    def checked(*flags, device="opencl", **settings):
        got, warnings = saved(device, *flags, **settings)
        assert worst_row_error(got, expected) < 0.05  # int8 activations; a wrong kernel is off by about 1
        return warnings

    return checked


@pytest.mark.parametrize(
    ("fault", "faulty", "variant", "cause"),
    [
        ("argument 1 -32", "gemm -DDOT=1", "gemm_int8", "instead of"),
        ("edge", "gemm -DWIDTH=64", "gemm_int8", "is nan"),
        ("launch", "gemv -DLANES=128", "gemv_int8", "could not launch"),
        ("lanes", "flash -DLANES=256", "flash", "does not fit"),
        ("build", " -DWIDTH=64", "gemm_int8", "cannot build"),
        ("edge", "cut_squares ", "two_gemm_wave", "head"),
    ],
)
def test_a_faulty_variant_is_skipped_with_one_line_and_remembered(
    adreno, read, fault, faulty, variant, cause
):
    warnings = [line for line in read(fault=fault, faulty=faulty) if f"variant {variant} " in line]
    assert len(warnings) == 1 and cause in warnings[0]
    assert read(fault=fault, faulty=faulty) == []
    assert adreno.count("compile") == 0


def test_the_faults_would_otherwise_reach_the_logits(read):
    with pytest.raises(AssertionError, match=r"assert .* < 0\.05|not finite"):
        read("--kernels", "gemm_int8", fault="argument 1 -32", faulty="gemm -DDOT=1")


def test_when_no_variant_passes_auto_falls_back_until_verify(adreno, read, tiny_model):
    command = ["run", tiny_model, *RUN, "-p", "A", "-n", 1, "-dev", "gpu"]
    refusal = adreno(*command, code=1, fault="edge", faulty="flash ").stderr
    assert "no kernel variant for 'attention' works" in refusal
    assert "earlier run" in adreno(*command, code=1).stderr
    adreno("verify", "-dev", "ref", "--case", "norm groups")
    adreno(*command)
    (adreno.home / "devices" / "variants").unlink()
    warnings = read(device="auto", fault="edge", faulty="flash ")
    assert len(warnings) == 1 and "using the CPU: no kernel variant" in warnings[0]


def test_a_second_start_compiles_and_checks_nothing_until_the_driver_changes(adreno, read):
    (adreno.home / "kernels").unlink()
    assert read() == []
    first = adreno.count("launch")
    assert adreno.count("compile") > 0
    read()
    assert adreno.count("compile") == 0 and adreno.count("launch") < first / 2
    read(model=740)
    assert adreno.count("compile") > 0 and adreno.count("launch") == first


@pytest.mark.parametrize("damage", [b"", b"wyrm ledger 2\n", b"wyrm ledger 1\n\xff\0 passed\n0123"])
def test_a_damaged_or_foreign_record_only_costs_the_checks(adreno, read, damage):
    (adreno.home / "devices").mkdir()
    for name in "variants", "tuned":
        (adreno.home / "devices" / name).write_bytes(damage)
    assert read() == []
    first = adreno.count("launch")
    read()
    later_release = damage == b"wyrm ledger 2\n"  # its file is left alone, so the checks are made every time
    assert (adreno.count("launch") < first / 2) != later_release
    assert ((adreno.home / "devices" / "variants").read_bytes() == damage) == later_release


def test_a_decode_step_waits_once_and_neither_allocates_nor_binds(adreno, tiny_model):
    def counts(tokens, *flags):
        text = adreno("run", tiny_model, *RUN, "-p", "ABC", "-n", tokens, "-dev", "opencl", *flags).text
        return text, [adreno.count(event) for event in ("wait", "allocate", "bind", "compile", "replay")]

    counts(1)
    texts = []
    for flags, replays in ([], True), (["--kernels=-recorded"], False):
        (_, few), (text, many) = counts(2, *flags), counts(12, *flags)
        *extra, replayed = (b - a for a, b in zip(few, many, strict=True))
        assert extra == [10, 0, 0, 0] and (replayed >= 10) == replays
        texts.append(text)
    assert texts[0] == texts[1]


def test_recordings_follow_a_cache_that_grows(adreno):
    """The products earn recordings their trust, and the attention case then outgrows its first 8 pages."""
    assert " 0 failed" in adreno("gpu", "--default", "--case", "Q4_0", program="check_kernels").text
    assert "replay\nlaunch flash" in "\n".join(adreno.journal)


def test_a_replay_that_is_wrong_is_not_used(adreno, read):
    case = ["gpu", "--default", "--case", "head capped"]
    warnings = adreno(*case, program="check_kernels", fault="replay", faulty="gemv ").stderr.splitlines()
    assert len(warnings) == 1 and "not using recorded queues" in warnings[0]
    assert read() == [] and adreno.count("replay") == 0


def test_a_replay_that_is_wrong_does_not_reach_the_logits(adreno, read):
    (warning,) = read(fault="replay", faulty="gemv ")
    assert "not using recorded queues" in warning
    assert adreno.count("replay") == 2  # those of the check: in its child process, and again to say so
    assert read() == [] and adreno.count("replay") == 0


def test_hints_are_asked_for_but_not_needed(adreno, read):
    read(traits="no-hints")
    read()
    assert adreno.count("hint 40C2=40C3") and adreno.count("hint 40C9=40CC")


def test_an_adreno_is_known_by_its_driver_alone(adreno, read):
    """Its on-chip memory is laid out by a model number, so that is left alone."""
    assert read(traits="nameless") == []
    assert adreno.count("launch gemm", "-DADRENO", "-DWIDTH=64")
    assert "gemm_wave" not in adreno("gpu", "--list", program="check_kernels", traits="nameless").text


def test_private_memory_is_logged_once_for_each_program(read):
    assert not [line for line in read("-v") if "private memory" in line]
    lines = [line for line in read("-v", fault="spill", faulty="stage ") if "private memory" in line]
    assert len(lines) == 1 and "the kernel stage takes 512 bytes of private memory" in lines[0]


def test_flash_attention_chooses_the_prompts_kernels(adreno, read):
    for setting, unfused in ("on", False), ("off", True), ("auto", True):
        read("-fa", setting)
        assert bool(adreno.count("launch weigh")) == unfused


def test_an_untuned_adreno_races_the_prompt_variants_once(adreno, clock, tmp_path, monkeypatch):
    monkeypatch.setitem(shaped_model.SHAPES, "wide", ("qwen2", 2, 256, 1024, 4, 2, 64, 1024, True))
    shaped_model.write_model("wide", "q4_0", tmp_path / "wide.gguf")

    def launched(**settings):
        flags = ["-dev", "opencl", "-p", 128, "-n", 0, "-r", 1, "-ub", 128, "-fa", "on", "--no-warmup"]
        adreno("bench", tmp_path / "wide.gguf", *flags, env=clock.given_to(), **settings)
        return {line.split()[1] for line in adreno.journal if line.startswith("launch gemm_")}

    # Only gate and up are large enough to race or to follow the winner. Each driver has a race of its own.
    # Those that are not slowed tie by the held clock, so any of them may win.
    for model, slow, winners in [
        (750, "gemm ", [{"gemm_wave_int8"}, {"gemm_wave"}]),
        (740, "gemm_wave_int8 ", [set(), {"gemm_wave"}]),
    ]:
        assert launched(model=model, fault="slow", faulty=slow) == {"gemm_wave_int8", "gemm_wave"}
        assert launched(model=model) in winners


def test_the_tuner_stores_the_fastest_variant_that_is_right(adreno, read, tiny_model):
    # Banned variants cost no compiling. The first choice does nothing, and so would be the fastest.
    banned = [
        "gemm_int8_long",
        "gemm_wave_int8",
        "gemm_wave",
        "gemm_half",
        "gemm_float",
        "few_float",
        "gemv_float",
    ]
    banned += ["few_int8_wide", "gemv_int8_wide", "gemv_image", "gemv_staged", "gemv_fitted", "flash_fitted"]
    few = "--kernels=" + ",".join(f"-{name}" for name in banned)
    command = ["tune", tiny_model, "-c", 256, "-ub", 20, "--seconds", 3600, few]
    report = json.loads(adreno(*command, "--json", fault="edge", faulty="gemm -DDOT=1 -DWIDTH=64").text)
    assert report["device"] == "gpu" and report["name"] == "Adreno(TM) 750"
    failed = set()
    for job in report["kernels"]:
        timed = {v["name"]: v["seconds"] for v in job["variants"] if "seconds" in v}
        failed |= {v["name"] for v in job["variants"] if "error" in v}
        assert len(timed) > 1 and 0 < 0.9 * timed[job["chosen"]] <= min(timed.values())
    assert failed == {"gemm_int8"}
    assert {job["rows"] for job in report["kernels"]} == {1, 5, 20}

    stored = adreno.home / "devices" / "tuned"
    header, *lines = stored.read_text().splitlines()
    assert header == "wyrm ledger 1"
    assert [line.split()[1] for line in lines] == [job["chosen"] for job in report["kernels"]]
    # Which is fastest varies, so a winner that no untuned run would use shows that winners are obeyed.
    stored.write_text("".join([f"{header}\n", *(f"{line[:16]} gemm_wave/256\n" for line in lines)]))
    assert read() == [] and adreno.count("launch gemm_wave", "-DLANES=256")


def test_tune_shows_a_table_and_tries_fewer_kernels_when_time_is_short(adreno, tiny_model):
    command = [
        "tune",
        tiny_model,
        "-ub",
        1,
        "-ngl",
        1,
        "--kernels=-gemv_fitted,-gemv_int8_wide,-gemv_image,-gemv_staged",
        "--seconds",
    ]
    table = adreno(*command, 3600).text
    assert "gemv_" in table and "Stored for Adreno(TM) 750" in table
    winners = (adreno.home / "devices" / "tuned").read_text()
    report = json.loads(adreno(*command, "0.001", "--json").text)
    assert report["kernels"] == [] and report["devices"][0]["reply_token"] > 0
    assert (adreno.home / "devices" / "tuned").read_text() == winners
