"""examples/chat.c, which finds its model by name."""

from support import BUILD, Wyrm


def test_the_chat_example_converses(wyrm, real_model):
    example = Wyrm(BUILD / "example_chat", wyrm.home)
    assert "wyrm pull smollm2-135m" in example.fails()
    (wyrm.home / "models").mkdir(parents=True)
    (wyrm.home / "models" / "HuggingFaceTB+SmolLM2-135M-Instruct@Q8_0.gguf").symlink_to(real_model)
    lines = b'What is the capital of "Japan"?\r\nAnd of France?\n'
    said = example("smollm2-135m", stdin=lines).text
    first, second = said.splitlines()
    assert "Tokyo" in first and "Paris" in second
    assert "SmolLM2" in wyrm("cache", "list").text
    assert said == wyrm("chat", real_model, "--temp", 0, stdin=lines).text
