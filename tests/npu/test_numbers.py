"""The tiers against `ref`. bench/emulated_npu.py runs every case under qemu; here, only the quick ones."""

import logits
import pytest
from models import record, tiny_models
from models.record import worst_row_error
from npu.rig import Dsp, dsp_settings, run_on
from phone.simulation import GALAXY_S24
from placement.test_hand_over import replies
from support import BUILD, SANITIZED, Wyrm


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


@pytest.mark.parametrize("case", ["first", "mini"])
def test_the_host_and_the_dsp_code_under_the_sanitizers(make_phone, case):
    passed_cases(make_phone(new=case == "first", build=SANITIZED), "--case", case, build=SANITIZED)


def test_the_host_build_gives_the_same_bits_as_qemu(make_phone, tmp_path):
    """This is what lets it stand in for qemu in the other tests."""
    types = tiny_models.Type.Q4_K, tiny_models.Type.IQ4_NL, tiny_models.Type.Q5_1
    model = (
        tiny_models.Model("llama", 1, {}, width=256, types=types)
        .plain_layers()
        .write(tmp_path / "mixed.gguf")
    )
    phone, flags = make_phone(), ["-ub", 5, "-ctk", "q8_0", "-ctv", "q4_0"]
    native, emulated = (
        saved_logits(phone, model, "npu", 6, *flags, env=dsp_settings(dsp))
        for dsp in (Dsp.NATIVE, Dsp.MODELLED)
    )
    assert native.any() and native.tobytes() == emulated.tobytes()


def test_experts_are_declined(make_phone, tiny):
    phone = make_phone()
    assert (
        "skip experts Q4_K" in run_on(phone, BUILD / "check_kernels", "npu", "--case", "experts Q4_K").stdout
    )
    result = phone("run", tiny("qwen3moe"), "-no-cnv", "-p", "A", "--device", "HTP0", code=1)
    assert "lacks the op 'experts'" in result.stderr


@pytest.mark.parametrize(
    ("name", "dsp", "n_tokens"),
    [
        ("qwen35", Dsp.SHIPPED, 3),
        ("gemma4", Dsp.SHIPPED, 3),
        ("qwen35", Dsp.NATIVE, 11),
        ("gemma4", Dsp.NATIVE, 11),
        ("lfm2", Dsp.NATIVE, 6),
    ],
)
def test_a_whole_model_matches(make_phone, tiny, name, dsp, n_tokens):
    phone = make_phone(dsp)
    rows = [saved_logits(phone, tiny(name), device, n_tokens, "-ub", 5) for device in ("npu", "ref")]
    assert worst_row_error(*rows) < 0.005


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


def test_layers_can_be_split_with_the_cpu(make_phone, tiny):
    phone = make_phone()
    rows = [saved_logits(phone, tiny("llama"), device, 3, "-ngl", 2) for device in ("npu", "ref")]
    assert worst_row_error(*rows) < 0.005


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
