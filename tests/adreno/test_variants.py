"""Every variant against `ref` on an emulated Adreno, and under Oclgrind."""

import re

import pytest
from support import BUILD, ROOT, Wyrm

# For each variant, a kernel and options that show that it ran, rather than one that stood in for it.
EVIDENCE = {
    "gemm_int8": ["launch gemm", "-DINT8=1", "-DDOT=1"],
    "gemm_int8_khr": ["launch gemm", "-DINT8=1", "-DDOT=2"],
    "gemm_int8_long": ["launch gemm", "-DTOKENS=4"],
    "gemm_wave_int8": ["launch gemm_wave_int8"],
    "grouped_int8": ["launch grouped", "-DTOKENS=32", "-DDOT=1"],
    "grouped_int8_tall": ["launch grouped", "-DROWS=4", "-DDOT=1"],
    "grouped_float": ["launch grouped", "-DINT8=0"],
    "few_image": ["launch gemv", "-DINPUT_IMAGE=1"],
    "gemv_image": ["launch gemv", "-DWEIGHT_IMAGE=1"],
    "gemm_wave": ["launch gemm_wave"],
    "gemm_half": ["launch gemm_half"],
    "two_gemm": ["launch weigh", "-DWIDTH=64"],
    "two_gemm_wave": ["launch weigh", "-DWIDTH=128"],
}


def check(adreno, *flags, **settings):
    result = adreno("gpu", "--seed", 1, *flags, program="check_kernels", **settings)
    assert " 0 failed" in result.text and result.stderr == ""
    return result.text


def test_every_variant_matches_ref(adreno):
    names = set(adreno("gpu", "--list", program="check_kernels").text.split()) - {"specialised", "recorded"}
    ran = set()
    seen = set()
    for case in "glu Q4_0", "attention 128", "experts sigmoid":
        ran |= set(check(adreno, "--case", case).split())
        seen |= {name for name, evidence in EVIDENCE.items() if adreno.count(*evidence)}
    adreno("mini matmul", "gemv_fitted", 1, program="check_once")  # check_kernels gives it only large cases
    assert adreno.count("launch gemv", "-DFITTED=1")
    assert names <= ran | {"gemv_fitted"} and seen == set(EVIDENCE)


@pytest.mark.parametrize(
    ("variant", "case"), [("gemm_wave", "matmul"), ("gemm_int8", "matmul"), ("two_gemm_wave", "attention")]
)
def test_at_every_type_and_size(adreno, variant, case):
    check(adreno, "--variant", variant, "--case", case, traits="few-programs")
    assert adreno.count(*EVIDENCE[variant])


@pytest.mark.parametrize("case", ["Q2_K residual", "outliers", "many tokens"])
def test_each_layout_of_expanded_bytes(adreno, case):
    """With mins, with a scale for each half, with both and with neither. Each is a program of its own."""
    check(adreno, "--variant", "gemm_wave_int8", "--case", f"matmul {case}")
    assert adreno.count(*EVIDENCE["gemm_wave_int8"])


@pytest.mark.parametrize(
    ("model", "slots", "khronos"),
    [(650, 6, False), (730, 6, False), (740, 6, True), (830, 12, True), (840, 12, True)],
)
def test_each_generation(adreno, model, slots, khronos):
    assert ("gemm_int8_khr" in adreno("gpu", "--list", program="check_kernels", model=model).text) == khronos
    check(adreno, "--default", "--case", "matmul mixed floats", model=model)
    assert adreno.count("launch gemm_wave", f"-DSLOTS={slots}") and adreno.count(*EVIDENCE["gemm_int8"])
    assert bool(adreno.count(*EVIDENCE["gemv_image"])) == (model <= 730)


def test_small_buffers_cut_scores_and_expanded_weights_into_chunks(adreno):
    for variant, case, limit in (
        ("two_gemm", "attention 64", 1200 << 10),
        ("gemm_wave", "matmul Q4_0 residual", 700 << 10),
        ("gemm_wave_int8", "matmul Q4_0 residual", 700 << 10),
    ):
        check(adreno, "--variant", variant, "--case", case)
        whole = adreno.count(*EVIDENCE[variant])
        check(adreno, "--variant", variant, "--case", case, max_buffer=limit)
        assert adreno.count(*EVIDENCE[variant]) > whole


def test_a_batch_too_large_for_an_image_goes_to_another_variant(adreno):
    flags = ["gpu", "--default", "--case", "matmul F16 residual"]
    assert "does not fit in an image" in adreno(*flags, program="check_kernels", max_texels=1000).stderr
    assert adreno.count("launch gemm", "-DINT8=0") and not adreno.count("launch gemm_wave")


def test_oclgrind_finds_no_race_or_stray_access(tmp_path):
    env = {
        "OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_MAX_ERRORS": "5",
        "OCLGRIND_NUM_THREADS": "1",
        "OCLGRIND_BUILD_OPTIONS": "-Drestrict=",  # it lacks the intrinsic that LLVM marks inlined ones with
    }
    names = Wyrm(BUILD / "check_kernels", tmp_path)("opencl", "--list", env=env).text.split()
    families = {"gemm": ("matmul", 17), "few": ("matmul", 2), "gemv": ("matmul", 1)}
    families |= {"flash": ("attention", 1), "two": ("codes", 17), "grouped": ("experts", 17)}
    cases = {"gemm_float_tiled": ("floats", 17), "gemv_float_wide": ("floats", 1)}
    runs = [(name, *cases.get(name, families[name.split("_")[0]])) for name in names if name != "specialised"]
    runs += [("flash_narrow", "codes", 3), ("gemv_float", "floats", 1), ("gemv_int8", "experts", 1)]
    runs += [("gemv_int8", case, 1) for case in ("post norms", "centred norm", "gate", "expert groups")]
    runs += [("gemv_float", "channels", 2), ("gemv_float", "biased norm", 1), ("gemv_float", "clamp", 1)]
    runs += [("flash_narrow", "ahead", 3), ("gemv_float", "grid", 3)]
    runs += [("gemv_int8", "head", 3), ("gemv_float", "short conv", 9), ("gemv_float", "delta net", 2)]
    # The last variants of the table are forced too, so that no list of kernels has a first-run check.
    words = [(f"mini {case}", f"{name},gemv_float,flash_narrow", rows) for name, case, rows in runs]
    result = Wyrm(BUILD / "check_once", tmp_path)(*sum(words, ()), env=env)
    print(result.text)
    assert result.text.startswith("Oclgrind") and result.stderr == ""


def test_no_kernel_calls_fma():
    """An Adreno has no fused multiply-add, and emulates fma() at a twentieth of the speed. fma.rn is PTX."""
    kernels = list((ROOT / "src/backend/opencl/kernels").glob("*.cl"))
    assert kernels
    code = {path.name: re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL) for path in kernels}
    assert not [name for name, text in code.items() if re.search(r"\bfma\b(?!\.rn)", text)]
