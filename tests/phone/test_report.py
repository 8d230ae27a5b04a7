"""`wyrm doctor --report` gathers all that a phone can tell, whatever fails, and nothing about its owner."""

import getpass
import gzip
import json
import os
import pty
import shutil
import socket
import subprocess
import tarfile

import pytest
from models import tiny_models
from npu.rig import MODELLED, Dsp, npu_phone
from phone.simulation import ADRENO_830, NO_DRIVER, Model
from support import BUILD, Wyrm

pytestmark = pytest.mark.usefixtures("compiled_kernels")


@pytest.fixture
def wyrm(tmp_path):
    return Wyrm(BUILD / "wyrm_brief", tmp_path / "home")


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "ann, private"
    folder.mkdir()
    built = tiny_models.Model("llama", 1, {}, types=(tiny_models.Type.Q8_0,)).plain_layers()
    built.keys["general.name"] = "my diary"
    return built.write(folder / "diary.gguf")


def unpack(path) -> dict[str, str]:
    with tarfile.open(path) as archive:
        assert all((member.uid, member.uname, member.gname) == (0, "", "") for member in archive)
        files = {member.name: archive.extractfile(member) for member in archive if member.isfile()}
        return {name.removeprefix("wyrm-report/"): file.read().decode() for name, file in files.items()}


def failed_steps(files) -> list[str]:
    return [step["step"] for step in json.loads(files["doctor-steps.json"]) if step["exit_status"] != 0]


def test_a_gpu_that_needs_a_restart(make_phone, model, tmp_path):
    phone = make_phone(ADRENO_830)
    result = phone("doctor", "--report", tmp_path / "r.tar.gz", "-m", model)
    files = unpack(tmp_path / "r.tar.gz")
    assert failed_steps(files) == [] and "11 of 11 steps passed" in result.text
    assert all(name.startswith(("doctor", "verify", "bench")) for name in files)
    assert json.loads(files["verify-kernels-gpu.json"])["devices"][0]["passed"] > 0
    assert json.loads(files["verify-model-gpu.json"])["mean_kl"] < 0.02
    assert {row["devices"] for row in json.loads(files["bench.json"])} == {"cpu", "gpu"}
    variants = [v for job in json.loads(files["bench-variants-gpu.json"])["kernels"] for v in job["variants"]]
    assert len(variants) >= 2 and all(
        "private_bytes" in v and ("seconds" in v or "error" in v) for v in variants
    )
    assert all(step["heat"]["battery_celsius"] == 31.5 for step in json.loads(files["doctor-steps.json"]))

    everything = gzip.decompress((tmp_path / "r.tar.gz").read_bytes()).decode(errors="replace")
    everything = everything.replace(str(phone.root), "")  # which a real phone does not have
    for personal in "diary", "private/", "SERIAL1234", str(tmp_path), f"/{getpass.getuser()}/":
        assert personal not in everything
    assert f'"{socket.gethostname()}"' not in everything
    assert not list((phone.wyrm.home / "logs").glob("report-*"))


@pytest.mark.skipif(not MODELLED.exists(), reason="this build has no NPU library")
def test_it_carries_on_to_the_npu_after_the_gpu_crashes(wyrm, model, tmp_path):
    phone = npu_phone(wyrm, tmp_path / "phone", Dsp.NATIVE, Model("crashes-on-launch"))
    result = phone("doctor", "--report", tmp_path / "r.tar.gz", "-m", model)
    files = unpack(tmp_path / "r.tar.gz")
    assert [step for step in failed_steps(files) if not step.endswith("-gpu")] == ["bench"]
    assert "verify-kernels-gpu   FAILED" in result.stderr and "crashed" in files["verify-kernels-gpu.json"]
    assert {row["devices"] for row in json.loads(files["bench.json"])} == {"cpu", "npu"}
    assert "profile of" in files["bench-ops-npu.log"] and "attention" in files["bench-ops-npu.log"]


def test_it_replaces_only_a_report(make_phone, tmp_path):
    phone = make_phone(NO_DRIVER)
    path = tmp_path / "r.tar.gz"
    for _ in range(2):
        assert "no model is installed" in phone("doctor", "--report", path).stderr
    assert "verify-kernels-cpu.json" in unpack(path)
    backup = shutil.make_archive(str(tmp_path / "backup"), "gztar", phone.root / "proc")
    assert "a report of wyrm's" in phone.wyrm.fails("doctor", "--report", backup)
    assert tarfile.is_tarfile(backup)
    assert "absent" in phone.wyrm.fails("doctor", "--report", path, "-m", tmp_path / "absent.gguf")
    phone.wyrm.fails("doctor", "-m", path, code=2)


@pytest.mark.parametrize(("answer", "shared"), [(b"\n", True), (b"n\n", False)])
def test_termux_offers_the_share_sheet(make_phone, tmp_path, answer, shared):
    phone = make_phone(NO_DRIVER)
    tool = phone.write("bin/termux-open", f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/shared')
    tool.chmod(0o755)
    env = {**phone.env, "TERMUX_VERSION": "0.118.3", "PATH": f"{tool.parent}:{os.environ['PATH']}"}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [phone.wyrm.path, "doctor", "--report", "-a $b.tar.gz"]
    subprocess.run(
        command, stdin=terminal, stderr=terminal, cwd=tmp_path, env=phone.wyrm.environment(env), check=True
    )
    os.close(terminal)
    os.close(keyboard)
    assert (tmp_path / "shared").exists() == shared
    assert not shared or (tmp_path / "shared").read_text() == f"--send\n{tmp_path}/-a $b.tar.gz\n"
