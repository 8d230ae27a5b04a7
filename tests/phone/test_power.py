"""--power on a simulated phone. tests/unit/test_pacer.c has the control in closed loop."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from phone.simulation import NO_DRIVER, Model, Phone, build_phone
from server.serving import eventually
from support import PATIENCE

HOT = Model("hot", driver=None)
RUN = ["-dev", "cpu", "-no-cnv", "--no-cache", "-p", "abc", "--temp", 0, "--ignore-eos", "-c", 256, "-t", 1]
SUSTAINED = ["--power", "sustained"]


@pytest.fixture
def make_phone(make_phone, clock):
    """By a held clock, the helper that asks Android always answers in time."""

    def make(model: Model) -> Phone:
        phone = make_phone(model)
        phone.env = clock.given_to(phone.env)
        return phone

    return make


def warnings(result) -> list[str]:
    return [line for line in result.stderr.splitlines() if "warning" in line]


def test_a_hot_phone_backs_off_only_when_asked_and_says_so_once(make_phone, tiny_model):
    phone = make_phone(HOT)
    plain = phone("run", tiny_model, *RUN, "-n", 8)
    assert warnings(plain) == [] and phone.events("thermal") == []
    paced = phone("run", tiny_model, *RUN, "-n", 8, *SUSTAINED)
    (line,) = warnings(paced)
    assert "backing off" in line and paced.text == plain.text

    (helper,) = {pid for pid, _ in phone.events("thermal")}
    assert helper != phone.events("start")[0][0] and not Path(f"/proc/{helper}").exists()


def test_bench_records_the_heat_and_rests_only_when_asked(make_phone, tiny_model):
    phone = make_phone(HOT)
    for flags, duty in ([], 1), (["--power", "max"], 1), (SUSTAINED, 0.05):
        (row,) = phone.report("bench", tiny_model, "-dev", "cpu", "-p", 0, "--sustained", 0.05, *flags)
        point = row["timeline"][-1]
        assert (point["duty"], point["thermal_status"], point["headroom"]) == (duty, 3, 1)
        assert (point["battery_celsius"], point["cpu_celsius"], point["npu_celsius"]) == (31.5, 47.5, None)


@pytest.mark.parametrize(
    ("traits", "android", "battery", "cause"),
    [
        ("", "0 0.5", 31500, None),
        ("", "0 0.97", 31500, "headroom"),
        ("", "3 nan", 31500, "status"),
        ("", "99 -7", 41000, "battery"),
        ("", "-1 inf", 900000, None),
        ("heat-crashes", "", 41000, "battery"),
        ("heat-hangs", "", 41000, "battery"),
    ],
)
def test_it_goes_by_the_best_reading_that_makes_sense(
    make_phone, tiny_model, traits, android, battery, cause
):
    phone = make_phone(Model(traits, driver=None))
    phone("run", tiny_model, *RUN, "-n", 1)  # or a hang would move the clock during the CPU's first check
    phone.write("sys/class/thermal/thermal_zone0/temp", battery)
    lines = warnings(phone("run", tiny_model, *RUN, "-n", 2, *SUSTAINED, env={"SIM_HEAT": android}))
    assert [cause in line for line in lines] == ([True] if cause else [])


def test_without_any_sensor_it_says_so_and_runs(make_phone, tiny_model):
    phone = make_phone(NO_DRIVER)
    shutil.rmtree(phone.root / "sys/class/thermal")
    (phone.root / "system/lib64/libandroid.so").unlink()
    (line,) = warnings(phone("run", tiny_model, *RUN, "-n", 2, *SUSTAINED))
    assert "no heat sensor" in line


def test_ctrl_c_is_heard_while_resting_and_a_killed_run_leaves_no_helper(wyrm, tmp_path, tiny_model):
    phone = build_phone(wyrm, tmp_path / "phone", HOT)  # its rests are real
    for number, code in (signal.SIGINT, 1), (signal.SIGKILL, -9):
        phone.write("journal", "").write_text("")
        endless = ["bench", tiny_model, "-dev", "cpu", "-n", 0, "--sustained", 1e5, "--no-warmup", *SUSTAINED]
        process = subprocess.Popen(
            [phone.wyrm.path, *map(str, endless)],
            env=phone.wyrm.environment(phone.env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert "backing off" in process.stderr.readline()
        helper = phone.events("thermal")[-1][0]
        process.send_signal(number)
        output, _ = process.communicate(timeout=PATIENCE)
        assert process.returncode == code and ("pp512" in output) == (number == signal.SIGINT)
        eventually(lambda pid=helper: has_ended(pid))


def has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True
