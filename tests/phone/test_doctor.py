"""What `wyrm doctor` says about everything but the routes."""

import json
import socket

from phone.simulation import GALAXY_S24, NO_DRIVER, Model


def problems(report: dict) -> str:
    return "\n".join(finding["problem"] for finding in report["findings"])


def test_it_describes_a_healthy_phone(make_phone):
    phone = make_phone(GALAXY_S24)
    report = phone.report("doctor")
    assert (report["system"]["os"], report["system"]["soc"]) == ("Android", "SM8650")
    assert [core["max_mhz"] for core in report["cpu"]["cores"]] == 2 * [2265] + 5 * [3148] + [3398]
    assert [core["id"] for core in report["cpu"]["cores"] if core["kind"] == "efficiency"] == [0, 1]
    assert report["memory"] == {"total_bytes": 11 << 30, "available_bytes": 6 << 30}
    assert "E031.45.02.26" in report["opencl"]["driver"]
    assert (
        not report["npu"]["library_loads"] and not report["npu"]["verified"]
    )  # tests/npu has one that works
    assert report["heat"] == {
        "throttling": "none",
        "headroom": 0.5,
        "battery_celsius": 31.5,
        "cpu_celsius": 47.5,
        "gpu_celsius": 39.0,
        "npu_celsius": None,
    }
    text = phone("doctor").text
    for part in "SM8650", "Adreno(TM) 750", "sphal-driver-first: works", "6144 MiB", "47.5 C", "wyrm verify":
        assert part in text
    assert "Disable child process restrictions" in text
    assert "termux-wake-lock" in text


def test_it_notices_heat_low_clocks_and_low_memory(make_phone):
    phone = make_phone(Model("hot", driver=None))
    phone.write("sys/devices/system/cpu/cpu7/cpufreq/scaling_max_freq", 1824000)
    phone.write("proc/meminfo", "MemTotal: 11534336 kB\nMemAvailable: 1048576 kB")
    phone.set_property("persist.sys.fflag.override.settings_enable_monitor_phantom_procs", "false")
    found = problems(phone.report("doctor"))
    assert "severe throttling" in found
    assert "held to 53%" in found
    assert "Only 1024 MiB" in found
    assert "phantom" not in found
    harmful = {"LD_LIBRARY_PATH": str(phone.root / "termux/lib")}
    assert phone.report("doctor", env=harmful)["heat"]["throttling"] == "severe"


def test_its_json_holds_nothing_personal(make_phone, tmp_path):
    phone = make_phone(NO_DRIVER)
    folder = phone.write("alice/lib/libbinder_ndk.so", "").parent
    text = phone("doctor", "--json", env={"HOME": str(folder.parent), "LD_LIBRARY_PATH": str(folder)}).text
    assert "LD_LIBRARY_PATH holds ~/lib," in text
    for secret in "alice", "SERIAL1234", f'"{socket.gethostname()}"':
        assert secret not in text


def test_it_works_on_a_system_that_shows_nothing_and_has_no_home(wyrm, tmp_path):
    env = {"WYRM_SYSROOT": str(tmp_path), "OCL_ICD_VENDORS": str(tmp_path), "WYRM_HOME": "/dev/null/home"}
    report = json.loads(wyrm("doctor", "--json", env=env).text)
    assert report["ok"] and report["cpu"]["works"]
    assert report["system"]["os"] == "Linux"
    assert [route["name"] for route in report["opencl"]["routes"]] == ["plain"]
    assert "cannot be remembered" in problems(report)
    assert "No GPU was found" in wyrm("doctor", env=env).text
