"""Runs Prometheus, Alertmanager, node_exporter and Ansible for tests, on loopback only."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from tests.hosts.base import REPO
from tests.support.polling import wait_until
from tests.support.ports import find_free_port

DEPLOY_DIRECTORY = REPO / "deploy"


def require_program(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed; see .ci/run")


def run_promtool(*arguments, **options):
    result = subprocess.run(
        [require_program("promtool"), *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr


def get_free_address():
    return f"127.0.0.1:{find_free_port()}"


def fetch_text(address, path):
    with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=60) as response:
        return response.read().decode()


def start_server(instance, program, *arguments, ready_path="/-/ready"):
    """Start a server for the duration of the test, and return its address once it responds."""
    address = get_free_address()
    process = instance.spawn_process(
        [require_program(program), f"--web.listen-address={address}", *arguments]
    )

    def probe_server():
        assert process.poll() is None, f"{program} exited with {process.returncode}"
        with suppress(OSError):
            return fetch_text(address, ready_path)

    wait_until(probe_server)
    return address


def start_node_exporter(instance, directory):
    collectors = ("--collector.disable-defaults", "--collector.textfile")
    options = (*collectors, f"--collector.textfile.directory={directory}")
    return start_server(instance, "prometheus-node-exporter", *options, ready_path="/metrics")


def start_alertmanager(instance, directory, receiver):
    webhook = {"url": f"http://127.0.0.1:{receiver.server_port}/"}
    config = {
        "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "hook", "webhook_configs": [webhook]}],
    }
    (directory / "alertmanager.yml").write_text(json.dumps(config))
    return start_server(
        instance,
        "prometheus-alertmanager",
        "--cluster.listen-address=",
        f"--config.file={directory}/alertmanager.yml",
        f"--storage.path={directory}/alertmanager",
    )


class Prometheus:
    """A Prometheus server with the example configuration and the rules from deploy/."""

    def __init__(
        self, instance, directory, targets, *, token="", alertmanager=None, fast_intervals=True
    ):
        """Start the server. `targets` maps each job to the addresses of its instances, by name.

        `fast_intervals` shortens the intervals and the short `for` durations to seconds.
        """
        config = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus/prometheus.yml").read_text())
        [alerting] = config["alerting"]["alertmanagers"]
        alerting["static_configs"] = [{"targets": [alertmanager] if alertmanager else []}]
        for job in config["scrape_configs"]:
            job["static_configs"] = [
                {"targets": [address], "labels": {"instance": name}}
                for name, address in targets.get(job["job_name"], {}).items()
            ]
        rules = (DEPLOY_DIRECTORY / "prometheus/rules.yml").read_text()
        if fast_intervals:
            config["global"] = {"scrape_interval": "3s", "evaluation_interval": "1s"}
            rules = re.sub(r"for: [12]m\n", "for: 10s\n", rules)
        (directory / "rules.yml").write_text(rules)
        (directory / "autoops-token").write_text(token)
        (directory / "prometheus.yml").write_text(json.dumps(config))
        path_options = (
            f"--config.file={directory}/prometheus.yml",
            f"--storage.tsdb.path={directory}/tsdb",
        )
        self.address = start_server(instance, "prometheus", *path_options)

    def call_api(self, endpoint, **parameters):
        response = fetch_text(self.address, f"/api/v1/{endpoint}?{urlencode(parameters)}")
        return json.loads(response)["data"]

    def query_values(self, query):
        """Return the value of `query` for each instance."""
        results = self.call_api("query", query=query)["result"]
        return {series["metric"].get("instance"): float(series["value"][1]) for series in results}


def run_playbook(directory, playbook, hosts, *options, exit_code=0, **variables):
    """Run a playbook from deploy/. Return its output and the recap counters of each host."""
    (directory / "inventory.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_REMOTE_TEMP": str(directory / "remote"),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_CONNECTION_PLUGINS": str(REPO / "tests/system/fleet/connection"),
    }
    command = [require_program("ansible-playbook"), "-i", "inventory.json"]
    result = subprocess.run(
        [*command, "-e", json.dumps(variables), *options, DEPLOY_DIRECTORY / "ansible" / playbook],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == exit_code, result.stdout
    recap = {
        host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", counters)}
        for host, counters in re.findall(r"^(\S+) +: (ok=.*)", result.stdout, re.MULTILINE)
    }
    return result.stdout, recap
