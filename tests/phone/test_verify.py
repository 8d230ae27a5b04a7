"""`wyrm verify` passes only what computes correctly."""

import json
import re

import numpy as np
from models import tiny_models
from phone.simulation import ADRENO_830, NO_DRIVER, Model

import gguf


def test_without_options_it_checks_the_kernels_of_what_it_finds(make_phone):
    phone = make_phone(NO_DRIVER)
    result = phone("verify")
    assert "checks match the reference" in result.text
    assert "gpu: not checked: this phone's firmware has no OpenCL driver" in result.text

    (kept,) = (phone.wyrm.home / "logs").glob("verify-*.json")
    report = json.loads(kept.read_text())
    (cpu,) = report["devices"]
    assert report["ok"] and cpu["device"] == "cpu"
    assert cpu["passed"] == len(cpu["checks"]) and cpu["failed"] == 0
    assert all(check["launches"] > 0 and check["deviation"] <= 1 for check in cpu["checks"])
    assert any(check["case"].startswith("real") for check in cpu["checks"])
    assert kept.with_suffix(".log").read_text().count("] passed") == cpu["passed"]


def test_a_model_is_compared_on_every_device(make_phone, tiny_model):
    report = make_phone(ADRENO_830).report("verify", "--model", tiny_model)
    cpu, gpu = report["devices"]
    assert report["ok"]
    assert (cpu["baseline"], gpu["baseline"], gpu["name"]) == ("ref", "cpu", "Adreno(TM) 830")
    for device in cpu, gpu:
        assert (device["layers"], device["model_layers"], device["generated_tokens"]) == (3, 3, 32)
        assert device["finite"] and device["launches"] > 32 and device["bytes"] > 500_000
    assert report["mean_kl"] == max(cpu["mean_kl"], gpu["mean_kl"]) < 0.005
    assert report["top1_agreement"] == min(cpu["top1_agreement"], gpu["top1_agreement"]) > 0.85


def test_a_driver_that_returns_zeros_is_caught(make_phone, tiny_model):
    phone = make_phone(Model("zeros"))
    assert phone.report("verify", "--device", "gpu", "--case", "head capped", env={"SIM_TRAITS": ""})["ok"]
    report = phone.report("verify", "--device", "gpu", "--case", "head capped", code=1)
    assert not report["ok"]
    assert report["devices"][0]["passed"] == 0 < report["devices"][0]["failed"]
    report = phone.report("verify", "--model", tiny_model, code=1)
    assert [device["ok"] for device in report["devices"]] == [True, False]
    assert (report["ok"], report["mean_kl"]) == (False, None)
    assert "using the CPU" in phone("run", tiny_model, "-no-cnv", "-p", "a", "-n", 1, "-c", 64).stderr


def test_a_gpu_that_fails_on_a_model_is_not_used_until_it_passes(make_phone, tiny_model):
    phone = make_phone(Model())
    run = ["run", tiny_model, "-no-cnv", "-p", "a", "-n", 1, "-c", 64]
    report = phone.report("verify", tiny_model, "-dev", "gpu", code=1, env={"SIM_TRAITS": "zeros-in-logits"})
    assert "its logits differ" in report["error"] and report["top1_agreement"] < 0.75
    phone("verify", tiny_model, "-dev", "cpu")
    assert "using the CPU: the GPU gave wrong results" in phone(*run).stderr
    assert "wrong results" in phone("doctor").text
    for name in "gpu", "opencl", "GPUOpenCL", "opencl:cpu":
        assert "the GPU gave wrong results" in phone(*run, "-dev", name, code=1).stderr
        assert not phone.events("launch")
    (phone.wyrm.home / "devices" / "revoked").write_text("")  # all that a full disk lets it leave
    assert "using the CPU: the GPU gave wrong results" in phone(*run).stderr
    phone("verify", tiny_model, "-dev", "gpu")
    assert "using the CPU" not in phone(*run).stderr
    assert phone.events("launch")


