"""The prompts on disk: what is written, who may use it, and what it survives."""

import json
import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cache.prompts import GREEDY, ask, pieces, stored_lengths, tokens
from models import tiny_models
from server.serving import CHAT, eventually
from support import SANITIZED, Wyrm

TEXT = tiny_models.PROMPT  # of 200 tokens


def run(wyrm, model, *flags, text=TEXT):
    """How many tokens were cached, the tokens generated, and standard error."""
    result = wyrm(
        "run", model, "-no-cnv", "-p", text, "-n", 4, "--temp", 0, "--ignore-eos", "-t", 1, "--json", *flags
    )
    reply = json.loads(result.stdout)
    return reply["timings"]["cache_n"], reply["tokens"], result.stderr


@pytest.mark.parametrize("name", ["qwen2", "gemma3", "qwen35"])
def test_run_and_serve_share_prompts(wyrm, serve, tiny, name):
    cached, said, _ = run(wyrm, tiny(name))
    assert cached == 0
    assert run(wyrm, tiny(name))[:2] == (199, said)
    assert run(wyrm, tiny(name), "--no-cache")[:2] == (0, said)
    cached, served = ask(serve(model=tiny(name)), tiny_models.PROMPT_TOKENS)
    assert (cached, [token for token, _ in served]) == (199, said)
    for path in [wyrm.home / "prompts", *wyrm.home.glob("prompts/**/*")]:
        assert path.stat().st_mode & 0o077 == 0, path


def test_an_idle_server_writes_only_what_is_new(wyrm, serve):
    server = serve()
    ask(server, tokens(1, 300))
    eventually(lambda: stored_lengths(wyrm) == [303])
    before = {path: path.stat().st_ino for path in pieces(wyrm)}
    ask(server, tokens(1, 300) + [token for token, _ in ask(server, tokens(1, 300))[1]] + tokens(2, 60))
    eventually(lambda: stored_lengths(wyrm) == [367])
    after = {path: path.stat().st_ino for path in pieces(wyrm)}
    assert (len(before), len(after), len(before.items() & after.items())) == (5, 6, 4)


def test_a_prompt_belongs_to_its_kv_type_and_rope(wyrm, tiny):
    model = tiny("phi3")
    short = TEXT[:80]
    settings = [["-c", 100], ["-c", 101], ["-ctk", "q8_0"], ["-ctv", "q4_0"], ["-dev", "ref"]]
    first = [run(wyrm, model, *flags, text=short)[:2] for flags in settings]
    assert [cached for cached, _ in first] == [0] * len(settings)
    assert [run(wyrm, model, *flags, text=short)[:2] for flags in settings] == [
        (79, said) for _, said in first
    ]


def test_a_prompt_belongs_to_every_byte_of_the_model(wyrm, tiny, tmp_path):
    model, copy = tmp_path / "model.gguf", tmp_path / "copy.gguf"
    data = bytearray(tiny("qwen2").read_bytes())
    model.write_bytes(data)
    run(wyrm, model)

    def settled():
        """Until then a second write might get the same date, so the hash must not be remembered."""
        return time.time_ns() - model.stat().st_ctime_ns > 2 * 10**9

    assert not list(wyrm.home.glob("model-hashes/*")) or settled()
    eventually(settled)
    assert run(wyrm, model)[0] == 199
    assert len(list(wyrm.home.glob("model-hashes/*"))) == 1
    copy.write_bytes(data)
    assert run(wyrm, copy)[0] == 199

    dates = model.stat()
    data[len(data) * 15 // 16 // 4 * 4] ^= 1
    model.write_bytes(data)
    os.utime(model, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert run(wyrm, model)[0] == 0


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: b"",
        lambda d: d[:-1],
        lambda d: flip(d, 8),
        lambda d: flip(d, 80),
        lambda d: flip(d, len(d) - 1),
    ],
    ids=["empty", "cut", "version", "token", "data"],
)
def test_damaged_files_are_read_again_and_replaced(wyrm, tiny, damage):
    wyrm, model = Wyrm(SANITIZED / "wyrm", wyrm.home), tiny("lfm2")
    _, said, _ = run(wyrm, model)
    for path in pieces(wyrm)[1:]:
        path.write_bytes(damage(path.read_bytes()))
    cached, again, log = run(wyrm, model)
    assert (cached, again, log.count("is damaged")) == (0, said, 1)
    cached, again, log = run(wyrm, model)
    assert (cached, again, log.count("is damaged")) == (199, said, 0)


