"""`auto` and recovery through the executable, on simulated devices. Times are those of the simulation."""

import itertools
import json
import re
import signal

import pytest
from server.serving import Server
from support import BUILD, Wyrm

# Published llama.cpp figures for Qwen2.5-Coder-1.5B and Mistral 7B. The depths at which speed halves come
# from runs at 2048 and 8192 tokens where there are any, and are otherwise assumed, as is the 1.5B's speed on
# the Adreno 830's CPU.
PHONES = {
    "S24 1.5B": {
        "cpu": "pp=146,tg=28.5,pp_half=3400,tg_half=5700,move=0.02,load=0.6",
        "gpu": "pp=82,tg=9.5,pp_half=4300,tg_half=4800,move=0.05,load=2",
        "npu": "pp=1278,tg=33.8,pp_half=4000,tg_half=5000,move=0.03,load=1",
    },
    "S24 1.5B, NPU without FA": {
        "cpu": "pp=152,tg=34.4,pp_half=3400,tg_half=5700,move=0.02,load=0.6",
        "npu": "pp=822,tg=28.1,pp_half=4000,tg_half=5000,move=0.03,load=1",
    },
    "S24 7B": {
        "cpu": "pp=23,tg=6.9,pp_half=15000,tg_half=20000,move=0.08,load=2.6,mapped=1.07",
        "gpu": "pp=15.9,tg=3.75,pp_half=15000,tg_half=20000,move=0.2,load=6",
        "npu": "pp=363,tg=4.4,pp_half=12000,tg_half=13000,move=0.09,load=4",
    },
    "Adreno 830 1.5B": {
        "cpu": "pp=150,tg=35,pp_half=3400,tg_half=5700,move=0.02,load=0.6",
        "gpu": "pp=720,tg=45.5,pp_half=2950,tg_half=14000,move=0.05,load=2",
    },
    "Adreno 830 7B": {
        "cpu": "pp=24.2,tg=7.95,pp_half=15000,tg_half=20000,move=0.04,load=2.6",
        "gpu": "pp=89.2,tg=6.6,pp_half=12000,tg_half=20000,move=0.1,load=6",
    },
}
GREEDY = ["-no-cnv", "--temp", 0, "--ignore-eos", "--no-cache", "--json"]


def environment(devices: dict[str, str]) -> dict[str, str]:
    return {f"WYRM_SIM_{name.upper()}": settings for name, settings in devices.items()}


@pytest.fixture
def simulated(wyrm) -> Wyrm:
    return Wyrm(BUILD / "wyrm_simulated", wyrm.home)


