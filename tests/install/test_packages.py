"""The real wyrm, installed in each way, works away from the checkout."""

import os
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hub.mock_hub import Hub
from install.machine import Machine
from support import BUILD, ROOT, Wyrm, output


def assert_generates(executable: Path, model: Path, folder: Path, monkeypatch):
    monkeypatch.chdir(folder)
    run = "run", model, "-dev", "cpu", "-no-cnv", "-p", "1, 2, 3, 4,", "-n", 6, "--temp", 0
    assert "1, 2, 3, 4, 5, 6," in Wyrm(executable, folder / "home")(*run).text


@pytest.fixture(scope="module")
def prefix(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_a_new_termux_gets_to_its_first_answer(tmp_path, real_model):
    phone = Machine(tmp_path / "phone", "termux")
    phone.make_stale()
    phone.lack_program("cmake", "cmake")
    phone.lack_library("libxxhash", "xxhash")
    record = BUILD / "installed-prefix"
    recorded = record.read_text() if record.exists() else ""
    with closing(Hub()) as hub:
        # The same model as the real repository's, though in Q4_1 and already converted.
        hub.add_repo("HuggingFaceTB/SmolLM2-135M-Instruct", {"m-Q8_0.gguf": real_model.read_bytes()})
        phone.env["HF_ENDPOINT"] = hub.url
        try:
            answer = phone.run(ROOT / "install.sh", "--build-dir", BUILD, "--run")
        finally:
            record.write_text(recorded)
    assert "Paris" in answer.stdout and re.search(r"^cpu .*passed", answer.stderr, re.MULTILINE)
    calls = [re.sub(r" -\S+", "", call) for call in phone.calls()]
    assert calls == ["pkg upgrade", "pkg install cmake", "pkg install xxhash"]
    assert {"bin/wyrm", "include/wyrm.h", "share/man/man1/wyrm.1"} < phone.installed()
    assert {"share/wyrm/termux-services/log/run", "share/wyrm/termux-boot"} < phone.installed()
    phone.run(ROOT / "uninstall.sh", "--yes", "--build-dir", tmp_path / "no build")
    assert phone.installed() == set()


def test_the_default_build_type_is_release_on_android_too(tmp_path):
    (tmp_path / "android.cmake").write_text(
        "set(CMAKE_BUILD_TYPE_INIT RelWithDebInfo)"
    )  # as CMake does there
    output("cmake", "-S", ROOT, "-B", tmp_path, "--toolchain", tmp_path / "android.cmake", "-G", "Ninja")
    assert "CMAKE_BUILD_TYPE:STRING=Release\n" in (tmp_path / "CMakeCache.txt").read_text()


def test_debian_package(tmp_path, real_model, monkeypatch):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    package = next(tmp_path.glob("wyrm_*.deb"))
    assert re.search(r"libcurl.*libjansson.*libpcre2", output("dpkg-deb", "--field", package, "Depends"))
    output("dpkg-deb", "--extract", package, tmp_path / "root")
    assert (tmp_path / "root/usr/share/systemd/user/wyrm.service").is_file()
    assert_generates(tmp_path / "root/usr/bin/wyrm", real_model, tmp_path, monkeypatch)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_clone_of_a_git_url(tmp_path, tiny_model, monkeypatch, wyrm):
    clone = tmp_path / "clone"
    output("git", "-c", "safe.directory=*", "clone", "-q", "--depth", 1, ROOT.as_uri(), clone)
    # With the same relative paths and flags as the tested build, ccache has every object already.
    build = clone / (BUILD.relative_to(ROOT) if BUILD.is_relative_to(ROOT) else "build")
    env = {**os.environ, "CCACHE_BASEDIR": str(clone)}
    output("cmake", "-S", clone, "-B", build, "-G", "Ninja", "-DWYRM_WERROR=ON", env=env)
    output("cmake", "--build", build, env=env)
    output("cmake", "--install", build, "--prefix", tmp_path / "usr")
    shutil.rmtree(clone)
    monkeypatch.chdir(tmp_path)
    run = "run", tiny_model, "-dev", "ref", "-no-cnv", "-p", "a", "--no-display-prompt", "-n", 4, "--temp", 0
    text = Wyrm(tmp_path / "usr/bin/wyrm", tmp_path / "home")(*run).stdout
    assert text.strip() and text == wyrm(*run).stdout


def test_example_builds_against_the_installed_library(prefix, tmp_path, real_model):
    library = next(prefix.rglob("libwyrm.so"))
    env = {**os.environ, "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"), "WYRM_HOME": str(tmp_path)}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "wyrm", env=env))
    output("cc", "-std=c11", ROOT / "examples" / "generate.c", *flags, "-o", tmp_path / "generate")
    env["LD_LIBRARY_PATH"] = str(library.parent)
    assert "5, 6," in output(tmp_path / "generate", real_model, "1, 2, 3, 4,", env=env)
    output("cc", ROOT / "examples" / "chat.c", *flags, "-o", tmp_path / "chat")
    assert output(tmp_path / "chat", real_model, input="", env=env) == ""