def test_the_pages_before_a_damaged_one_still_count(wyrm, tiny):
    _, said, _ = run(wyrm, tiny("qwen2"))
    second, third = pieces(wyrm)[1:3]
    third.write_bytes(second.read_bytes())
    assert run(wyrm, tiny("qwen2"))[:2] == (128, said)


def test_sigkill_at_any_moment(wyrm, serve, tiny):
    model, prompt = tiny("qwen35"), tokens(3, 700)
    _, expected = ask(serve("--no-cache", model=model), prompt)
    for files in [1, 4, 8, 12, 14]:
        wyrm("cache", "clear")
        server = serve(model=model)
        connection = server.open("/completion", {"prompt": prompt, **GREEDY})
        eventually(lambda files=files: len(list(wyrm.home.glob("prompts/*/*"))) >= files, pause=0.0005)
        server.stop(subprocess.Popen.kill)
        connection.close()
        with serve(model=model) as server:
            assert ask(server, prompt)[1] == expected
        assert "is damaged" not in "".join(server.log)
    assert ask(serve(model=model), prompt) == (699, expected)


def test_what_a_killed_writer_left_is_removed(wyrm, tiny):
    run(wyrm, tiny("qwen2"))
    left = pieces(wyrm)[0].with_name("tmpAbCdEf")
    left.write_bytes(b"half")
    os.utime(left, (1e9, 1e9))
    run(wyrm, tiny("qwen2"), text=TEXT[::-1])
    assert not left.exists()


def test_the_least_recently_used_goes_first_and_from_its_end(wyrm, serve):
    """A token takes 512 bytes, so the limit holds 2,000."""
    a, b, c = tokens(1, 800), tokens(2, 800), tokens(3, 800)
    for prompt in a, b, a, c:
        with serve("--cache-disk", 1) as server:
            ask(server, prompt)
        assert sum(path.stat().st_size for path in pieces(wyrm)) <= 2**20
    server = serve()
    assert (ask(server, a)[0], ask(server, c)[0]) == (799, 799)
    assert 256 <= ask(server, b)[0] <= 448


def test_a_prompt_beyond_the_limit_keeps_its_start(wyrm, serve):
    with serve("--cache-disk", 1) as server:
        ask(server, tokens(1, 2200))
    assert "raise --cache-disk" in "".join(server.log)
    assert stored_lengths(wyrm) == [31 * 64]


def test_memory_has_a_limit_too(serve):
    server = serve("--cache-disk", 0, "--cache-ram", 1, "--parallel", 1)
    a, b, c = tokens(1, 800), tokens(2, 800), tokens(3, 800)
    assert [ask(server, prompt)[0] for prompt in (a, b, a, c, a)] == [0, 0, 799, 0, 799]
    assert 256 <= ask(server, b)[0] <= 448


def test_a_full_disk_costs_one_warning(wyrm, serve):
    server = serve("--parallel", 1)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (10000, resource.RLIM_INFINITY))
    _, said = ask(server, tokens(1, 300))
    eventually(lambda: "not kept on disk" in "".join(server.log))
    ask(server, tokens(2, 300))
    assert ask(server, tokens(1, 300)) == (299, said)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    ask(server, tokens(1, 300))
    assert server.stop() == 0
    assert "".join(server.log).count("not kept on disk") == 1
    assert 303 in stored_lengths(wyrm) and not list(wyrm.home.glob("prompts/*/tmp*"))


def test_an_unusable_home_costs_one_warning(wyrm, tiny):
    wyrm.home.mkdir()
    (wyrm.home / "prompts").touch()
    assert run(wyrm, tiny("qwen2"))[2].count("not kept on disk") == 1
    assert "prompts" in wyrm("cache", "warm", tiny("qwen2"), "-p", TEXT, code=1).stderr.splitlines()[-1]


def test_two_servers_on_one_home(wyrm, serve):
    prompts = [tokens(0, 100) + tokens(i, 300) for i in range(1, 9)]
    plain = serve("--no-cache")
    expected = [ask(plain, prompt)[1] for prompt in prompts]
    servers = [serve("--cache-disk", 1, "--parallel", 1) for _ in range(2)]

    def work(server):
        return [ask(server, prompt)[1] for prompt in prompts * 2]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, servers)) == [expected * 2] * 2
    ask(servers[0], tokens(9, 150))
    eventually(lambda: 153 in stored_lengths(wyrm))
    assert ask(servers[1], tokens(9, 150))[0] == 149
    assert [server.stop() for server in servers] == [0, 0]
    assert sum(path.stat().st_size for path in pieces(wyrm)) <= 2**20


