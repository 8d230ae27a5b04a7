"""A GPU that fails or stops answering costs an error or a change of device, never the process."""

import json
import re

BENCH = ["-dev", "opencl", "-p", 0, "-n", 3, "-r", 1, "-c", 256, "-ub", 1, "--no-warmup"]
IMPATIENT = {"WYRM_GPU_TIMEOUT": "4"}


def waits_after_launches(adreno) -> list[int]:
    """For each launch of the last run, the number of the wait that followed it."""
    numbers, waits = [], 0
    for line in adreno.journal:
        waits += line == "wait"
        if line.startswith("launch "):
            numbers.append(waits + 1)
    return numbers


def test_a_hang_in_a_load_a_step_or_an_unload_ends(adreno, tiny_model):
    adreno("bench", tiny_model, *BENCH)
    adreno("bench", tiny_model, *BENCH)
    waits = adreno.count("wait")
    last_step = waits_after_launches(adreno)[-1]
    for hang in 1, last_step:
        result = adreno("bench", tiny_model, *BENCH, hang=hang, env=IMPATIENT, code=1)
        assert result.stdout == b"" and "Adreno(TM) 750 hung (no answer in 4 s)" in result.stderr
        assert adreno.journal[-1] == "hang"
    assert last_step < waits
    assert "tg3" in adreno("bench", tiny_model, *BENCH, hang=last_step + 1, env=IMPATIENT).text
    assert adreno.count("hang") == 1


def test_a_reply_goes_on_after_a_hang(adreno, tiny_model):
    flags = ["-no-cnv", "--no-cache", "--draft", 0, "--temp", 0, "--ignore-eos", "-c", 256, "-ub", 1]
    run = ["run", tiny_model, "-dev", "cpu:opencl", "-p", "a", "-n", 8, "--json", *flags]
    adreno(*run)
    whole = json.loads(adreno(*run).text)
    result = adreno(*run, hang=waits_after_launches(adreno)[-1] - 2, env=IMPATIENT)
    mended = json.loads(result.text)
    assert "hung" in result.stderr and mended["device"] == "cpu" and mended["tokens"] == whole["tokens"]


def test_a_reply_goes_on_whichever_call_to_the_driver_fails(adreno, tiny_model):
    flags = ["-no-cnv", "--no-cache", "--draft", 0, "--temp", 0, "--ignore-eos", "-c", 256, "-ub", 1]
    run = ["run", tiny_model, "-dev", "cpu:opencl", "-p", "a", "--json", *flags]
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


def test_a_hang_in_a_check_is_not_held_against_the_other_variants(adreno, tiny_model):
    adreno("bench", tiny_model, *BENCH)
    verdicts = adreno.home / "devices" / "variants"
    verdicts.unlink()
    adreno("bench", tiny_model, *BENCH)
    first_check = waits_after_launches(adreno)[0]
    verdicts.unlink()
    assert "hung" in adreno("bench", tiny_model, *BENCH, hang=first_check, env=IMPATIENT, code=1).stderr
    assert verdicts.read_text().count("failed") == 1
    assert "tg3" in adreno("bench", tiny_model, *BENCH).text
