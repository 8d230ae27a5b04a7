import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from npu.rig import MODELLED, Dsp, npu_phone
from phone.simulation import NO_DRIVER, Phone
from support import BUILD, Wyrm


@pytest.fixture(autouse=True)
def needs_the_dsp_library() -> None:
    if not MODELLED.exists():
        pytest.skip("this build has no NPU library; install clang-19 and lld-19")


@pytest.fixture
def make_phone(wyrm: Wyrm, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, worker_id: str):
    """Unless it is `new`, the phone remembers a self-test that was taken while nothing was wrong with it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent

    def make(dsp=Dsp.NATIVE, *, new=False, model=NO_DRIVER, build=BUILD) -> Phone:
        if not new:
            tested = Dsp.SHIPPED if dsp == Dsp.SHIPPED else Dsp.NATIVE
            home = folder / f"npu-home-{tested}"
            with FileLock(f"{home}.lock"):
                if not home.exists():
                    npu_phone(Wyrm(BUILD / "wyrm", home), Path(f"{home}-phone"), tested)(
                        "run", "--list-devices"
                    )
            shutil.copytree(home, wyrm.home, dirs_exist_ok=True)
        return npu_phone(wyrm, tmp_path / "phone", dsp, model, build)

    yield make
    journal = tmp_path / "phone/journal"
    assert not journal.exists() or "violation" not in journal.read_text(), journal.read_text()
