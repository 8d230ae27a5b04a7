"""Every simulated phone generates the right text: on its GPU, or on the CPU with one line saying why."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from phone.simulation import ADRENO_730, ADRENO_830, GALAXY_S24, LIBRARIES, NO_DRIVER, Model, Phone
from support import BUILD, Wyrm

pytestmark = pytest.mark.usefixtures("compiled_kernels")

PROMPT = b"the prompt comes through standard input"


def arguments(model: Path) -> list:
    undrafted = ["--draft", 0]  # drafts go by the clock, and change a GPU's rounding
    return [
        "run",
        model,
        "-no-cnv",
        "-f",
        "/dev/stdin",
        "-n",
        6,
        "--temp",
        0,
        "-c",
        64,
        "--ignore-eos",
        *undrafted,
    ]


@pytest.fixture(scope="module")
def generate(tiny_model, tmp_path_factory):
    """Runs on a phone, checks the text against the reference's, and returns the warnings."""
    reference = Wyrm(BUILD / "wyrm", tmp_path_factory.mktemp("home"))
    expected = reference(*arguments(tiny_model), "-dev", "ref", stdin=PROMPT).stdout
    assert expected.startswith(PROMPT) and len(expected) > len(PROMPT) + 6

    def run(phone: Phone, *more, before=(), **options) -> list[str]:
        result = phone(*before, *arguments(tiny_model), *more, stdin=PROMPT, **options)
        assert result.stdout == expected
        return [line for line in result.stderr.splitlines() if not line.startswith(("prompt:", "reply:"))]

    return run


def main_process(phone: Phone, kind: str) -> list[str]:
    main = phone.events("start")[0][0]
    return [detail for pid, detail in phone.events(kind) if pid == main]


def helpers(phone: Phone) -> set[int]:
    """The other processes that touched the driver."""
    return {pid for pid, _ in phone.events("contact")} - {phone.events("start")[0][0]}


@pytest.mark.parametrize("model", [GALAXY_S24, ADRENO_730], ids=["750", "730"])
def test_the_gpu_is_reached_without_a_restart(make_phone, generate, model):
    phone = make_phone(model)
    assert generate(phone) == []
    assert main_process(phone, "launch")
    assert main_process(phone, "start") == [""]
    assert phone.events("contact")[0][0] in helpers(phone)


def test_an_adreno_830_restarts_once_and_loses_no_input(make_phone, generate):
    phone = make_phone(ADRENO_830)
    lines = generate(phone, "-lv", 3)
    assert main_process(phone, "launch")
    assert main_process(phone, "start") == ["", f"{phone.root}/vendor/lib64"]
    assert sum("NPU is unavailable" in line for line in lines) == 1
    assert generate(phone, "-dev", "cpu") == []
    assert len(phone.events("start")) == 1 and not phone.events("contact")


def test_a_restart_needs_no_home(make_phone, generate):
    phone = make_phone(ADRENO_830)
    generate(phone, "-dev", "gpu", env={"WYRM_HOME": "/dev/null/home"})
    assert len(main_process(phone, "start")) == 2


def test_a_program_that_the_linker_runs_can_restart(make_phone, generate):
    phone = make_phone(ADRENO_830)
    program = phone.wyrm.path
    segments = subprocess.run(["readelf", "-l", program], capture_output=True, text=True, check=True).stdout
    phone.wyrm.path = phone.write("system/bin/linker64", "")
    shutil.copy(re.findall(r"interpreter: (.*)\]", segments)[0], phone.wyrm.path)
    assert generate(phone, before=[program], env={"TERMUX_EXEC__PROC_SELF_EXE": str(program)}) == []
    assert main_process(phone, "launch")


def test_a_harmful_library_path_is_got_round(make_phone, generate):
    phone = make_phone(GALAXY_S24)
    termux = phone.write("usr/lib/libbinder_ndk.so", "").parent
    given = f"{termux}:{phone.root}/harmless"
    assert generate(phone, env={"LD_LIBRARY_PATH": given}) == []
    assert main_process(phone, "launch")
    assert main_process(phone, "start") == [given, f"{phone.root}/harmless"]


def test_the_route_is_remembered_until_the_firmware_changes(make_phone, generate):
    phone = make_phone(GALAXY_S24)
    generate(phone)
    generate(phone)
    assert main_process(phone, "launch") and not helpers(phone)
    phone.set_property("ro.build.fingerprint", "simulated/phone:16/2")
    generate(phone)
    assert helpers(phone)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (NO_DRIVER, "firmware has no OpenCL driver"),
        (Model("crashes"), "driver crashed (Segmentation fault"),
        (Model("hangs"), "driver hung"),
        (Model("crashes-on-launch"), "first check crashed"),
        (Model("zeros"), "Adreno"),
    ],
    ids=lambda value: value.traits or "none" if isinstance(value, Model) else "",
)
def test_a_bad_driver_ends_on_the_cpu_with_one_line(make_phone, generate, clock, tiny_model, model, reason):
    phone = make_phone(model)
    if model.traits == "hangs":
        phone.env = clock.given_to(phone.env)
    (line,) = generate(phone)
    assert "using the CPU" in line and reason in line
    assert not main_process(phone, "contact")
    assert reason in phone.wyrm.fails(*arguments(tiny_model), "-dev", "gpu", stdin=PROMPT, env=phone.env)


def test_on_linux_no_gpu_is_quiet_and_a_driver_installed_later_is_seen(wyrm, generate, tmp_path):
    linux = Phone(wyrm, tmp_path)
    vendors = linux.write("vendors/pocl.icd", "libpocl.so.2").parent
    linux.env = {"WYRM_PROBE": "0", "OCL_ICD_VENDORS": str(vendors), "SIM_JOURNAL": str(tmp_path / "journal")}
    assert generate(linux) == []
    generate(linux, env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "loaded")})
    (loaded,) = tmp_path.glob("loaded.*")
    assert "libc.so" in loaded.read_text() and "OpenCL" not in loaded.read_text()

    linux.write("vendors/pocl.icd", LIBRARIES / "libphone_driver.so")
    assert generate(linux) == []
    assert linux.events("launch")
