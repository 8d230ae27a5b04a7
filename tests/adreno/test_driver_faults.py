"""A GPU that fails or stops answering costs an error or a change of device, never the process."""

import json
import re

BENCH = ["-dev", "opencl", "-p", 0, "-n", 3, "-r", 1, "-c", 256, "-ub", 1, "--no-warmup"]
RUN = [
    "-no-cnv",
    "--no-cache",
    "--draft",
    0,
    "--temp",
    0,
    "--ignore-eos",
    "-c",
    256,
    "-ub",
    1,
    "-p",
    "a",
    "--json",
]


def waits_after_launches(adreno) -> list[int]:
    """For each launch of the last run, the number of the wait that followed it."""
    numbers, waits = [], 0
    for line in adreno.journal:
        waits += line == "wait"
        if line.startswith("launch "):
            numbers.append(waits + 1)
    return numbers


def test_a_hang_in_a_load_a_step_or_an_unload_ends(adreno, clock, tiny_model):
    adreno("bench", tiny_model, *BENCH)
    adreno("bench", tiny_model, *BENCH)
    waits = adreno.count("wait")
    last_step = waits_after_launches(adreno)[-1]
    for hang, env, seconds in (1, {}, 60), (last_step, {"WYRM_GPU_TIMEOUT": "40"}, 40):
        result = adreno("bench", tiny_model, *BENCH, hang=hang, env=clock.given_to(env), code=1)
        assert result.stdout == b"" and f"Adreno(TM) 750 hung (no answer in {seconds} s)" in result.stderr
        assert adreno.journal[-1] == "hang"
    assert last_step < waits
    assert "tg3" in adreno("bench", tiny_model, *BENCH, hang=last_step + 1, env=clock.given_to()).text
    assert adreno.count("hang") == 1


def test_a_reply_goes_on_after_a_hang(adreno, clock, tiny_model):
    run = ["run", tiny_model, "-dev", "cpu:opencl", "-n", 8, *RUN]
    adreno(*run)
    whole = json.loads(adreno(*run).text)
    result = adreno(*run, hang=waits_after_launches(adreno)[-1] - 2, env=clock.given_to())
    mended = json.loads(result.text)
    assert "hung" in result.stderr and mended["device"] == "cpu" and mended["tokens"] == whole["tokens"]


def test_a_reply_goes_on_whichever_call_to_the_driver_fails(adreno, tiny_model):
    run = ["run", tiny_model, "-dev", "cpu:opencl", *RUN]
    adreno(*run, "-n", 2)
    adreno(*run, "-n", 1, fail=0)
    without_a_step = adreno.count("call")
    whole = json.loads(adreno(*run, "-n", 2, fail=0).text)
    outcomes = ""
    for call in range(without_a_step - 4, adreno.count("call") + 1):
        result = adreno(*run, "-n", 2, fail=call, code=None)
        assert result.code == 1 or json.loads(result.text)["tokens"] == whole["tokens"]
        outcomes += "E" if result.code else str(result.stderr.count("the GPU failed, so the CPU takes over"))
    # An error while loading, a change of device at work, and nothing to mend while unloading.
    assert re.fullmatch("E+1{10,}0{1,4}", outcomes)


def test_a_hang_in_a_check_is_not_held_against_the_other_variants(adreno, clock, tiny_model):
    adreno("bench", tiny_model, *BENCH)
    verdicts = adreno.home / "devices" / "variants"
    verdicts.unlink()
    adreno("bench", tiny_model, *BENCH)
    first_check = waits_after_launches(adreno)[0]
    verdicts.unlink()
    assert (
        "hung" in adreno("bench", tiny_model, *BENCH, hang=first_check, env=clock.given_to(), code=1).stderr
    )
    assert verdicts.read_text().count("failed") == 1
    assert "tg3" in adreno("bench", tiny_model, *BENCH).text


def test_a_compiler_that_hangs_costs_a_variant_and_not_the_reply(adreno, clock, tiny_model):
    run = ["run", tiny_model, "-n", 4, *RUN]
    adreno(*run, "-dev", "gpu")
    whole = json.loads(adreno(*run, "-dev", "cpu").text)
    (adreno.home / "devices" / "variants").unlink()
    stuck = {"fault": "hang", "faulty": " -DINT8=1", "env": clock.given_to({"WYRM_GPU_TIMEOUT": "40"})}
    result = adreno(*run, **stuck)
    assert "using the CPU: Adreno(TM) 750 hung while compiling a kernel (no answer in 300 s)" in result.stderr
    assert adreno.journal[-1] == "hang"
    assert json.loads(result.text)["tokens"] == whole["tokens"]
    assert (adreno.home / "devices" / "variants").read_text().count("failed") == 1


def test_a_program_whose_compiling_hangs_twice_is_not_tried_again(adreno, clock, tiny_model):
    # The device's first check has a limit of its own, so it is got out of the way with other programs.
    adreno("bench", tiny_model, *BENCH, "--kernels", "gemv_float")
    (adreno.home / "kernels").unlink()
    (adreno.home / "devices" / "variants").unlink()
    stuck = {"fault": "hang", "faulty": "", "env": clock.given_to({"WYRM_COMPILE_TIMEOUT": "900"}), "code": 1}
    for attempt in range(3):
        refusal = adreno("bench", tiny_model, *BENCH, **stuck).stderr
        assert (
            "(no answer in 900 s); use --device cpu, or allow more seconds in WYRM_COMPILE_TIMEOUT" in refusal
        )
        assert ("hung or died twice in a row while building the kernel" in refusal) == (attempt == 2)
        (adreno.home / "devices" / "variants").unlink()  # so that the same program comes first
