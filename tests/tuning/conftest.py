import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from models import tiny_models
from phone.simulation import NO_DRIVER, Phone, write_system_files
from support import BUILD, Result, Wyrm


@dataclass
class Machine:
    """A Snapdragon 8 Gen 3's cores, and the devices of tests/placement/simulated.h."""

    phone: Phone
    model: Path

    @property
    def file(self) -> Path:
        return self.phone.wyrm.home / "tuning" / "speeds.json"

    def environment(self, **devices: str) -> dict[str, str]:
        env = {f"WYRM_SIM_{name.upper()}": f"hollow=1,{text}" for name, text in devices.items()}
        root = self.phone.root
        return env | {"WYRM_SYSROOT": str(root), "WYRM_SIM_REPORT": str(root / "report.json")}

    def __call__(self, *args, code=0, cpu="", **devices: str) -> Result:
        return self.phone.wyrm(*args, code=code, env=self.environment(cpu=cpu, **devices))

    def start(self, *args, **devices) -> Result:
        return self(
            "run", self.model, "-p", "A", "-no-cnv", "-n", 1, "-c", 128, "--draft", 0, *args, **devices
        )

    def tune(self, *args, **devices) -> dict[str, dict]:
        """The report on each device, of which the mapped CPU is "mapped"."""
        self.report = json.loads(self("tune", self.model, "--json", *args, **devices).text)
        return by_device(self.report["devices"])

    def stored(self) -> dict[str, dict]:
        return by_device(json.loads(self.file.read_text())["speeds"])

    def counts(self) -> dict:
        """Of the last run."""
        return json.loads((self.phone.root / "report.json").read_text())


def by_device(items: list[dict]) -> dict[str, dict]:
    return {"mapped" if item["mapped"] else item["device"]: item for item in items}


@pytest.fixture(scope="session")
def short_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its short context keeps the far depth, and so the real work behind each simulated step, small."""
    model = tiny_models.build("qwen2")
    model.set({"context_length": 512})
    return model.write(tmp_path_factory.mktemp("tuning") / "short.gguf")


@pytest.fixture
def machine(tmp_path: Path, short_model: Path) -> Machine:
    phone = Phone(Wyrm(BUILD / "wyrm_simulated", tmp_path / "home"), tmp_path / "phone")
    write_system_files(phone, NO_DRIVER)
    return Machine(phone, short_model)
