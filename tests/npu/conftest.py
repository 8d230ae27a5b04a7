import json
import re
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from models import tiny_models
from npu.rig import MODELLED, Dsp, arguments, mark_verified, npu_phone
from phone.simulation import NO_DRIVER, Phone
from support import BUILD, Wyrm


@pytest.fixture(autouse=True)
def needs_the_dsp_library() -> None:
    if not MODELLED.exists():
        pytest.skip("this build has no NPU library; install clang-19 and lld-19")


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    model = tiny_models.Model("llama", 1, {}, types=(tiny_models.Type.Q8_0,)).plain_layers()
    return model.write(tmp_path_factory.mktemp("npu") / "small.gguf")


def make_the_npu_fastest(home: Path) -> None:
    """The stand-in is not, so its stored times are replaced."""
    path = next(home.rglob("speeds.json"))
    stored = json.loads(path.read_text())
    (npu,) = [speed for speed in stored["speeds"] if speed["device"] == "npu"]
    npu.update({name: 1e-12 for name in npu if re.fullmatch(r"(reply|prompt)_\w+|\w+_byte|load", name)})
    path.write_text(json.dumps(stored))


def prepare_home(home: Path, dsp: Dsp, small_model: Path) -> None:
    phone = npu_phone(Wyrm(BUILD / "wyrm", home), Path(f"{home}-phone"), dsp)
    phone("run", "--list-devices")
    if dsp != Dsp.SHIPPED:
        mark_verified(phone)
        phone(*arguments(small_model))
        make_the_npu_fastest(home)
        next(home.rglob("npu-standing")).unlink()


@pytest.fixture
def make_phone(wyrm: Wyrm, tmp_path: Path, tmp_path_factory, worker_id: str, small_model: Path):
    """Unless it is `new`, the phone remembers a self-test that was taken while nothing was wrong with it, and
    with the software models, speeds by which `auto` would run `small_model` on the NPU."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent

    def make(dsp=Dsp.NATIVE, *, new=False, model=NO_DRIVER, build=BUILD) -> Phone:
        if not new:
            tested = Dsp.SHIPPED if dsp == Dsp.SHIPPED else Dsp.NATIVE
            home = folder / f"npu-home-{tested}"
            with FileLock(f"{home}.lock"):
                if not home.exists():
                    prepare_home(home, tested, small_model)
            shutil.copytree(home, wyrm.home)
        return npu_phone(wyrm, tmp_path / "phone", dsp, model, build)

    yield make
    journal = tmp_path / "phone/journal"
    assert not journal.exists() or "violation" not in journal.read_text(), journal.read_text()
