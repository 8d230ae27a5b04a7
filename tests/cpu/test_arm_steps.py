"""Budgets for a whole layer of Qwen2.5-1.5B on i8mm, in the steps that generation and drafts take."""

import cpu_arm_loops
import cpu_arm_steps
import pytest
from filelock import FileLock
from support import BUILD

# Millions of Cortex-A720 cycles for one, two and four rows: a fifth above clang 19's.
BUDGETS = {"q4_0": [5.5, 8.3, 14.1], "q4_k_m": [6.8, 9.8, 19.5], "q2_0": [5.6]}


@pytest.mark.parametrize("mix", BUDGETS)
def test_a_layer_keeps_to_its_budget(mix, tmp_path):
    folder = BUILD / "aarch64-clang"
    with FileLock(f"{folder}.lock"):
        cpu_arm_loops.cross_build("clang", folder)
    cpu_arm_steps.write_sample("qwen2.5-1.5b", mix, tmp_path / "layer.gguf")
    rows = [1, 2, 4][: len(BUDGETS[mix])]
    steps = cpu_arm_steps.trace(folder / "cpu_steps", tmp_path / "layer.gguf", "i8mm", "layers", 64, *rows)
    cycles = [step.cycles("cortex-a720") / 1e6 for step in steps]
    assert all(budget / 2 < spent <= budget for spent, budget in zip(cycles, BUDGETS[mix], strict=True)), (
        cycles
    )
