from collections.abc import Callable
from pathlib import Path

import pytest
from phone.simulation import Model, Phone, build_phone
from support import Wyrm


@pytest.fixture
def make_phone(wyrm: Wyrm, tmp_path: Path) -> Callable[[Model], Phone]:
    return lambda model: build_phone(wyrm, tmp_path / "phone", model)
