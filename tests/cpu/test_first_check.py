"""A tier of the CPU that is wrong, or that the core cannot execute, never computes for a user."""

import json

import pytest
from support import BUILD, Wyrm

pytestmark = pytest.mark.skipif(not (BUILD / "wyrm_bad_tiers").exists(), reason="needs x86-64")


@pytest.fixture
def bad(tmp_path):
    return Wyrm(BUILD / "wyrm_bad_tiers", tmp_path / "bad")


@pytest.fixture
def run(tiny_model):
    return ["run", tiny_model, "-dev", "cpu", "-no-cnv", "-p", "AB", "-n", 12, "--temp", 0, "--no-cache"]


@pytest.mark.parametrize(("fault", "cause"), [("traps", "Illegal instruction"), ("errs", "instead of")])
def test_a_bad_tier_gives_way_to_the_next(bad, wyrm, run, fault, cause):
    env = {"BAD_TIERS": f"avx {fault}"}
    result = bad(*run, env=env)
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("wyrm: ")]
    assert "slower portable kernels, not avx" in line and cause in line
    assert result.stdout == wyrm(*run, "--kernels", "portable").stdout
    assert "do not work here" in bad("doctor", env=env).text
    assert cause in bad.fails(*run, "--kernels", "avx2", env=env)


def test_without_a_sound_tier_nothing_is_computed(bad, run):
    assert "portable kernels are not used" in bad.fails(
        *run, "--kernels", "portable", env={"BAD_TIERS": "portable errs"}
    )


def test_a_pass_is_remembered(bad, run):
    bad(*run)
    ledger = bad.home / "devices" / "passed"
    assert " cpu " in ledger.read_text()
    written = ledger.stat().st_mtime_ns
    bad(*run)
    assert ledger.stat().st_mtime_ns == written


def test_a_tier_that_fails_verify_stays_out_until_it_passes(bad, run):
    env = {"BAD_TIERS": "avx errs-on-wide-rows"}
    assert "slower" not in bad(*run, env=env).stderr
    report = json.loads(bad("verify", "-dev", "cpu", "--case", "matmul Q4_K", "--json", env=env, code=1).text)
    assert {check["variant"][:3] for check in report["devices"][0]["checks"] if check["error"]} == {"avx"}
    assert "they gave wrong results" in bad(*run).stderr
    bad("verify", "-dev", "cpu", "--case", "matmul Q4_K")
    assert "slower portable" in bad(*run).stderr
    bad("verify", "-dev", "cpu")
    assert "slower" not in bad(*run).stderr