def test_library_exports_its_headers_and_nothing_else(prefix):
    library = next(prefix.rglob("libwyrm.so"))
    exported = {line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines()}
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    assert exported == set(re.findall(r"^WYRM_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    for binary in library, prefix / "bin" / "wyrm":
        assert str(BUILD) not in output("readelf", "-d", binary).replace(str(prefix), "")
    assert "soname: [libwyrm.so.1]" in output("readelf", "-d", library)
    assert not re.search("curl|ssl|crypto|microhttpd|OpenCL", output("readelf", "-d", library))


def test_manual_has_every_command_and_flag(prefix, wyrm):
    manual = (prefix / "share/man/man1/wyrm.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^  (\w+)  ", wyrm("--help").text, re.MULTILINE)
    assert {"pull", "tokenize", "tune"} <= set(commands)
    for command in commands:
        assert f"\\fBwyrm {command}\\fR" in manual
        for flag in re.findall(r"^  (-[\w-]+)", wyrm(command, "--help").text, re.MULTILINE):
            assert f"\\fB{flag}\\fR" in manual


def test_completion(prefix, wyrm, tmp_path):
    (wyrm.home / "models").mkdir(parents=True)
    for path in wyrm.home / "models" / "my-pulled.gguf", tmp_path / "my file.gguf", tmp_path / "my.txt":
        path.touch()

    def complete(*words):
        script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _wyrm "$1" "${@: -1}" "${@: -2:1}"; '
        script += 'printf "%s\\n" "${COMPREPLY[@]}"'
        completion = prefix / "share/bash-completion/completions/wyrm"
        lines = output(
            "bash", "-c", script, completion, wyrm.path, *words, cwd=tmp_path, env=wyrm.environment()
        )
        return set(lines.splitlines())

    assert complete("pu") == {"pull"}
    assert complete("pull", "--sh") == {"--sha256"}
    assert complete("pull", "smollm2-1") == {"smollm2-135m", "smollm2-1.7b"}
    assert complete("rm", "") == {"my-pulled"}
    assert complete("run", "-m", "my") == {"my-pulled", "my file.gguf"}
    assert complete("run", "-f", "my") == {"my.txt", "my file.gguf"}
    assert complete("bench", "-o", "c") == {"csv"}


def test_termux_recipe_agrees_with_the_project(wyrm, tmp_path):
    (tmp_path / "wyrm").symlink_to(ROOT / "packaging/termux")
    script = '. "$0"; printf "%s\\n" "$TERMUX_PKG_SRCURL" "$TERMUX_PKG_VERSION" '
    script += '"$TERMUX_PKG_DEPENDS, $TERMUX_PKG_BUILD_DEPENDS"'
    source, version, depends = output("bash", "-c", script, tmp_path / "wyrm/build.sh").splitlines()
    assert source == f"git+file://{ROOT}"
    assert wyrm("--version").text == f"wyrm {version}\n"
    rows = [line.split() for line in (ROOT / "packaging/packages.txt").read_text().splitlines()]
    assert set(depends.split(", ")) == {row[1] for row in rows if row[2] in ("library", "header")}
