from dataclasses import dataclass, field
from pathlib import Path

import pytest
from support import BUILD, Result, Wyrm


@dataclass
class Adreno:
    """Runs wyrm or check_kernels on the shim that shim.h describes, and keeps the last run's journal."""

    home: Path
    journal: list[str] = field(default_factory=list)

    def __call__(self, *args, program="wyrm", code=0, env=None, **settings) -> Result:
        """Each setting, such as fault="edge", becomes a variable, such as SIM_FAULT."""
        path = self.home.with_name("journal")
        path.write_text("")
        env = (
            {"WYRM_PROBE": "0"}
            | {f"SIM_{name.upper()}": str(value) for name, value in settings.items()}
            | (env or {})
        )
        env |= {"OCL_ICD_VENDORS": str(BUILD / "libadreno_shim.so"), "SIM_JOURNAL": str(path)}
        result = Wyrm(BUILD / program, self.home)(*args, env=env, code=code)
        self.journal = [line.split(" ", 1)[1] for line in path.read_text().splitlines()]
        return result

    def count(self, event: str, *options: str) -> int:
        """How many events, such as "wait" or "launch gemm", had all these build options."""
        return sum(
            f"{line} ".startswith(f"{event} ") and set(options) <= set(line.split()) for line in self.journal
        )


@pytest.fixture
def adreno(tmp_path: Path, compiled_kernels: None) -> Adreno:
    return Adreno(tmp_path / "home")
