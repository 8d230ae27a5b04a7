import pytest
from support import BUILD, SANITIZED, Wyrm


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "gemma4", "lfm2-window"])
def test_the_scheduler(tiny, tmp_path, name):
    build = SANITIZED if name == "lfm2-window" else BUILD
    assert "PASSED" in Wyrm(build / "check_scheduler", tmp_path)(tiny(name), "cpu").stderr


def test_pages_and_state_come_back_to_a_gpu(tiny, tmp_path):
    check = Wyrm(BUILD / "check_scheduler", tmp_path)
    assert "[  PASSED  ] 1 test" in check(tiny("qwen35"), "opencl", "a_displaced_prompt_comes_back").stderr
