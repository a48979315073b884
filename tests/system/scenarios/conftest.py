import json

import pytest

from tests.hosts.base import REPO
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

_RECEIVER_SCRIPT = """
import json, time
from tests.support.receiver import WebhookReceiver
receiver = WebhookReceiver(8099)
while True:
    while receiver.messages:
        print(json.dumps(receiver.messages.pop(0)), flush=True)
    time.sleep(0.02)
"""
_WAIT_FOR_READY_SCRIPT = """
import sys, time
from autoops.context import open_store
from autoops.host.paths import get_system_home
from autoops.state.heartbeat import get_last_heartbeat
def is_ready():
    heartbeat = get_last_heartbeat(open_store(get_system_home(), write=False))
    return heartbeat and heartbeat.ready and heartbeat.process.pid == int(sys.argv[1])
while not is_ready():
    time.sleep(0.1)
"""


class MonitoredServer:
    """A host on which autoops is installed, watches services, and alerts a webhook."""

    def __init__(self, host):
        self._host, self._receiver_pid = host, None

    def install(self, toml, top_level_toml=""):
        notify = '[notify]\nurls = ["json://127.0.0.1:8099/"]\n'
        self._host.write_config(
            f"{top_level_toml}\n{build_checks_config('services')}{notify}{toml}"
        )
        self._host.run_cli("install")
        self._wait_until_ready()

    def restart_daemon(self):
        self._host.run("systemctl", "restart", "autoops")
        self._wait_until_ready()

    def start_receiver(self):
        self._receiver_pid = self._host.start_process("python", "-c", _RECEIVER_SCRIPT, cwd=REPO)

    def list_alerts(self):
        return [
            json.loads(line)
            for line in self._host.read_process_output(self._receiver_pid).splitlines()
        ]

    def wait_for_incidents(self, state):
        """Wait until there are incidents and all are in `state`, and return them."""

        def get_matching_incidents():
            incidents = self._host.run_json("incidents")
            return {incident["state"] for incident in incidents} == {state} and incidents

        return wait_until(get_matching_incidents)

    def kill_unit(self, unit):
        self._host.run("systemctl", "kill", "--signal=KILL", "--kill-whom=main", unit)

    def _wait_until_ready(self):
        self._host.run_python(
            _WAIT_FOR_READY_SCRIPT, self._host.get_unit_property("autoops", "MainPID"), timeout_s=60
        )


@pytest.fixture
def server(host):
    return MonitoredServer(host)
