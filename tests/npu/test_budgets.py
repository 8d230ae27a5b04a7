"""What whole layers cost at real shapes. Each budget is about a fifth above clang 19's count, which
bench/npu_packets.py prints."""

import pytest
from npu.counting import count_steps


def packets_of(counts, rows) -> dict[str, int]:
    """Of the dearest op of each name."""
    ordered = sorted(counts, key=lambda count: count.packets)
    return {count.op: count.packets for count in ordered if count.rows == rows}


def assert_within(packets, budgets):
    assert all(budget / 2 < packets[op] <= budget for op, budget in budgets.items()), packets


def test_a_dense_layer(tmp_path):
    prompt, reply = count_steps(tmp_path, "qwen2.5-1.5b", [(512, 0), (1, 4095)])
    assert_within(
        packets_of(prompt, 512),
        {"qkv": 1.1e6, "attention": 4.8e6, "attention_out": 0.8e6, "ffn_gate_up": 6.2e6, "ffn_down": 3.2e6},
    )
    assert_within(
        packets_of(reply, 1),
        {"qkv": 63e3, "attention": 68e3, "ffn_gate_up": 490e3, "ffn_down": 220e3, "head": 470e3},
    )
    for count in reply:
        if count.op == "attention":
            assert count.cache_bytes < 1.05 * 4096 * 2 * 2 * 128 * 2, "each key and value is read once"
        else:
            assert count.cache_bytes < 0.01 * count.dma_bytes, "weights come by DMA"


def test_generation_without_hmx_or_dma(tmp_path):
    (reply,) = count_steps(tmp_path, "qwen2.5-1.5b", [(1, 4095)], tier="qfloat", dma=False)
    assert 4 < packets_of(reply, 1)["attention"] / (4096 * 12) <= 15
    (down,) = [count for count in reply if count.op == "ffn_down"]
    assert down.dma_bytes == 0 and down.cache_bytes >= 8960 * 1536 * 4.5 / 8, "weights are prefetched"


@pytest.mark.parametrize(
    ("shape", "budgets"),
    [
        ("qwen3.5-2b", {"delta_net": 2.1e6, "attention": 370e3}),
        ("gemma4-e2b", {"attention": 480e3, "post_norm": 320e3, "embed_gate": 44e3}),
    ],
)
def test_the_ops_of_other_architectures(tmp_path, shape, budgets):
    (prompt,) = count_steps(tmp_path, shape, [(32, 480)])
    assert_within(packets_of(prompt, 32), budgets)


def test_experts(tmp_path):
    prompt, reply = count_steps(tmp_path, "granite-1b-a400m", [(128, 0), (1, 0)])
    assert_within(packets_of(prompt, 128), {"router": 1e5, "experts": 4e6})
    assert_within(packets_of(reply, 1), {"router": 9.4e3, "experts": 275e3})
    each = 3 * 1024 * 512 * 4.5 / 8
    for counts, used in (prompt, 32), (reply, 8):
        moved = max(count.dma_bytes for count in counts if count.op == "experts")
        assert 1 < moved / (used * each) < 1.02, "each expert that is chosen is read once"


def test_an_encoder(tmp_path):
    (counts,) = count_steps(tmp_path, "minilm-l6", [(128, 0)], mix="f16")
    assert_within(
        packets_of(counts, 128),
        {"qkv": 120e3, "attention": 900e3, "norm_after_add": 84e3, "ffn_gate_up": 225e3},
    )
