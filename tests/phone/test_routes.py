"""Each phone's way to its driver, as `wyrm doctor` finds it."""

from dataclasses import replace

import pytest
from phone.simulation import ADRENO_730, ADRENO_830, GALAXY_S24, NO_DRIVER, Model

SUPPORT = ("system/lib64/libvndksupport.so",)
CLOSED = "no-sphal no-vndk"


def errors(report: dict) -> dict[str, str | None]:
    return {route["name"]: route["error"] for route in report["opencl"]["routes"]}


def faults(report: dict) -> list[str]:
    assert all(finding["remedy"] for finding in report["findings"])
    return [finding["problem"] for finding in report["findings"] if finding["level"] == "fault"]


@pytest.mark.parametrize(
    ("route", "model"),
    [
        ("sphal-driver-first", GALAXY_S24),
        ("sphal", ADRENO_730),
        ("vndk", replace(ADRENO_730, traits="no-sphal")),
        ("vndksupport-driver-first", Model(f"needs-init {CLOSED}")),
        ("vndksupport", replace(ADRENO_730, traits=CLOSED)),
        ("private-copy", replace(ADRENO_730, traits=CLOSED, absent=SUPPORT)),
        ("sphal-icd", Model("icd-only")),
        ("vendor-path-icd", ADRENO_830),
        ("vendor-path", replace(ADRENO_730, traits=f"{CLOSED} no-copy loader-only", absent=SUPPORT)),
    ],
)
def test_the_first_route_that_works_wins(make_phone, route, model):
    report = make_phone(model).report("doctor")
    opencl = report["opencl"]
    assert (opencl["gpu"], opencl["route"]) == (True, route)
    assert (opencl["device"], opencl["adreno"]) == (model.device_name, model.adreno)
    assert [name for name, error in errors(report).items() if not error] == [route]
    assert list(errors(report))[-1] == route
    assert not faults(report)


def test_termuxs_own_libraries_on_the_path_do_not_hide_the_driver(make_phone):
    phone = make_phone(GALAXY_S24)
    report = phone.report("doctor", env={"LD_LIBRARY_PATH": str(phone.root / "termux/lib")})
    assert report["opencl"]["route"] == "sphal-driver-first"
    assert any("termux/lib, which shadows" in finding["problem"] for finding in report["findings"])


def test_a_library_in_a_system_vendor_folder_of_its_own_is_found(make_phone):
    phone = make_phone(replace(ADRENO_730, traits="loader-only"))
    (phone.root / "system/vendor").unlink()
    phone.install("system/vendor/lib64/libOpenCL.so", phone.root / "vendor/lib64/libOpenCL.so")
    (phone.root / "vendor/lib64/libOpenCL.so").unlink()
    assert phone.report("doctor")["opencl"]["route"] == "system-vendor-path"


def test_every_route_is_reported_with_its_own_error(make_phone):
    phone = make_phone(replace(ADRENO_730, traits="needs-init loader-only no-vndk"))
    report = phone.report("doctor")
    found = errors(report)
    assert len(found) == 11
    assert found["sphal-driver-first"] == "libOpenCL_adreno.so has no InitOpenCLDriver"
    assert "(-1001)" in found["sphal"]
    assert "no namespace named vndk" in found["vndk"]
    assert found["plain"] == 'dlopen failed: library "libOpenCL.so" not found'
    assert "No route reaches" in faults(report)[0]
    assert report["ok"]


def test_missing_vendor_files_are_named(make_phone):
    report = make_phone(NO_DRIVER).report("doctor")
    missing = [file["path"] for file in report["vendor_files"] if file["state"] == "missing"]
    assert missing == [f"/vendor/lib64/lib{name}.so" for name in ("OpenCL", "OpenCL_adreno", "CB", "gsl")]
    assert faults(report) == ["This phone's firmware has no OpenCL driver."]


def test_a_driver_that_hangs_is_given_up_after_two_routes(make_phone, clock):
    phone = make_phone(Model("hangs"))
    for chosen, seconds in ("", 15), ("40", 40):
        report = phone.report("doctor", env=clock.given_to(phone.env) | {"WYRM_DRIVER_TIMEOUT": chosen})
        assert list(errors(report).values()) == 2 * [f"the OpenCL driver hung (no answer in {seconds} s)"]


def test_the_vendor_path_route_reports_the_loss_of_the_npu(make_phone):
    report = make_phone(ADRENO_830).report("doctor")
    assert errors(report)["sphal-driver-first"] == "InitOpenCLDriver returned -30"
    assert any("NPU is unavailable" in finding["problem"] for finding in report["findings"])


def test_a_stale_private_copy_is_replaced(make_phone):
    phone = make_phone(replace(ADRENO_730, traits=CLOSED, absent=SUPPORT))
    copy = phone.wyrm.home / "vendor/libOpenCL.so"
    copy.parent.mkdir(parents=True)
    copy.write_text("from older firmware")
    assert phone.report("doctor")["opencl"]["route"] == "private-copy"
