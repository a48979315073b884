import pytest

from autoops import __version__

pytestmark = pytest.mark.host


def test_engine_guest_after_engine_restart_keeps_compose_project(engine_host):
    assert __version__ in engine_host.run_cli("--version").stdout
    engine_host.write_compose_file("shop", {"web": {"restart": "always"}})
    engine_host.run_compose("shop", "up", "--detach")
    engine_host.stop_engine()
    engine_host.run_docker("ps", exit_code=1)
    engine_host.start_engine()
    pid = engine_host.inspect_container("shop-web-1")["State"]["Pid"]
    assert engine_host.read_file(f"/proc/{pid}/comm") == "sleep\n"