def test_warm_list_and_clear(wyrm, serve, tiny, tmp_path):
    model = tiny("qwen35")
    request = {"messages": [{"role": "system", "content": TEXT}, {"role": "user", "content": "Hello"}]}
    (tmp_path / "request.json").write_text(json.dumps(request, indent=1))
    warmed = json.loads(wyrm("cache", "warm", model, tmp_path / "request.json", "--json").stdout)
    wyrm("cache", "warm", "-m", tiny("qwen2"), "-p", TEXT, "-ctk", "q8_0")
    assert stored_lengths(wyrm) == [200, warmed["tokens"]]
    (line,) = wyrm("cache", "list", tiny("qwen2")).text.splitlines()
    assert line.split()[2:] == ["200", "tokens", "Q8_0/F16", "qwen2.gguf"]

    request["messages"][1]["content"] = "Something else"
    with serve(model=model) as server:
        assert server(CHAT, request | {"max_tokens": 1})["timings"]["cache_n"] > 200
    wyrm("cache", "clear", model)
    assert stored_lengths(wyrm) == [200]
    size = sum(path.stat().st_size for path in pieces(wyrm))
    assert json.loads(wyrm("cache", "clear", "--json").stdout) == {"bytes": size}
    assert not list(wyrm.home.glob("prompts/*"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('// a comment\n{"messages": []}', "not valid JSON"),
        (json.dumps({"prompt": TEXT}), "no 'messages'"),
        (json.dumps([{"role": "user", "content": TEXT}]), "no 'messages'"),
        (json.dumps({"system": "Be brief.", "messages": [{"role": "user", "content": TEXT}]}), "'system'"),
    ],
    ids=["comment", "completion", "list", "anthropic"],
)
def test_another_kind_of_request_is_not_warmed_as_text(wyrm, tiny, tmp_path, text, cause):
    (tmp_path / "request.JSON").write_text(text)
    assert cause in wyrm.fails("cache", "warm", tiny("qwen2"), tmp_path / "request.JSON")


def test_wrong_uses_of_the_command(wyrm, tiny):
    assert wyrm("cache").stdout == b""
    assert "list, warm or clear" in wyrm.fails("cache", "wipe", code=2)
    assert "give a file" in wyrm.fails("cache", "warm", tiny("qwen2"), code=2)
    assert "too few" in wyrm.fails("cache", "warm", tiny("qwen2"), "-p", "Hi")
    assert "not valid JSON" in wyrm.fails("cache", "warm", tiny("qwen2"), "-p", '{"messages": [')
    assert "raise -c" in wyrm.fails("cache", "warm", tiny("qwen2"), "-p", TEXT, "-c", 100)


@pytest.fixture(scope="module")
def bulky_model(tmp_path_factory):
    """Quick to run, but a token takes 128 KiB of cache."""
    keys = {"attention.head_count": 32, "attention.head_count_kv": 32, "feed_forward_length": 32}
    keys |= dict.fromkeys(["attention.key_length", "attention.value_length"], 128)
    model = tiny_models.Model("llama", 8, keys, width=32, types=(tiny_models.Type.Q4_0,))
    for i in range(model.layers):
        model.attention(i, head=128, heads=32, kv_heads=32)
        model.feed_forward(i, 32)
    return model.write(tmp_path_factory.mktemp("bulky") / "bulky.gguf")


def test_idle_slots_move_to_the_disk_when_memory_grows(wyrm, serve, bulky_model):
    """Each prompt is 40 MiB, which is more than the writer's buffer, and the slots may hold 256."""
    server = serve("-c", 512, "--parallel", 8, "--cache-ram", 0, model=bulky_model)
    said = [ask(server, tokens(i, 316))[1] for i in range(7)]
    assert sum(slot["n_tokens"] > 0 for slot in server("/slots")) == 6
    assert ask(server, tokens(0, 316), id_slot=0) == (315, said[0])
    assert server("/slots/1?action=erase", {})["n_erased"] == 0  # its prompt has moved, and goes all the same
    assert server.stop() == 0
    assert stored_lengths(wyrm) == [319] * 6
    wyrm("cache", "clear")
