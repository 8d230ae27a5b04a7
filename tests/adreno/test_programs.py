"""The programs that a phone is given, as a stock clang sees them. Qualcomm's compiler is a clang too."""

import re
from collections import defaultdict
from itertools import zip_longest

import adreno_programs
import pytest
from support import BUILD

# A built-in or attribute, and the extension whose pragma must come before it.
NEEDS = {
    "dot_4x8packed_su_int(x": "cl_qcom_dot_product8",  # as VENDOR_HEADER spells qcom_dot8_acc
    "dot_acc_sat_4x8packed_su_int(x": "cl_khr_integer_dot_product",
    "qcom_local_memory_control(": "cl_qcom_local_memory_control",
    "qcom_reqd_sub_group_size(": "cl_qcom_reqd_sub_group_size",
    "sub_group_uniform": "cl_qcom_subgroup_uniform_load",
}


def launches(gguf, model, *first):
    return [
        x
        for step in adreno_programs.steps(BUILD, gguf, model, [(1, 500), (4, 0), (512, 0)], first=first)
        for x in step
    ]


def text_of(program):
    return program.clang("-E", "-P").stdout


@pytest.fixture(scope="module")
def programs(tiny_model, tiny):
    """Of every variant with K-quants, and of every kind of op."""
    families = defaultdict(list)
    for name in adreno_programs.variants(BUILD, 830):
        families[adreno_programs.family_of(name)].append(name)
    found = [
        x
        for names in zip_longest(*families.values())
        for x in launches(tiny_model, 830, *filter(None, names))
    ]
    found += [
        x
        for name in ("qwen35", "qwen3moe", "lfm2", "gemma4", "bailingmoe3", "cohere2")
        for x in launches(tiny(name), 750)
    ]
    # One of each set of switches: weight forms and sizes only change numbers.
    kinds = {(x.program.source, re.sub(r"(FORM|SIZE|TYPE)=\d+", "", x.program.options)): x for x in found}
    return [x.program for x in kinds.values()]


def test_every_program_is_strict_opencl_1_2_and_keeps_its_arrays_in_registers(programs):
    assert len(programs) > 20
    vendor = "-Wno-ignored-pragmas", "-Wno-unknown-attributes", "-Wno-pedantic-core-features"
    spilling = set()
    for program in programs:
        done = program.clang("-cl-std=CL1.2", "-pedantic", "-Werror", *vendor, "-O2", "-emit-llvm", "-S")
        assert done.returncode == 0, done.stderr
        for name, body in re.findall(r"spir_kernel void @(\w+)(.*?)^}", done.stdout, re.M | re.S):
            spilling |= {name} if " alloca " in body else set()
    assert not spilling


def test_every_extension_is_enabled_before_it_is_used(programs):
    used = set()
    for text in map(text_of, programs):
        for word, extension in NEEDS.items():
            if word in text:
                used.add(word)
                assert re.search(
                    rf"#pragma OPENCL EXTENSION {extension} *: *enable", text[: text.index(word)]
                ), word
    assert used == set(NEEDS)


@pytest.mark.parametrize(("model", "asked"), [(750, False), (830, True)])
def test_the_800_series_gets_its_switches_from_the_host(tiny_model, model, asked):
    gemm = next(x.program for x in launches(tiny_model, model) if x.kernel == "gemm")
    assert gemm.defined("FORM")
    for attribute in "qcom_local_memory_control(0)", "qcom_wave_pair_mode(1)":
        assert (attribute in text_of(gemm)) == asked
