"""Configures and observes autoops in a host with a container engine."""

import json

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

HEALTHCHECK_OPTIONS = (
    *("--health-cmd", "test ! -e /tmp/broken || { echo no database; false; }"),
    *("--health-interval=300ms", "--health-retries=2"),
)
BREAKABLE_SCRIPT = "rm -f /tmp/broken; exec sleep 9999"
"""After `break_healthcheck`, the healthcheck fails until the container is restarted."""


def build_service_table(name, **keys):
    keys = {"name": name, "stable_for": "500ms", "backoff": "100ms", "stop_timeout": "1s", **keys}
    return "[[service]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())


def write_config(host, *tables):
    host.write_config(build_checks_config("services") + "".join(tables))


def get_findings(host):
    """Return the summary of each finding by subject. `check` allows no time for a deploy."""
    report = host.run_json("check", exit_code=None)
    return {finding["subject"]: finding["summary"] for finding in report["anomalies"]}


def list_incident_subjects(host):
    return sorted(incident["subject"] for incident in host.run_json("incidents"))


def run_cycle(host):
    host.run_cli("cycle", "monitoring", exit_code=None)


def get_pid(host, name):
    """Return the pid of the container's main process, or 0 if it does not run."""
    return host.inspect_container(name)["State"]["Pid"]


def kill_main_process(host, name):
    host.run("kill", "-KILL", pid := get_pid(host, name))
    return pid


def wait_until_restarted(host, name, old_pid):
    wait_until(lambda: get_pid(host, name) not in (0, old_pid))


def wait_for_status(host, name, status):
    wait_until(lambda: host.inspect_container(name)["State"]["Status"] == status)


def wait_for_health(host, name, status):
    wait_until(lambda: host.inspect_container(name)["State"]["Health"]["Status"] == status)


def break_healthcheck(host, name):
    host.run_docker("exec", name, "touch", "/tmp/broken")
