"""Whatever is wrong with the NPU, the text is right and one line says why."""

import json
import os
import re
import subprocess
import time

import pytest
from models import tiny_models
from models.test_rotation import rotated
from npu.rig import Dsp, dsp_settings
from phone.simulation import GALAXY_S24
from support import BUILD, ROOT

DSP_IMPORTS = re.findall(
    r"^IMPORT .*?(\w+)\(", (ROOT / "src/backend/hexagon/dsp/imports.h").read_text(), re.M
)
HOST_IMPORTS = re.findall(r'\{"(\w+)", &rpc', (ROOT / "src/backend/hexagon/host/fastrpc.c").read_text())
SHORT_CUTS = BUILD / "wyrm_short_cuts"  # see short_cuts.c
MID_REPLY = "4"  # runs: the rehearsal, the prompt and one token come before it

# What goes wrong, and a word of the line that must say so. Anything else must pass unnoticed.
ENDS_ON_THE_CPU = {
    "no-qurt_mem_cache_clean": "qurt_mem_cache_clean",
    "no-HAP_mmap no-HAP_mmap2": "HAP_mmap",
    "fail-qurt_mem_cache_clean": "qurt_mem_cache_clean",
    "fail-qurt_hvx_lock": "qurt_hvx_lock",
    "fail-HAP_mmap": "HAP_mmap",
    "fail-remote_handle64_open": "could not be loaded",
    "fail-remote_handle64_invoke": "bad parameter",
    "fail-remote_session_control": "unsigned code",
    "fail-rpcmem_alloc2": "rpcmem_alloc",
    "fail-rpcmem_to_fd": "rpcmem_to_fd",
    "fail-fastrpc_mmap": "fastrpc_mmap",
    "refused": "refused the connection",
    "rpc-error": "inside FastRPC",
    "hmx-reset": "was reset",
    "v68": "v73 or later",
}
NOT_MISSED = re.compile(
    r"qurt_(hvx|futex|thread_get|thread_exit)|HAP_(mmap|munmap|perf)|rpcmem_alloc$|rpcmem_free|_close|handle(64)?_control"
    r"|fastrpc_munmap|fail-(qurt_thread_join|compute_resource_(hmx_unlock|release))"
)


def arguments(model):
    """Of a short reply, which takes a step for each token."""
    return ["run", model, "-no-cnv", "-p", "AB", "-n", 4, "--temp", 0, "-c", 64, "--ignore-eos", "--draft", 0]


def mark_verified(phone):
    """Leaves what a passed `wyrm verify` does, which takes too long to run for every fault."""
    folder = next(phone.wyrm.home.rglob("npu-self-test")).parent
    heading = (folder / "npu-self-test").read_text().splitlines()[0]
    (folder / "npu-standing").write_text(f"{heading}\nverified hmx")


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    model = tiny_models.Model("llama", 1, {}, types=(tiny_models.Type.Q8_0,)).plain_layers()
    return model.write(tmp_path_factory.mktemp("npu") / "small.gguf")


def notes(result) -> list[str]:
    return [line for line in result.stderr.splitlines() if "NPU" in line or "--device npu" in line]


@pytest.fixture
def generate(make_phone, small_model):
    """Runs under `auto` on a phone whose NPU was verified before the fault began."""
    phone = make_phone()
    right = phone(*arguments(small_model), "--device", "cpu").stdout

    def run(traits="", *flags, code=0, verified=True, **env):
        if verified:
            mark_verified(phone)
        phone.wyrm.path = SHORT_CUTS if "hang" in traits else BUILD / "wyrm"
        result = phone(*arguments(small_model), *flags, env={"SIM_TRAITS": traits, **env}, code=code)
        assert "violation" not in (phone.root / "journal").read_text()
        assert result.stdout == right if code == 0 else right.startswith(result.stdout.rstrip(b"\n"))
        return notes(result)

    run.phone = phone
    return run


def test_each_import_of_the_dsp_missing_and_failing(generate):
    assert len(DSP_IMPORTS) > 20 and generate() == [] and generate.phone.events("map")
    traits = [f"{fault}-{name}" for name in DSP_IMPORTS for fault in ("no", "fail")]
    harmless = [trait for trait in traits if NOT_MISSED.search(trait) and trait not in ENDS_ON_THE_CPU]
    for trait in [trait for trait in traits if trait not in ENDS_ON_THE_CPU]:
        lines = generate(trait, **dsp_settings(Dsp.MODELLED if trait.startswith("no-") else Dsp.NATIVE))
        if trait in harmless:
            assert lines == [], trait
        else:
            assert len(lines) == 1 and "slower" in lines[0] and trait.split("-")[1] in lines[0], trait


