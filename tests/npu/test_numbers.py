"""The tiers against `ref`. bench/emulated_npu.py runs every case; these are the ones that emulate quickly."""

import logits
import pytest
from models import record, tiny_models
from models.record import worst_row_error
from npu.rig import check_kernels


def assert_passes(phone, case, variant, traits=""):
    done = check_kernels(phone, "--case", case, "--variant", variant, traits=traits)
    assert done.returncode == 0, done.stdout + done.stderr


def saved_logits(phone, model, device, n_tokens, *flags, **options):
    path = phone.root / "logits.bin"
    prompt = ["-no-cnv", "-p", tiny_models.PROMPT[:n_tokens], "-n", 0, "-c", record.CONTEXT]
    phone("run", model, *prompt, "--device", device, "--save-logits", path, *flags, **options)
    return logits.read_saved(path, n_tokens)


@pytest.mark.parametrize("case", ["_K residual", "_0 residual", "_1 residual", "IQ4_XS r", "MXFP4 r"])
def test_the_shipped_library_multiplies_every_form(make_phone, case):
    assert_passes(make_phone(modelled=False), case, "integer")


@pytest.mark.parametrize("case", ["mixed floats", "attention 20"])
def test_hmx_works_in_several_passes_through_a_small_vtcm(make_phone, case):
    assert_passes(make_phone(), case, "hmx", "small-vtcm")


def test_experts_are_declined(make_phone, tiny):
    phone = make_phone()
    assert "skip experts Q4_K" in check_kernels(phone, "--case", "experts Q4_K").stdout
    result = phone("run", tiny("qwen3moe"), "-no-cnv", "-p", "A", "--device", "HTP0", code=1)
    assert "lacks the op 'experts'" in result.stderr


@pytest.mark.parametrize(
    ("name", "modelled", "n_tokens"), [("qwen35", False, 3), ("gemma4", False, 3), ("lfm2", True, 6)]
)
def test_a_whole_model_matches(make_phone, tiny, name, modelled, n_tokens):
    phone = make_phone(modelled=modelled)
    rows = [saved_logits(phone, tiny(name), device, n_tokens, "-ub", 5) for device in ("npu", "ref")]
    assert worst_row_error(*rows) < 0.005


def test_layers_can_be_split_with_the_cpu(make_phone, tiny):
    phone = make_phone(modelled=False)
    rows = [saved_logits(phone, tiny("llama"), device, 3, "-ngl", 2) for device in ("npu", "ref")]
    assert worst_row_error(*rows) < 0.005


def test_a_sliding_window_changes_no_bit(make_phone, tiny_model):
    phone = make_phone(modelled=False)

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
