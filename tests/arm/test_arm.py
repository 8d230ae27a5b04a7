"""The Arm tiers, cross-built by both compilers and run on emulated cores that have exactly that tier."""

import subprocess

import cpu_arm_loops
import pytest
from filelock import FileLock
from support import BUILD

# The later tiers replace only the kernels of quantised products.
TIERS = {
    "neon": ("cortex-a53", ["neon"], ""),
    "dotprod": ("cortex-a76", ["neon", "dotprod"], "matmul"),
    "i8mm": ("max,sve=off,sme=off", ["neon", "dotprod", "i8mm"], "matmul"),
}


@pytest.fixture(scope="module", params=cpu_arm_loops.COMPILERS)
def build(request):
    folder = BUILD / f"aarch64-{request.param}"
    with FileLock(f"{folder}.lock"):
        cpu_arm_loops.cross_build(request.param, folder)
    return folder


@pytest.mark.parametrize("tier", TIERS)
def test_tier(build, tier):
    core, available, cases = TIERS[tier]

    def emulate(program, *args):
        done = subprocess.run(
            ["qemu-aarch64", "-cpu", core, build / program, *args], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert emulate("check_kernels", "cpu", "--list").split() == available
    assert f"CPU ({tier})" in emulate("check_kernels", "cpu", "--quiet", "--default", "--case", cases)
    emulate("check_cpu", tier, "matmul" if cases else "window")


@pytest.mark.parametrize(("tier", "function", "instruction"), cpu_arm_loops.TILE_LOOPS)
def test_hot_loops_do_not_spill(build, tier, function, instruction):
    loop = cpu_arm_loops.hot_loop(build, tier, function, instruction)
    assert cpu_arm_loops.spills(loop) == 0, "\n".join(loop)


@pytest.mark.parametrize("core", cpu_arm_loops.CORES)
@pytest.mark.parametrize(
    ("tier", "function", "instruction"),
    [("dotprod", "multiply_strip_Q8_0", "sdot"), ("i8mm", "multiply_strip_paired", "smmla")],
)
def test_hot_loops_keep_the_multipliers_busy(build, tier, function, instruction, core):
    loop = cpu_arm_loops.hot_loop(build, tier, function, instruction)
    rate = cpu_arm_loops.rate_of(loop, instruction, core)
    assert rate >= 0.7 * cpu_arm_loops.peak_rate(instruction, core)
