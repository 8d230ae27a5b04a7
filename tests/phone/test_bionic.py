"""What Android's C library and linker demand at API level 24, checked without them."""

import re
import shutil
from pathlib import Path

import pytest
from arm.building import build_executable
from phone.simulation import NO_DRIVER
from support import BUILD, output

CROSS = "aarch64-linux-gnu-"
# Absent from bionic at API 24, by the names that glibc gives them. Termux's libiconv supplies iconv.
MISSING = re.compile(
    r"""(__)?(
      pthread_(attr_)?[gs]etaffinity_np | pthread_(test)?cancel | pthread_setcancel(state|type)
    | pthread_(timed|try|clock)join_np | pthread_mutex(attr_[gs]etrobust|_consistent) | pthread_getname_np
    | pthread_\w+_clock(wait|lock|rdlock|wrlock) | sem_clockwait | pthread_attr_[gs]etinheritsched
    | aligned_alloc | reallocarray | mallopt | malloc_trim | posix_spawn\w* | glob(free)?
    | getrandom | getentropy | memfd_create | statx | renameat2 | mlock2 | timespec_get | getloadavg
    | qsort_r | backtrace\w* | copy_file_range | close_range | closefrom | memset_explicit | explicit_bzero
    | nl_langinfo | f(read|write|puts|gets|putc|getc|flush)_unlocked | syncfs | fexecve | shm_(open|unlink)
    | aio_\w+ | wordexp | confstr | secure_getenv | program_invocation(_short)?_name | getpass | getsubopt
    | [fl]utimes | h(create|search|destroy)(_r)? | strverscmp | versionsort | rawmemchr | fopencookie
    | canonicalize_file_name | get_current_dir_name | eaccess | euidaccess | getdtablesize | exp10f?
    | link | linkat | tmpfile
    )(64)?""",
    re.VERBOSE,
)


def missing_imports(*objects: Path) -> list[str]:
    lines = output(f"{CROSS}nm", "--undefined-only", "--print-file-name", *objects).splitlines()
    assert lines
    return [line for line in lines if line and MISSING.fullmatch(line.split()[-1])]


needs_cross_compiler = pytest.mark.skipif(not shutil.which(f"{CROSS}gcc"), reason=f"{CROSS}gcc is absent")


@needs_cross_compiler
def test_the_arm_build_imports_nothing_that_bionic_lacks():
    """The build also holds each stack frame to a quarter of a thread's 1 MiB, with an unsigned char."""
    _, folder = build_executable()
    archives = sorted(folder.glob("libwyrm_*.a"))
    assert len(archives) >= 3
    assert missing_imports(*archives) == []
    assert not [
        line for line in output(f"{CROSS}strings", *archives).splitlines() if re.match(r"/tmp\b", line)
    ]


@needs_cross_compiler
def test_a_missing_function_would_be_noticed(tmp_path):
    source = "#include <stdlib.h>\nvoid *f(void) { return aligned_alloc(64, 64); }"
    output(f"{CROSS}gcc", "-xc", "-c", "-", "-o", tmp_path / "f.o", input=source)
    assert len(missing_imports(tmp_path / "f.o")) == 1


def test_the_executable_suits_androids_linker():
    described = output("readelf", "--wide", "--file-header", "--segments", "--dynamic", BUILD / "wyrm")
    segments = re.findall(r"^\s*LOAD .* ([RWE ]{3}) (0x\w+)$", described, re.MULTILINE)
    assert segments
    assert all(int(alignment, 16) >= 16384 and "WE" not in access for access, alignment in segments)
    assert re.search(r"Type:\s+DYN", described)
    assert "OpenCL" not in described
    assert not re.search(r" U cl[A-Z]", output("nm", "--dynamic", BUILD / "wyrm"))


@pytest.mark.parametrize(
    "command", [["doctor"], ["verify", "MODEL"], ["run", "MODEL", "-p", "a", "-n", 4, "-no-cnv"]]
)
def test_commands_fit_in_small_stacks_and_need_no_temporary_folder(make_phone, tiny_model, command):
    """glibc gives every thread the stack size of this limit."""
    phone = make_phone(NO_DRIVER)
    program, phone.wyrm.path = phone.wyrm.path, Path("/bin/sh")
    words = [tiny_model if word == "MODEL" else word for word in command]
    assert phone("-c", 'ulimit -s 1000 && exec "$@"', "sh", program, *words, env={"TMPDIR": "/absent"}).stdout
