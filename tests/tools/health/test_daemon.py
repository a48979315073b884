"""The health, network and plugins checks under a real `autoops run`."""

import os
import sys

import pytest

from autoops.model import IncidentState
from autoops.tools.faults.sandbox import find_free_port
from tests.support.checks import DISABLED_THRESHOLDS_TOML, spawn_script
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.tools.network.support import LISTEN_SCRIPT

PLUGIN_CONFIG = """
[[check]]
name = "probe"
command = ["sh", "-c", "test -e fixed || { echo broken; exit 2; }"]
repair_command = ["touch", "fixed"]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the plugin is a shell script")
def test_daemon_opens_incidents_with_cause_for_disk_port_and_plugin(instance, tmp_path):
    (directory := tmp_path / "disk").mkdir()
    disk_config = f"[[disk]]\npath = '{directory}'\nsize = '1MB'\nwarning = 80\n"
    port = find_free_port()
    port_config = f"[[port]]\nnumber = {port}\ngrace = '0s'\n"
    checks_config = build_checks_config("health", "network") + "interval = '100ms'\n"
    instance.write_config(
        checks_config + DISABLED_THRESHOLDS_TOML + disk_config + port_config + PLUGIN_CONFIG
    )
    instance.start_daemon()

    (directory / "big").write_bytes(os.urandom(900_000))
    listener, _ = spawn_script(
        instance, LISTEN_SCRIPT.replace(", 0)", f", {port})"), instance.directory
    )

    [disk_incident] = wait_until(lambda: instance.list_incidents(str(directory)))
    assert f"{directory} holds" in disk_incident.finding.summary
    [port_incident] = wait_until(lambda: instance.list_incidents(f"port {port}/tcp"))
    assert port_incident.finding.evidence["pid"] == listener.pid
    wait_until(
        lambda: [i.state for i in instance.list_incidents("probe")] == [IncidentState.RESOLVED]
    )