def test_a_revocation_lapses_only_with_the_driver(make_phone, tiny_model):
    phone = make_phone(Model())
    run = ["run", tiny_model, "-no-cnv", "-p", "a", "-n", 1, "-c", 64, "-dev", "gpu"]
    phone("verify", tiny_model, "-dev", "opencl", code=1, env={"SIM_TRAITS": "zeros-in-logits"})
    record = phone.wyrm.home / "devices" / "revoked"
    line = record.read_text()
    record.write_text(line.replace(phone("--version").text.split()[1], "0.0.1"))
    assert record.read_text() != line
    phone.write("etc/ld.so.cache", "a package was installed")
    phone.write("etc/OpenCL/vendors/another.icd", "libanother.so")
    assert "gave wrong results" in phone(*run, code=1, env={"WYRM_DRIVER_TIMEOUT": "599"}).stderr

    record.write_text(line.replace("simulated/phone:15/1", "simulated/phone:14/7"))
    phone(*run)
    record.write_text(line)
    with (phone.root / "vendor/lib64/libOpenCL_adreno.so").open("ab") as driver:
        driver.write(b"an update")
    phone(*run)

    # Version 1 of the other devices' records named the GPU's files, which are no reason to lift them.
    tier = re.search(
        r"\((\w+)", phone.report("bench", tiny_model, "-dev", "cpu", "-p", 0, "-n", 1)[0]["device_name"]
    )[1]
    for name in "npu", tier:
        record.with_name(f"{name}-revoked").write_text(line)
    assert "the NPU gave wrong results" in phone(*run[:-1], "npu", code=1).stderr
    assert "they gave wrong results" in phone(*run[:-1], "cpu", "--kernels", tier, code=1).stderr
    library = phone.root / "vendor/lib64/libcdsprpc.so"
    record.with_name("npu-revoked").write_text(f"{line.strip()} {library}=1,1.0\n")
    assert "wrong results" not in phone(*run[:-1], "npu", code=None).stderr


def test_two_crashes_disable_a_step_and_verify_tries_it_again(make_phone, tiny_model):
    phone = make_phone(Model("crashes-on-launch"))
    run = ["run", tiny_model, "-no-cnv", "-p", "a", "-n", 1, "-c", 64]
    report = phone.report("verify", "-dev", "gpu", "--case", "head capped", code=1)
    assert "crashed (Segmentation fault" in report["error"]
    assert "died twice in a row" not in phone("doctor").text
    assert "crashed" in phone(*run).stderr  # checking the same kernel variant
    assert "died twice in a row" in phone("doctor").text
    phone.env["SIM_TRAITS"] = ""
    phone("verify", tiny_model, "-dev", "gpu")
    assert "died twice in a row" not in phone("doctor").text


def test_what_cannot_be_checked_is_a_failure_with_json(make_phone, tmp_path):
    phone = make_phone(NO_DRIVER)
    for arguments, reason in [
        (["--device", "gpu"], "no OpenCL driver"),
        (["--case", "no such case"], "no check matches"),
        (["--device", "npu"], "npu is not verified"),
        (["--model", tmp_path / "absent.gguf"], "absent.gguf"),
        (["--model", phone.write("bad.gguf", "not a model")], "bad.gguf"),
    ]:
        result = phone("verify", "--json", *arguments, code=1)
        report = json.loads(result.text)
        assert report["ok"] is False and reason in report["error"]
        assert len(result.stderr.splitlines()) == 1
    phone("verify", "--device", "toaster", code=2)


def test_near_ties_do_not_fail_a_correct_device(wyrm, tmp_path):
    """The logits are nearly flat, and outliers that the head ignores make int8 activations coarse."""
    model = tiny_models.Model("llama", 1, {}).plain_layers()
    head = np.random.RandomState(12).normal(0, 0.01, (tiny_models.VOCABULARY, model.width)).astype(np.float32)
    head[:, ::32] = 0
    model.tensors["output_norm.weight"][0][::32] = 72
    kind = tiny_models.Type.Q8_0
    model.tensors["output.weight"] = (gguf.quants.quantize(head, kind), kind)
    report = json.loads(wyrm("verify", model.write(tmp_path / "ties.gguf"), "-dev", "cpu", "--json").text)
    assert report["ok"] and report["top1_agreement"] < 0.75
