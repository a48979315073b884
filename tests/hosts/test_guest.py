import pytest

from autoops import __version__
from tests.hosts.base import REPO
from tests.support.polling import wait_until

pytestmark = pytest.mark.host


def test_guest_runs_working_tree_mounted_read_only(host):
    assert __version__ in host.run_cli("--version").stdout
    assert host.run_python("import autoops; print(autoops.__file__)").startswith(str(REPO))
    assert "Read-only" in host.run("touch", REPO / "stray", exit_code=1).stderr
    assert host.get_output("id", "-un", user="nobody") == "nobody"
    pid = host.start_process("sh", "-c", "echo $$; sleep 60")
    wait_until(lambda: host.path_exists(f"/var/tmp/output.{pid}"))
    assert wait_until(lambda: host.read_process_output(pid)) == f"{pid}\n"


def test_reboot_preserves_files_and_starts_enabled_units(host):
    host.write_file("/srv/kept/note", "still here")
    host.run("systemctl", "stop", "nginx")
    host.reboot()
    assert host.read_file("/srv/kept/note") == "still here"
    assert host.get_unit_property("nginx", "ActiveState") == "active"
    assert host.get_unit_property("monit", "ActiveState") == "inactive"
