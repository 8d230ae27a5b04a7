"""A fork that goes on to load a driver can hang on a lock that another thread held."""

import pytest
from faults.injection import fired, plan_for
from phone.simulation import Model, build_phone
from server.serving import install


@pytest.mark.usefixtures("compiled_kernels")
@pytest.mark.parametrize("named", ["mine", None])
def test_the_server_tries_drivers_before_it_has_threads(wyrm, serve, tool_model, tmp_path, named):
    phone = build_phone(wyrm, tmp_path / "phone", Model("crashes-on-launch"))
    env = plan_for(wyrm, "fork 1")
    env = {**phone.env, **env, "LD_PRELOAD": f"{phone.env['LD_PRELOAD']} {env['LD_PRELOAD']}"}
    install(wyrm.home, "mine", tool_model)
    server = serve("--device", "auto", model=named, env=env)
    server("/models/load", {"model": "mine"}, headers={"x-api-key": wyrm("key").text.strip()})
    assert server.stop() == 0
    assert "first check crashed" in "".join(server.log) and not fired(wyrm)