@pytest.fixture
def run(simulated, tiny, tmp_path):
    """Returns run's JSON, with the simulation's counts under `sim` and the diagnostics under `said`."""

    def run_on(devices, prompt, reply, *flags, model="llama", env=None):
        report = tmp_path / "report.json"
        env = environment(devices) | {"WYRM_SIM_REPORT": str(report)} | (env or {})
        result = simulated(
            "run", tiny(model), *GREEDY, "-p", "QZ" * (prompt // 2), "-n", reply, *flags, env=env
        )
        return json.loads(result.text) | {"sim": json.loads(report.read_text()), "said": result.stderr}

    return run_on


def request_seconds(result) -> float:
    return (result["timings"]["prompt_ms"] + result["timings"]["predicted_ms"]) / 1000


@pytest.mark.parametrize("phone", PHONES)
def test_auto_is_within_five_percent_of_the_best_forced_choice(run, simulated, tiny, tmp_path, phone):
    """For a server's request; and for one run, which also pays for loading a second device."""
    devices = PHONES[phone]

    def run_seconds(result):
        first = devices[result["device"].split(":")[0]]
        return result["sim"]["seconds"] - float(re.search("load=([0-9.]+)", first)[1])

    choices = [*devices, *(f"{a}:{b}" for a, b in itertools.combinations(reversed(devices), 2))]
    server = Server(
        simulated,
        tiny("llama"),
        "-dev",
        "auto",
        "--draft",
        0,
        "--no-cache",
        "-c",
        4096,
        env=environment(devices),
    )
    with server:
        for prompt, reply in (16, 128), (512, 64), (2048, 128):
            forced = [run(devices, prompt, reply, "--draft", 0, "-dev", choice) for choice in choices]
            alone = run(devices, prompt, reply, "--draft", 0)
            assert run_seconds(alone) <= 1.05 * min(map(run_seconds, forced)), alone["said"]
            body = {"prompt": "QZ" * (prompt // 2), "n_predict": reply, "temperature": 0, "ignore_eos": True}
            served = server("/completion", body | {"cache_prompt": False})
            assert request_seconds(served) <= 1.05 * min(map(request_seconds, forced))
            assert {f["content"] for f in [*forced, served]} == {alone["content"]}


def choice_line(result) -> str:
    (line,) = [line for line in result["said"].splitlines() if "against" in line]
    return line


def test_one_line_says_what_was_chosen_and_why(run):
    assert "prompt on the NPU, reply on the CPU: about" in choice_line(run(PHONES["S24 7B"], 2048, 128))
    line = choice_line(run(PHONES["S24 7B"], 2048, 1))
    assert re.fullmatch(
        r"on the NPU: it reads \d+ and generates 4.4 t/s, against 2\d and 6.9 on the CPU", line
    )
    assert "against" not in run({"cpu": ""}, 16, 2)["said"]


def test_a_second_copy_needs_the_memory(run, tiny, tmp_path):
    def with_memory(total, available):
        (tmp_path / "proc").mkdir(exist_ok=True)
        (tmp_path / "proc/meminfo").write_text(f"MemTotal: {total} kB\nMemAvailable: {available} kB\n")
        flags = ["-c", 512, "-ub", 16, "-lv", 3]
        return run(
            {"cpu": "pp=20,tg=7", "npu": "pp=300,tg=4"}, 300, 20, *flags, env={"WYRM_SYSROOT": str(tmp_path)}
        )

    total = 12 << 20
    outcomes = []
    for spare in range(2400, 0, -80):  # KiB, beyond the reserve
        result = with_memory(total, (1 << 20) + spare)
        outcomes.append((result["device"], "no memory for the weights on both" in result["said"]))
        if result["device"] == "npu":
            break
    # Both packed, then the CPU's from the mapped file, then one device.
    assert list(dict.fromkeys(outcomes)) == [("npu:cpu", False), ("npu:cpu", True), ("npu", True)]


@pytest.mark.parametrize("model", ["llama", "qwen35"])
@pytest.mark.parametrize(("device", "faulty"), [("auto", "npu"), ("npu", "npu"), ("npu:gpu", "gpu")])
def test_a_reply_with_drafts_survives_a_fault(run, model, device, faulty):
    devices = PHONES["S24 1.5B"]
    run(devices, 70, 1, model=model)
    clean = run(devices, 70, 40, "-dev", device, model=model)
    calls = clean["sim"][faulty]["calls"]
    for kind, call in [("fail", n) for n in range(calls - 8, calls + 1)] + [("nan", calls - 4)]:
        broken = devices | {faulty: f"{devices[faulty]},{kind}={call}"}
        result = run(broken, 70, 40, "-dev", device, model=model)
        assert result["tokens"] == clean["tokens"]
        (warning,) = [line for line in result["said"].splitlines() if "warning" in line]
        assert f"the {faulty.upper()} failed, so the" in warning and faulty not in result["device"]


@pytest.mark.parametrize("command", ["run", "chat"])
@pytest.mark.parametrize("call", [30, 60], ids=["prompt", "reply"])
def test_one_ctrl_c_stops_the_reading_that_follows_a_fault(simulated, tiny, tmp_path, command, call):
    """It comes with the CPU's tenth call, in about its third step of 16 tokens."""
    report = tmp_path / "report.json"
    devices = {"npu": f"fail={call}", "cpu": f"die=10,signal={signal.SIGINT:d}"}
    flags = [*GREEDY[1:], "-n", 60, "--draft", 0, "-ub", 16, "-dev", "npu"]
    flags += ["-no-cnv", "-p", "QZ" * 120] if command == "run" else []
    message = b"QZ" * 120 + b"\n" if command == "chat" else b""
    env = environment(devices) | {"WYRM_SIM_REPORT": str(report)}
    result = simulated(command, tiny("qwen35"), *flags, stdin=message, env=env, code=None)
    reply = json.loads(result.text)
    assert reply["finish_reason"] == "interrupted" and "the CPU takes over" in result.stderr
    assert 0 < json.loads(report.read_text())["cpu"]["rows"] <= 64
    whole = json.loads(
        simulated(command, tiny("qwen35"), *flags, stdin=message, env=environment({"npu": ""})).text
    )
    assert reply["tokens"] == whole["tokens"][: len(reply["tokens"])]
    assert bool(reply["tokens"]) == (call == 60)


def test_a_fault_is_an_error_without_recovery(simulated, tiny):
    env = environment({"npu": "fail=20"})
    command = ["run", tiny("llama"), *GREEDY, "-p", "QZ", "-n", 99, "--draft", 0, "-dev", "npu"]
    assert "simulated fault" in simulated.fails(*command, "--recovery", "off", env=env)
    assert "simulated fault" in simulated.fails(*command, env=environment({"npu": "fail=4"}))


def test_the_server_goes_on_and_names_its_new_device(simulated, tiny):
    env = environment({"npu": "fail=40"})
    body = {"prompt": "QZ" * 50, "n_predict": 40, "temperature": 0, "ignore_eos": True}
    with Server(simulated, tiny("gemma4"), "-dev", "npu", "--draft", 0, env=env) as server:
        assert server("/props")["device"]["id"] == "npu"
        interrupted = server("/completion", body)
        assert server("/props")["device"] == {"id": "cpu", "name": "simulated cpu", "n_gpu_layers": 0}
        assert server("/completion", body | {"cache_prompt": False})["content"] == interrupted["content"]
        assert server("/health")["status"] == "ok"


def test_two_crashes_in_a_row_rule_a_device_out_but_kills_do_not(run, simulated, tiny):
    devices = PHONES["Adreno 830 1.5B"]
    command = ["run", tiny("llama"), *GREEDY, "-p", "QZ", "-n", 99, "--draft", 0]

    def die(number, code):
        env = environment(devices | {"gpu": f"{devices['gpu']},die=30,signal={number:d}"})
        return simulated(*command, env=env, code=code).stderr

    assert run(devices, 2, 99)["device"] == "gpu"
    for _ in range(3):
        die(signal.SIGKILL, -signal.SIGKILL)
    for _ in range(2):
        assert "crashed" in die(signal.SIGSEGV, 1)
        assert run(devices, 2, 99)["device"] == "gpu"
    die(signal.SIGSEGV, 1)
    die(signal.SIGABRT, 1)
    skipped = run(devices, 2, 99)
    assert skipped["device"] == "cpu" and "died twice in a row while computing on the GPU" in skipped["said"]
    simulated("verify", "-dev", "ref", "--case", "norm groups")
    assert run(devices, 2, 99)["device"] == "gpu"