def test_a_fault_at_load_ends_on_the_cpu(generate):
    for traits, word in ENDS_ON_THE_CPU.items():
        (line,) = generate(traits, **dsp_settings(Dsp.MODELLED if traits.startswith("no-") else Dsp.NATIVE))
        assert "not using the NPU" in line and word in line, traits
    assert generate("fail-remote_handle_control fail-remote_handle64_control fail-fastrpc_munmap") == []
    assert generate("fail-remote_handle64_close v73") == []
    (line,) = generate("hmx-hang")
    assert "not using the NPU" in line and "hung" in line


def test_each_import_of_the_host_missing(generate):
    library = generate.phone.root / "vendor/lib64/libcdsprpc.so"
    whole = library.read_bytes()
    assert len(HOST_IMPORTS) == 12
    for name in HOST_IMPORTS:
        library.write_bytes(whole.replace(f"{name}\0".encode(), f"X{name[1:]}\0".encode()))
        if re.search("rpcmem_alloc|handle(64)?_control", name):
            assert generate() == [] and generate.phone.events("map")
        else:
            (line,) = generate()
            assert f"has no {name}" in line


def test_hmx_is_left_alone_without_power_and_dropped_if_it_is_wrong_at_load(generate):
    (line,) = generate("no-hmx-power")
    assert "qfloat tier" in line and "refused to power HMX" in line
    (line,) = generate("hmx-garbage")
    assert "qfloat tier" in line and "known product wrong" in line


@pytest.mark.parametrize(
    ("traits", "word", "closed"),
    [
        ("late-hmx-garbage", "product wrong", True),
        ("late-qfloat-nan", "not finite", True),
        ("late-qfloat-nan early-qfloat", "not finite", True),
        ("late-hmx-reset", "was reset", True),
        ("late-hmx-reset close-hang", "was reset", False),
        ("late-hmx-hang", "hung", True),
        ("late-hmx-hang no-kill", "hung", False),
        ("late-hmx-hang kill-hang", "hung", False),
        ("late-fail-remote_handle64_invoke", "bad parameter", True),
        ("late-fail-qurt_hvx_lock", "qurt_hvx_lock", True),
        ("late-fail-qurt_mem_cache_clean", "qurt_mem_cache_clean", True),
    ],
)
def test_after_a_fault_in_mid_reply_the_cpu_finishes_it_and_auto_keeps_away(generate, traits, word, closed):
    (line,) = generate(traits, SIM_LATE=MID_REPLY)
    assert "the CPU takes over" in line and word in line and line.count("NPU") == 1
    assert bool(generate.phone.events("npu-close")) == closed, "only closing frees the shared memory"
    (line,) = generate(verified=False)
    assert "earlier run" in line and word in line
    assert not generate.phone.events("npu-open")


def test_a_cache_that_cannot_grow_moves_to_the_cpu(generate):
    for call in "rpcmem_alloc2", "rpcmem_to_fd", "fastrpc_mmap":
        (line,) = generate(f"late-fail-{call}", SIM_LATE="1")
        assert call.rstrip("2") in line


def test_what_the_firmware_withholds_in_mid_reply_is_done_without(generate):
    for call in "qurt_thread_create", "compute_resource_hmx_lock":
        (line,) = generate(f"late-fail-{call}", SIM_LATE=MID_REPLY)
        assert "slower" in line and call in line


def test_a_named_npu_recovers_too_unless_that_is_turned_off(generate):
    named = ["late-hmx-reset", "--device", "npu"]
    (line,) = generate(*named, SIM_LATE=MID_REPLY)
    assert "the CPU takes over" in line
    (line,) = generate(*named, "--recovery", "off", code=1, SIM_LATE=MID_REPLY)
    assert "was reset" in line and "--device cpu" in line


@pytest.mark.parametrize(
    ("trait", "step", "tier"),
    [("qfloat-garbage", "qfloat", "integer"), ("dma-garbage hmx-garbage", "DMA HMX", "qfloat")],
)
def test_the_self_test_finds_what_is_wrong(make_phone, trait, step, tier):
    phone = make_phone(new=True)
    report = phone.report("doctor", env={"SIM_TRAITS": trait})["npu"]
    failed = [s["name"] for s in report["self_test"] if s["error"] and "not tried" not in s["error"]]
    assert (failed, report["tier"], report["verified"]) == (step.split(), tier, False)
    assert f"{tier} tier" in phone("run", "--list-devices").text


