"""The NPU has no form for weights of 1 and 2 bits, and no rotation. It says so before it loads anything."""

import shaped_model
from models.test_rotation import rotated

ONE_TOKEN = ["-no-cnv", "-p", "A", "-n", 1]


def test_low_bit_weights(make_phone, tmp_path):
    phone, path = make_phone(), tmp_path / "m.gguf"
    shaped_model.write_model("tiny", "q2_0", path)
    assert "lacks the types Q1_0, Q2_0" in phone("run", path, *ONE_TOKEN, "--device", "npu", code=1).stderr
    phone("run", path, *ONE_TOKEN)


def test_rotated_weights(make_phone, tmp_path):
    path = rotated("qwen3").write(tmp_path / "m.gguf")
    assert "lacks the op 'rotate'" in make_phone()("run", path, *ONE_TOKEN, "--device", "npu", code=1).stderr
