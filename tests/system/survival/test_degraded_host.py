"""A real full disk, a real read-only filesystem and a real reboot, in a disposable host."""

import pytest

from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

HOME_OPTION = ("--home", "/mnt/own/home")
NGINX_TOML = '[[service]]\nname = "nginx"\ndrill = true\nstable_for = "200ms"\n'
FILL_DISK_COMMAND = "cat /dev/zero >>/mnt/own/filler || true"
DISK_FAULTS = {
    "full": (f"rm /mnt/own/home/state/reserve; {FILL_DISK_COMMAND}", "rm /mnt/own/filler"),
    "read-only": ("mount -o remount,ro /mnt/own", "mount -o remount,rw /mnt/own"),
}


@pytest.mark.parametrize("disk_fault", DISK_FAULTS)
def test_daemon_repairs_on_unwritable_disk_and_merges_audit_log(host, disk_fault):
    host.run_shell("mkdir /mnt/own; mount -t tmpfs -o size=16m tmpfs /mnt/own")
    host.write_file("/mnt/own/home/autoops.toml", build_checks_config("services") + NGINX_TOML)
    host.run_cli(*HOME_OPTION, "cycle", "monitoring")
    host.run_shell(DISK_FAULTS[disk_fault][0])
    host.start_process("autoops", *HOME_OPTION, "run")
    wait_until(lambda: "volatile storage" in host.run_cli(*HOME_OPTION, "incidents").stdout)
    previous_pid = host.get_unit_property("nginx", "MainPID")

    host.run("kill", "-9", previous_pid)

    wait_until(lambda: host.get_unit_property("nginx", "MainPID") not in (previous_pid, "0"))
    assert "is already running" in host.run_cli(*HOME_OPTION, "run", exit_code=1).stderr
    host.run_shell(DISK_FAULTS[disk_fault][1])
    assert "already running" in host.run_cli(*HOME_OPTION, "run", exit_code=1, timeout_s=60).stderr
    wait_until(lambda: not host.run_shell("find /run -name '*.in-use'"))
    assert host.run_cli(*HOME_OPTION, "audit").stdout.count("restart nginx") == 1


@pytest.mark.parametrize(("fault", "scope"), [("kill_service", "host"), ("fill_disk", "canary")])
def test_reboot_during_drill_leaves_no_fault(host, fault, scope):
    host.write_config(RELAXED_THRESHOLDS_TOML + '[checks]\ninterval = "3m"\n' + NGINX_TOML)
    host.run_python(f"""
        from autoops.skills.drills import runner
        from autoops.config.drills import DrillScope
        from autoops.context import open_context
        from autoops.host.paths import get_default_home

        ctx = open_context(get_default_home())
        runner.start_drill(ctx, "{fault}", DrillScope("{scope}"), owner=None)
    """)
    if scope == "host":
        # The reboot also removes the restart timer, so only the undo record can start nginx.
        host.run("systemctl", "disable", "nginx")

    host.reboot()
    host.run_cli("cycle", "monitoring", exit_code=None)

    assert host.get_unit_property("nginx", "ActiveState") == "active"
    assert not host.path_exists("/var/lib/autoops/drills")
    assert "the machine was restarted" in host.run_shell("cat /var/log/autoops/ops-*")