def test_the_self_test_gives_vtcm_back_and_the_next_process_waits_for_it(make_phone):
    phone = make_phone(new=True)
    assert "hmx tier" in phone("run", "--list-devices", env={"SIM_TRAITS": "vtcm-lags"}).text
    uses = [use for _, use in phone.events("vtcm")]
    assert uses and uses == ["held", "released"] * (len(uses) // 2)
    assert phone.events("clocks")[-1][1] == "down"


def test_a_busy_vtcm_is_asked_for_again_and_costs_no_verification(make_phone):
    phone = make_phone(new=True)
    phone.wyrm.path = SHORT_CUTS
    busy = {"SIM_TRAITS": "fail-compute_resource_acquire"}
    phone("verify", "--device", "npu", env=busy)
    for env, tier in (busy, "qfloat"), ({}, "hmx"):
        report = phone.report("doctor", env=env)["npu"]
        assert (report["tier"], report["verified"]) == (tier, True)
    phone("doctor")
    assert not phone.events("vtcm"), "the result is remembered once VTCM has been had"


@pytest.mark.parametrize("kind", [tiny_models.Type.Q8_0, tiny_models.Type.F16])
def test_a_weight_that_is_not_finite_is_refused(make_phone, tmp_path, kind):
    model = tiny_models.Model("llama", 1, {}, types=(kind,)).plain_layers()
    model.tensors["blk.0.ffn_down.weight"][0].view("<f2")[3, 0] = float("inf")
    flags = [*arguments(model.write(tmp_path / "damaged.gguf")), "--device", "npu"]
    result = make_phone()(*flags, env={"SIM_TRAITS": "early-qfloat"}, code=1)
    assert "ffn_down" in result.stderr and "not finite" in result.stderr and not result.stdout.strip()


@pytest.mark.parametrize(("tier", "has_head"), [("qfloat", False), ("hmx", False), ("hmx", True)])
def test_an_overflow_shows_though_early_qfloat_has_no_infinity(make_phone, tmp_path, tier, has_head):
    """Only the first token overflows, in a step whose logits nobody wants. With a prediction head, that step
    ends in hidden rows."""
    model = tiny_models.qwen35() if has_head else tiny_models.Model("llama", 1, {}).plain_layers()
    model.tensors["token_embd.weight"][0][ord("A") - 33] = 1e16 if has_head else 3e38
    flags = ["-no-cnv", "-p", "ABCDEFGH", "-ub", 6, "-n", 2, "-c", 64, "--device", "npu", "--recovery", "off"]
    flags += ["--kernels", tier]
    path = model.write(tmp_path / "huge.gguf")
    assert (
        "not finite" in make_phone()("run", path, *flags, env={"SIM_TRAITS": "early-qfloat"}, code=1).stderr
    )


def test_the_shipped_library_survives_a_dsp_that_dies_of_qfloat(make_phone):
    report = make_phone(Dsp.SHIPPED).report("doctor")["npu"]
    errors = {s["name"]: s["error"] for s in report["self_test"]}
    assert report["tier"] == "integer" and errors["threads"] is errors["power"] is None
    assert "was reset" in errors["qfloat"]


def test_a_step_that_hangs_is_not_tried_for_ever(make_phone):
    phone = make_phone(new=True)
    phone.wyrm.path = SHORT_CUTS
    for word in "hung", "hung", "died twice":
        assert word in phone("run", "--list-devices", env={"SIM_TRAITS": "npu-hang"}).stderr


def test_auto_takes_the_npu_only_once_it_is_verified_on_this_firmware(generate, small_model):
    phone = generate.phone

    def takes_the_npu():
        assert generate(verified=False) == []
        return bool(phone.events("npu-open"))

    phone("verify", "--device", "npu", "--case", "first norm")
    assert not takes_the_npu()
    assert [d["device"] for d in phone.report("verify", small_model)["devices"] if d["ok"]] == ["cpu", "npu"]
    assert takes_the_npu()
    phone.set_property("ro.build.fingerprint", "simulated/phone:16/1")
    assert not takes_the_npu()


@pytest.mark.parametrize(("dsp", "tiers"), [(Dsp.NATIVE, "integer qfloat hmx"), (Dsp.SHIPPED, "integer")])
def test_a_whole_verification_without_a_model_admits_it(make_phone, dsp, tiers):
    phone = make_phone(dsp)
    phone.wyrm.path = SHORT_CUTS
    (npu,) = phone.report("verify", "--device", "npu")["devices"]
    assert npu["ok"] and {check["variant"] for check in npu["checks"]} == set(tiers.split())
    assert "self-test, threads: passed" in next(phone.wyrm.home.rglob("verify-*.log")).read_text()
    report = phone.report("doctor")["npu"]
    assert report["verified"] and report["tier"] == tiers.split()[-1]


@pytest.mark.parametrize(("trait", "word"), [("hmx-garbage", "product wrong"), ("no-hmx-power", "refused")])
def test_no_lower_tier_passes_a_check_in_place_of_hmx(make_phone, trait, word):
    phone = make_phone()
    mark_verified(phone)
    report = phone.report(
        "verify", "--device", "npu", "--case", "first glu", env={"SIM_TRAITS": trait}, code=1
    )
    failed = [(c["variant"], word in c["error"]) for c in report["devices"][0]["checks"] if c["error"]]
    assert failed == [("hmx", True)] and not phone.report("doctor")["npu"]["verified"]


def test_tuning_admits_any_tier_and_each_has_its_own_speed(make_phone, small_model):
    phone = make_phone()

    def stored():
        speeds = json.loads(next(phone.wyrm.home.rglob("speeds.json")).read_text())["speeds"]
        return [speed["tuned"] for speed in speeds if speed["device"] == "npu"]

    mark_verified(phone)
    phone(*arguments(small_model), env={"WYRM_PROBE": "1"})
    assert stored() == [False]
    next(phone.wyrm.home.rglob("npu-standing")).unlink()
    phone.env["SIM_TRAITS"] = "hmx-garbage"
    (npu,) = phone.report("tune", small_model, "--device", "npu", "--seconds", 1)["devices"]
    assert npu["name"] == "Hexagon v75, qfloat tier" and npu["reply_token"] > 0
    assert stored() == [False, True] and phone.report("doctor")["npu"]["verified"]


def test_tuning_does_not_admit_an_npu_that_fails(make_phone, small_model):
    phone = make_phone()
    phone.env["SIM_TRAITS"] = "fail-HAP_mmap"
    assert "HAP_mmap" in phone("tune", small_model, "--device", "npu", "--seconds", 1, code=1).stderr
    assert not phone.report("doctor")["npu"]["verified"]


def test_a_model_that_it_declines_goes_elsewhere_and_costs_no_verification(generate, tmp_path):
    phone, model = generate.phone, rotated("qwen3").write(tmp_path / "m.gguf")
    mark_verified(phone)
    assert notes(phone(*arguments(model))) == []
    assert "rotate" in phone.report("verify", model)["skipped"][-1]["reason"]
    assert phone.report("doctor")["npu"]["verified"]


def test_bench_compares_it_with_the_cpu(make_phone, small_model):
    rows = make_phone().report("bench", small_model, "--compare", "-p", 0, "-n", 1, "-r", 1)
    assert [row["devices"] for row in rows] == ["cpu", "npu"]


def test_bench_gives_the_time_of_each_op(make_phone, small_model):
    flags = ["--device", "npu", "--profile", "-p", 8, "-n", 2, "-r", 1]
    tables = make_phone()("bench", small_model, *flags).stderr.split("profile of")[1:]
    assert len(tables) == 2, "a table is printed only if the DSP's clock has run"
    for table, steps in zip(tables, (1, 2), strict=True):
        launches = dict(re.findall(r"^(\w+) +[\d.]+ +[\d.]+% +(\d+)", table, re.M))
        assert [int(launches[op]) for op in ("qkv", "attention", "ffn_down", "head")] == [steps] * 4, table


def test_the_gpu_and_the_npu_work_in_one_process(make_phone):
    phone = make_phone(model=GALAXY_S24)
    listed = phone("run", "--list-devices").text
    assert "Adreno(TM) 750" in listed and "Hexagon v75, hmx tier" in listed


def test_power_and_vtcm_are_given_back_when_idle(make_phone, small_model):
    phone = make_phone()
    journal = phone.write("journal", "0 begin")
    command = [BUILD / "wyrm", "serve", small_model, "--device", "npu", "--port", "0", "-c", "64"]
    with subprocess.Popen(
        command, env=phone.wyrm.environment(phone.env), stderr=subprocess.DEVNULL
    ) as server:
        for _ in range(6000):
            if "clocks down" in journal.read_text() or server.poll() is not None:
                break
            time.sleep(0.1)
        events = journal.read_text()
        alive = server.poll() is None
        server.terminate()
    assert alive
    # A slow start may have left it idle between two calls, and so begun the cycle again.
    assert re.findall(r"(?:clocks|hmx|vtcm|latency) \w+", events)[:8] == [
        *["latency low", "clocks up", "hmx on", "vtcm held"],
        *["latency usual", "vtcm released", "hmx off", "clocks down"],
    ]


def test_a_build_without_the_hexagon_target_says_so(make_phone, small_model):
    phone = make_phone(new=True)
    phone.wyrm.path = BUILD / "wyrm_without_npu"
    assert "no compiler had the Hexagon target" in phone("doctor").text
    assert ("Hexagon target" in phone.wyrm("doctor").text) == (os.uname().machine == "aarch64")
    assert "no NPU library" in phone(*arguments(small_model), "--device", "npu", code=1).stderr
    assert notes(phone(*arguments(small_model))) == []
