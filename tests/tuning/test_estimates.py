"""What `wyrm list --available` and `wyrm show` expect of a simulated phone."""

import json

import pytest

MIB = 1 << 20


def available(machine):
    return {row["name"]: row["estimate"] for row in json.loads(machine("list", "--available", "--json").text)}


def give_memory(machine, total_gib, free_gib):
    text = f"MemTotal: {total_gib << 20} kB\nMemAvailable: {int(free_gib * MIB)} kB\n"
    (machine.phone.root / "proc/meminfo").write_text(text)


def test_what_fits(machine):
    give_memory(machine, 3, 1.6)
    fits = {name: estimate["fit"] for name, estimate in available(machine).items()}
    assert [fits[name] for name in ("lfm2.5-1.2b", "gemma4-e2b", "qwen3.5-4b")] == [
        "packed",
        "mapped",
        "too_large",
    ]
    result = machine("list", "--available")
    assert [line.split()[0] for line in result.text.splitlines()] == list(fits)
    marked = {line.split()[0] for line in result.text.splitlines() if "GiB+" in line}
    assert "gemma4-e2b" in marked and "smolvlm-256m" not in marked and "--no-mmproj" in result.stderr
    assert (
        "t/s" not in result.text and "run 'wyrm tune'" in result.stderr and "a tight model" in result.stderr
    )


def test_a_timed_model_is_given_its_own_speed(machine):
    machine.start(cpu="pp=100,tg=20", gpu="pp=600,tg=40")
    estimate = json.loads(machine("show", machine.model, "--json").text)["estimate"]
    assert estimate["generation"] == pytest.approx(1 / machine.stored()["gpu"]["reply_token"])
    assert estimate["generation"] == pytest.approx(40, rel=0.05) and estimate["basis"].endswith("on gpu")


def test_speeds_are_scaled_from_the_nearest_model_on_each_device(machine):
    machine.start(gpu="pp=600,tg=40")
    template = machine.stored()["cpu"]

    def record(mib, speed, **changes):
        return template | {"token_bytes": mib * MIB, "reply_token": 1 / speed} | changes

    records = [
        record(200, 50),
        record(2000, 10),
        record(2000, 4, mapped=True),
        record(2000, 7, device="gpu"),
        record(2000, 99, device="npu"),
        record(2000, 99, machine="1"),
    ]
    machine.file.write_text(json.dumps({"format": 1, "speeds": records}))
    give_memory(machine, 12, 3.5)
    estimates = available(machine)
    for name, mib_a_second in ("lfm2.5-350m", 14000), ("llama3.2-3b", 20000), ("qwen3.5-4b", 8000):
        estimate = estimates[name]
        assert estimate["generation"] == pytest.approx(mib_a_second * MIB / estimate["weight_bytes"])
    result = machine("list", "--available")
    assert (
        "fits, ~11 t/s" in result.text and "tight, ~3.2 t/s" in result.text and "estimates" in result.stderr
    )
