"""The tiers against `ref`. bench/emulated_npu.py runs every case under qemu; here, only the quick ones."""

import json
import re

import logits
import numpy as np
import pytest
from draft.test_drafting import GRAMMAR, SONG, hit_and_missed
from models import record, tiny_models
from models.record import worst_row_error
from npu.rig import Dsp, dsp_settings, run_on
from phone.simulation import GALAXY_S24
from placement.test_hand_over import replies
from support import BUILD, SANITIZED, Wyrm, output

# Two steps that cross the edge of a tile of 32 rows, the second also that of a page, and then a single row.
BATCH, N_TOKENS = 37, 75


def passed_cases(phone, *flags, traits="", build=BUILD) -> list[str]:
    done = run_on(phone, build / "check_kernels", "npu", *flags, traits=traits)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def saved_logits(phone, model, device, n_tokens, *flags, **options):
    path = phone.root / "logits.bin"
    prompt = ["-no-cnv", "-p", tiny_models.PROMPT[:n_tokens], "-n", 0, "-c", record.CONTEXT]
    phone("run", model, *prompt, "--device", device, "--save-logits", path, *flags, **options)
    return logits.read_saved(path, n_tokens)


@pytest.mark.parametrize(("dsp", "tier"), [(Dsp.SHIPPED, "integer"), (Dsp.NATIVE, "hmx")])
def test_every_weight_and_cached_value_keeps_its_own_blocks_precision(make_phone, dsp, tier):
    done = run_on(make_phone(dsp), BUILD / "npu_read_back", tier)
    assert done.returncode == 0 and len(done.stdout.split()) >= 14, done.stdout + done.stderr


def test_every_case_passes_on_hmx_in_several_passes_through_a_small_vtcm(make_phone):
    assert len(passed_cases(make_phone(), "--variant", "hmx", traits="small-vtcm")) > 50


@pytest.mark.parametrize("case", ["mixed", "attention 64", "layer Q4_K"])
def test_without_dma_everything_comes_through_the_cache(make_phone, case):
    assert "hmx tier" in passed_cases(make_phone(new=True), "--case", case, traits="dma-garbage")[0]


@pytest.mark.parametrize("tier", ["qfloat", "hmx"])
def test_every_case_passes_with_the_qfloat_of_v73_and_v75(make_phone, tier):
    assert len(passed_cases(make_phone(), "--variant", tier, traits="early-qfloat")) > 50


def test_attention_at_real_shapes_leaves_room_for_the_silicons_own_rounding(make_phone):
    lines = passed_cases(make_phone(), "--real", "--variant", "hmx", "--case", "real attention")
    shares = [int(share) for share in re.findall(r"(\d+)% of tolerance", "".join(lines))]
    assert len(shares) == 3 and max(shares) < 66, lines


@pytest.mark.parametrize("case", ["first", "mini"])
def test_the_host_and_the_dsp_code_under_the_sanitizers(make_phone, case):
    passed_cases(make_phone(new=case == "first", build=SANITIZED), "--case", case, build=SANITIZED)


def test_the_integer_tiers_floats_are_rounded_as_the_hosts():
    output(BUILD / "npu/soft_floats")


def test_gates_exponentials_and_the_softmax_over_their_whole_ranges():
    output(BUILD / "npu/functions")


@pytest.mark.parametrize("tier", ["qfloat", "hmx"])
def test_the_number_of_workers_changes_no_bit(make_phone, tiny, tier):
    phone, flags = make_phone(), ["-ub", BATCH, "--kernels", tier]
    four, one = (
        saved_logits(phone, tiny("gemma4-experts"), "npu", N_TOKENS, *flags, env={"SIM_TRAITS": traits})
        for traits in ("", "one-unit")
    )
    assert four.any() and four.tobytes() == one.tobytes()


@pytest.mark.parametrize(("tier", "emulator"), [("integer", Dsp.SHIPPED), ("hmx", Dsp.MODELLED)])
def test_the_host_build_gives_the_same_bits_as_qemu(make_phone, tmp_path, tier, emulator):
    """This is what lets it stand in for qemu in the other tests."""
    types = tiny_models.Type.Q4_K, tiny_models.Type.IQ4_NL, tiny_models.Type.Q5_1
    model = (
        tiny_models.Model("llama", 1, {}, width=256, types=types)
        .plain_layers()
        .write(tmp_path / "mixed.gguf")
    )
    phone, flags = make_phone(), ["-ub", 5, "-ctk", "q8_0", "-ctv", "q4_0", "--kernels", tier]
    native, emulated = (
        saved_logits(phone, model, "npu", 6, *flags, env=dsp_settings(dsp)) for dsp in (Dsp.NATIVE, emulator)
    )
    assert native.any() and native.tobytes() == emulated.tobytes()


@pytest.mark.parametrize(
    ("name", "dsp", "tier", "n_tokens"),
    [
        *[(name, Dsp.SHIPPED, "integer", BATCH) for name in ("qwen35", "gemma4", "cohere2", "spark2_5")],
        *[(name, Dsp.NATIVE, "qfloat", N_TOKENS) for name in ("qwen35", "gemma4", "lfm2", "lfm3")],
        *[(name, Dsp.NATIVE, "hmx", N_TOKENS) for name in ("llama", "gemma4", "granite", "cohere2")],
        ("bailingmoe3", Dsp.SHIPPED, "integer", 5),
        *[
            (name, Dsp.NATIVE, "qfloat", N_TOKENS)
            for name in ("qwen3moe", "gemma4-experts", "granitemoe", "qwen35moe", "lfm2moe", "bailingmoe3")
        ],
    ],
)
def test_a_whole_model_matches(make_phone, tiny, name, dsp, tier, n_tokens):
    phone = make_phone(dsp)
    got = saved_logits(phone, tiny(name), "npu", n_tokens, "-ub", BATCH, "--kernels", tier)
    assert worst_row_error(got, saved_logits(phone, tiny(name), "ref", n_tokens)) < 0.005


