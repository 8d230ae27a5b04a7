"""The decisions of install.sh and uninstall.sh, in a checkout whose "wyrm" only records its calls."""

import os
import re
import shutil
from pathlib import Path

import pexpect
import pytest
from install.machine import Machine, write_script
from support import PATIENCE, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(wyrm NONE)
add_custom_command(OUTPUT wyrm COMMAND sh -c "echo compile >>$MACHINE/calls"
                   COMMAND cp ../wyrm.sh wyrm VERBATIM)
add_custom_target(installed_files DEPENDS wyrm)
install(PROGRAMS ${PROJECT_BINARY_DIR}/wyrm TYPE BIN)
"""
WYRM = """
echo "wyrm $*" >>"$MACHINE/calls"
case "$*" in ${FAILS:-none}) exit 1 ;; run*) echo Paris ;; list | verify) echo "${PRINTS:-}" ;; esac
"""


@pytest.fixture
def checkout(tmp_path) -> Path:
    folder = tmp_path / "my checkout"
    shutil.copytree(ROOT / "packaging", folder / "packaging")
    for script in "install.sh", "uninstall.sh":
        shutil.copy(ROOT / script, folder)
    (folder / "CMakeLists.txt").write_text(PROJECT)
    write_script(folder / "wyrm.sh", WYRM)
    return folder


@pytest.fixture
def phone(tmp_path) -> Machine:
    return Machine(tmp_path / "phone", "termux")


@pytest.fixture
def debian(tmp_path) -> Machine:
    return Machine(tmp_path / "debian", "debian")


@pytest.mark.parametrize("package_format", ["debian", "pacman"])
def test_a_new_termux_is_upgraded_and_gets_only_what_is_missing(phone, checkout, package_format):
    phone.env["TERMUX_MAIN_PACKAGE_FORMAT"] = package_format
    phone.make_stale()
    phone.lack_program("cc", "clang")
    phone.lack_program("pkg-config", "pkg-config")
    phone.lack_library("jansson", "libjansson")
    phone.run(checkout / "install.sh")
    calls = [re.sub(r" -\S+", "", call) for call in phone.calls()]
    assert calls == [
        "pkg upgrade",
        "pkg install pkg-config clang ndk-sysroot",
        "pkg install libjansson",
        "compile",
        "wyrm verify",
    ]
    assert phone.installed() == {"bin/wyrm", "share/wyrm/manifest"} and (checkout / "build" / "wyrm").exists()
    phone.run(checkout / "install.sh")
    assert phone.calls() == ["wyrm verify"]


def test_tools_that_do_not_start_are_mended_by_an_upgrade(phone, checkout):
    phone.make_stale()
    (phone.bin / "cc").unlink()
    (phone.bin / "cc").symlink_to(shutil.which("cc"))
    phone.run(checkout / "install.sh")
    assert [re.sub(r" -\S+", "", call) for call in phone.calls()] == ["pkg upgrade", "compile", "wyrm verify"]


def test_debian_uses_sudo_for_packages_only(debian, checkout):
    debian.lack_program("ninja", "ninja-build")
    install = checkout / "install.sh", "--prefix", "usr"
    assert "as root: apt-get install ninja-build" in debian.run(*install, code=1).stderr
    write_script(debian.bin / "sudo", 'echo sudo >>"$MACHINE/calls"; exec "$@"')
    debian.run(*install)
    calls = [re.sub(r" -\S+", "", call) for call in debian.calls()]
    assert calls == [
        "sudo",
        "sudo",
        "apt-get update",
        "sudo",
        "apt-get install ninja-build",
        "compile",
        "wyrm verify",
    ]
    assert "bin/wyrm" in debian.installed()


def test_other_systems_are_told_what_to_install(tmp_path, checkout):
    other = Machine(tmp_path / "other", "other")
    other.lack_program("cmake", "cmake")
    other.lack_library("libedit", "libedit")
    assert "again: cmake libedit\n" in other.run(checkout / "install.sh", "--prefix=~/x", code=1).stderr


def test_prefix_off_the_path_is_pointed_out(debian, checkout):
    message = debian.run(checkout / "install.sh", "--prefix=~/my tools/").stderr
    assert f'export PATH="{debian.root}/home/my tools/bin:$PATH"' in message


def test_failures_name_the_log(phone, checkout):
    phone.lack_library("libcurl", "libcurl")
    (phone.root / "offline").touch()
    message = phone.run(checkout / "install.sh", code=1).stderr
    log = Path(re.search("The log is (.*)", message)[1]).read_text()
    assert "termux-change-repo" in message and "mirror unreachable" in log and "==> Upgrading" in log
    (phone.root / "offline").unlink()
    (checkout / "CMakeLists.txt").write_text(PROJECT + "nonsense()")
    assert "The log is" in phone.run(checkout / "install.sh", code=1).stderr
    (checkout / "CMakeLists.txt").write_text(PROJECT)
    phone.run(checkout / "install.sh")


def test_a_long_line_of_a_failed_build_is_whole_only_in_the_log(phone, checkout):
    (checkout / "CMakeLists.txt").write_text(PROJECT.replace("cp ../wyrm.sh wyrm", f"false {'x' * 9000}"))
    message = phone.run(checkout / "install.sh", code=1).stderr
    assert "FAILED" in message and "x" * 400 not in message
    assert "x" * 9000 in next(phone.root.rglob("install-*.log")).read_text()


@pytest.mark.parametrize("other", ["notes.txt", "CMakeCache.txt"])
def test_a_folder_of_other_files_is_never_taken_for_the_build(phone, checkout, other):
    folder = phone.root / "mine"
    folder.mkdir()
    (folder / other).write_text("CMAKE_PROJECT_NAME:STATIC=another\n")
    assert "holds other files" in phone.run(checkout / "install.sh", "--build-dir", folder, code=1).stderr
    phone.run(checkout / "uninstall.sh", "--yes", "--build-dir", folder)
    assert os.listdir(folder) == [other]


def test_shared_storage_and_a_full_disk_are_refused(phone, checkout):
    write_script(phone.bin / "df", "echo heading; echo disk 9999 9000 10240 90% /")
    assert "which has 10 MiB" in phone.run(checkout / "install.sh", code=1).stderr
    phone.env["EXTERNAL_STORAGE"] = str(checkout.parent.resolve())
    assert "shared storage" in phone.run(checkout / "install.sh", code=1).stderr
    assert phone.calls() == []


@pytest.mark.parametrize(
    ("mib", "args", "jobs"), [(300, [], 1), (1300, [], 3), (9000, [], 8), (300, ["--jobs=5"], 5)]
)
def test_jobs_follow_free_memory(phone, checkout, mib, args, jobs):
    write_script(phone.bin / "nproc", "echo 8")
    (phone.root / "proc").mkdir()
    (phone.root / "proc" / "meminfo").write_text(f"MemTotal: 12000000 kB\nMemAvailable:   {mib * 1024} kB\n")
    phone.env["WYRM_SYSROOT"] = str(phone.root)
    phone.run(checkout / "install.sh", *args)
    assert f"--parallel {jobs} " in next(phone.root.rglob("install-*.log")).read_text()


def test_building_again(phone, checkout):
    phone.run(checkout / "install.sh")
    kept, stale = checkout / "build" / "mine.gguf", checkout / "build" / "stale"
    kept.touch()
    stale.touch()
    for option, stale_stays in ("--rebuild", True), ("--clean-build", False):
        phone.calls()
        phone.run(checkout / "install.sh", option)
        assert phone.calls() == ["compile", "wyrm verify"]
        assert kept.exists() and stale.exists() == stale_stays
    phone.run(checkout.rename(checkout.with_name("moved")) / "install.sh")


def test_a_rebuild_looks_for_compilers_again(phone, checkout):
    (checkout / "CMakeLists.txt").write_text(PROJECT + 'file(APPEND "$ENV{MACHINE}/calls" "configure\\n")')
    for args, configures in ([], True), ([], False), (["--rebuild"], True):
        phone.run(checkout / "install.sh", *args)
        assert ("configure" in phone.calls()) == configures


def test_models(phone, checkout):
    (phone.root / "my model.gguf").write_bytes(b"GGUF")
    pull, verify = "wyrm pull smollm2-135m", "wyrm verify"
    for args, expected in [
        (["--run"], ["compile", pull, verify, "wyrm run -m smollm2-135m"]),
        (["--model", "my model.gguf"], [verify, "wyrm run -m my model.gguf"]),
        (["--download-test-model"], [pull, f"{verify} --model smollm2-135m"]),
        (["--verify", "--model", "my model.gguf"], [f"{verify} --model my model.gguf"]),
    ]:
        output = phone.run(checkout / "install.sh", *args).stdout
        assert [call.split(" -p ")[0] for call in phone.calls()] == expected
        assert output == ("Paris\n" if " run " in expected[-1] else "")
    assert "cannot read" in phone.run(checkout / "install.sh", "--model", "absent.gguf", code=1).stderr
    assert "not a GGUF" in phone.run(checkout / "install.sh", "--model", checkout / "wyrm.sh", code=1).stderr
    assert phone.calls() == []


def test_hub_out_of_reach(phone, checkout):
    phone.env["FAILS"] = "pull*"
    assert "--model FILE" in phone.run(checkout / "install.sh", "--run", code=1).stderr
    phone.env["PRINTS"] = "smollm2-135m  138 MiB  2026-01-01"
    assert phone.run(checkout / "install.sh", "--run").stdout == "Paris\n"


@pytest.mark.parametrize(
    ("trouble", "code", "message"),
    [
        ({"FAILS": "verify"}, 0, "another device does not"),
        ({"FAILS": "verify*"}, 1, "the CPU failed"),
        ({"FAILS": "run*"}, 1, "could not run"),
        ({"PRINTS": "gpu: not checked: no route reaches the driver"}, 0, "was not checked"),
        ({}, 0, "wyrm is ready"),
    ],
)
def test_only_the_cpu_must_pass_and_any_trouble_names_the_report(phone, checkout, trouble, code, message):
    phone.env |= trouble
    screen = phone.run(checkout / "install.sh", "--run", code=code).stderr
    assert message in screen and ("wyrm doctor --report ~/wyrm-report.tar.gz" in screen) == bool(trouble)


@pytest.mark.parametrize(
    "args", [["--nonsense"], ["--jobs"], ["--jobs", "0"], ["--jobs", "two"], ["--prefix="]]
)
def test_wrong_usage(phone, checkout, args):
    for script in "install.sh", "uninstall.sh":
        assert "--help" in phone.run(checkout / script, *args, code=2).stderr
    assert phone.run(checkout / "install.sh", "--help").stdout.startswith("Usage")
    assert os.listdir(phone.root / "home") == []


def test_uninstall(phone, checkout):
    phone.run(checkout / "install.sh")
    models = [phone.root / "home/.local/share/wyrm/models/a.gguf", checkout / "build" / "b.gguf"]
    for path in *models, phone.prefix / "bin" / "other":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    before = set(phone.root.parent.rglob("*"))
    assert f"Would remove {phone.prefix}/bin/wyrm\n" in phone.run(checkout / "uninstall.sh").stdout
    assert set(phone.root.parent.rglob("*")) == before
    phone.run(checkout / "uninstall.sh", "--yes")
    assert phone.installed() == {"bin/other"} and os.listdir(checkout / "build") == ["b.gguf"]
    assert all(path.exists() for path in models)
    assert "Found nothing" in phone.run(checkout / "uninstall.sh", "--yes").stdout


def test_a_terminal_sees_the_build_go_on(phone, checkout):
    env = phone.env | {"TERM": "xterm"}
    screen, status = pexpect.run("./install.sh", cwd=checkout, env=env, withexitstatus=True, timeout=PATIENCE)
    assert status == 0 and b"\x1b[K    [1/1] Generating wyrm\r" in screen
    assert "\x1b" not in phone.run(checkout / "install.sh", "--rebuild").stderr
