"""The memory plan counts the large buffers that an Adreno's kernels work in."""

import re


def test_expanded_weights_and_scores_are_planned_for(adreno, real_model, tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: 1024 kB\nMemAvailable: 1024 kB\n")

    def scratch(*flags):
        """In MiB, from the refusal."""
        flags = ["-dev", "opencl", "-c", 8192, *flags]
        refusal = adreno("bench", real_model, *flags, env={"WYRM_SYSROOT": str(tmp_path)}, code=1).stderr
        return int(re.search(r"scratch (\d+)", refusal)[1])

    no_halves = "--kernels=-gemm_half,-gemm_wave,-gemm_wave_int8"
    neither = scratch("-fa", "on", no_halves)
    # A chunk of attention is 32 MiB at most; its queries and the sums that it carries are 2.
    assert 32 <= scratch(no_halves) - neither <= 34
    # Q, K and V (960 x 576 halves), and then gate and up (3072 x 576), are 4.4 MiB.
    assert scratch("-fa", "on") - neither in (4, 5)