def op_by_op(phone, model) -> list[list[str]]:
    done = run_on(phone, BUILD / "npu_op_by_op", model, BATCH, *tiny_models.PROMPT_TOKENS[:N_TOKENS])
    assert done.returncode == 0 and done.stdout.count("head ") == 3, done.stderr
    return [line.split() for line in done.stdout.splitlines()]


@pytest.mark.parametrize("name", ["qwen3moe", "gemma4-experts", "granitemoe", "bailingmoe3"])
def test_experts_on_hmx_match_op_by_op(make_phone, tiny, tmp_path, monkeypatch, name):
    """Halves turn a router's near ties, so both sides are given the same router logits."""
    monkeypatch.chdir(tmp_path)
    errors = [float(worst_row) for op, _, worst_row in op_by_op(make_phone(), tiny(name)) if op == "experts"]
    assert errors and max(errors) < 3 * 2**-11


@pytest.mark.parametrize("name", ["lfm2", "qwen35", "gemma4"])
def test_hmx_loses_only_what_its_halves_must(make_phone, tiny, tmp_path, monkeypatch, name):
    """The recurrent models magnify roundings so much that halves alone take them past 0.005. Two runs in
    halves drift apart too, once one value rounds the other way, so only single ops compare tightly."""
    phone = make_phone()
    monkeypatch.chdir(tmp_path)
    for op, matching, worst_row in op_by_op(phone, tiny(name)):
        if op == "attention":  # its reference rounds none of the queries, scores, shares and results
            assert float(worst_row) < 3 * 2**-11, op
        else:
            assert float(matching) > 0.9 and float(worst_row) < 2**-10, op

    got = saved_logits(phone, tiny(name), "npu", N_TOKENS, "-ub", BATCH)
    assert got.tobytes() == (tmp_path / "npu").read_bytes(), "those ops are the whole run's"
    want = saved_logits(phone, tiny(name), "ref", N_TOKENS)
    in_halves = np.fromfile("halves", np.float32).reshape(want.shape)
    assert np.linalg.norm(got - want) < 1.25 * np.linalg.norm(in_halves - want)


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("llama", "npu:cpu cpu:npu npu:ref ref:npu npu:opencl opencl:npu"),
        ("gemma4", "npu:cpu cpu:npu"),
        ("qwen35", "npu:cpu cpu:npu"),
    ],
)
def test_state_is_handed_over_both_ways(make_phone, tiny, compiled_kernels, name, pairs):
    phone = make_phone(model=GALAXY_S24)
    program = Wyrm(BUILD / "hand_over", phone.wyrm.home)
    expected = replies(program, tiny(name), "ref", 33)
    for pair in pairs.split():
        assert worst_row_error(replies(program, tiny(name), pair, 33, env=phone.env), expected) < 0.005, pair


@pytest.mark.parametrize("name", ["qwen35", "lfm2"])
def test_drafts_that_miss_are_taken_back(make_phone, tiny, name):
    phone = make_phone()
    flags = ["-no-cnv", "-p", SONG, "--grammar", GRAMMAR, "-n", 12, "--temp", 0, "--json", "--no-cache"]
    drafted, plain = (
        json.loads(phone("run", tiny(name), *flags, "-dev", "npu", "--kernels", "qfloat", *more).text)
        for more in ([], ["--draft", 0])
    )
    assert drafted["tokens"] == plain["tokens"] and hit_and_missed(drafted["timings"])


def test_layers_can_be_split_with_the_cpu(make_phone, tiny):
    phone = make_phone()
    rows = [saved_logits(phone, tiny("llama"), device, BATCH, "-ngl", 2) for device in ("npu", "ref")]
    assert worst_row_error(*rows) < 0.005


def test_experts_give_the_same_bits_in_a_small_vtcm_and_a_small_window(make_phone, tiny):
    """Their rows are then cut into other passes, and their weights mapped anew in every step."""
    phone, model = make_phone(), tiny("qwen3moe")
    whole = saved_logits(phone, model, "npu", 200, "-ub", 190)
    few = len(phone.events("map"))
    env = {"SIM_TRAITS": "small-vtcm", "WYRM_NPU_WINDOW": "0.1"}
    assert whole.tobytes() == saved_logits(phone, model, "npu", 200, "-ub", 190, env=env).tobytes()
    assert len(phone.events("map")) > few


def test_a_sliding_window_changes_no_bit(make_phone, tiny_model):
    phone = make_phone(Dsp.SHIPPED)

    def run(**env):
        path = phone.root / "logits.bin"
        flags = ["-no-cnv", "-p", "abc", "-n", 0, "-c", 64, "-ub", 1, "--save-logits", path]
        phone("run", tiny_model, *flags, "--device", "npu", env=env)
        return path.read_bytes(), len(phone.events("map"))

    whole, few = run()
    sliding, many = run(WYRM_NPU_WINDOW="0.9")
    # Here the firmware refuses mappings that the window would allow.
    refused, _ = run(WYRM_NPU_WINDOW="2", SIM_TRAITS="small-address-space")
    assert whole == sliding == refused
    assert many > 3 * few
