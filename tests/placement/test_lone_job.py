"""A GPU or an NPU rounds differently as a prompt is cut differently, so its speed must not size steps."""

import json

import pytest
from server.serving import Server
from support import BUILD, Wyrm


@pytest.mark.parametrize("device", ["gpu", "npu", "npu:cpu", "cpu"])
def test_the_clock_sizes_steps_only_where_it_cannot_change_the_text(wyrm, tiny, tmp_path, device):
    simulated, report, reader = Wyrm(BUILD / "wyrm_simulated", wyrm.home), tmp_path / "report", device[:3]
    flags = [tiny("qwen2"), "-dev", device, "-ub", 256, "--no-cache"]

    def steps(speed, served):
        env = {f"WYRM_SIM_{reader.upper()}": f"pp={speed}", "WYRM_SIM_REPORT": str(report)}
        if served:
            with Server(simulated, *flags, env=env) as server:
                server("/completion", {"prompt": "QZ" * 300, "n_predict": 1})
        else:
            simulated("run", *flags, "-no-cnv", "QZ" * 300, "-n", 1, env=env)
        return json.loads(report.read_text())[reader]["steps"]

    steps(50, served=False)  # with the first check of the device
    assert steps(50, served=False) == steps(5000, served=False) == 3
    slow, fast = steps(50, served=True), steps(5000, served=True)
    assert slow > fast if device == "cpu" else slow == fast == 3
