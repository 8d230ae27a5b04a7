"""A fork that goes on to load a driver can hang on a lock that another thread held."""

import pytest
from faults.injection import fired, plan_for
from phone.simulation import Model, build_phone


@pytest.mark.usefixtures("compiled_kernels")
def test_the_server_tries_drivers_before_it_has_threads(wyrm, serve, tmp_path):
    phone = build_phone(wyrm, tmp_path / "phone", Model("crashes-on-launch"))
    env = plan_for(wyrm, "fork 1")
    env = {**phone.env, **env, "LD_PRELOAD": f"{phone.env['LD_PRELOAD']} {env['LD_PRELOAD']}"}
    server = serve("--device", "auto", env=env)
    assert "first check crashed" in "".join(server.log) and not fired(wyrm)
