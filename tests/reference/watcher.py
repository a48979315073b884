"""Installs autoops on the reference server, and reads it only through its public interfaces."""

import re
import time
from datetime import datetime

from tests.hosts.guest import CONFIG_FILE
from tests.reference import receiver
from tests.reference.network import fetch_page
from tests.reference.trace import Incident, Interval, Mode, Observation
from tests.support.polling import wait_until

_CYCLE_UNIT = "autoops-monitoring.service"
_DASHBOARD_PORT = 8377
_EXTERNAL_SUBJECTS = ("cpu", "load", "memory", "swap")
_FAILING_CHECK_METRIC = re.compile(
    r'^autoops_check_status\{check="(.+?)",status="(?!ok)(\w+)"\} 1', re.MULTILINE
)


class AutoopsWatcher:
    """The watcher under test. `benchmarks.reference.monit.MonitWatcher` has the same methods."""

    def __init__(self, host, trace):
        self._host, self._trace = host, trace
        self._started_at = None

    def install(self):
        host = self._host
        host.run_cli("init")
        urls = f'urls = ["json://127.0.0.1:{receiver.PORT}/"]'
        config, match_count = re.subn(r"(?m)^urls = \[\]", urls, host.read_file(CONFIG_FILE))
        assert match_count == 1, f"expected one `urls = []` in {CONFIG_FILE}:\n{config}"
        host.write_config(config)
        if self._trace.mode is Mode.CYCLES:
            host.run_cli("install", "--web", "--cycles", timeout_s=600)
            self._started_at = time.time()
            self.run_cycle()
        else:
            host.run_cli("install", "--web", timeout_s=600)
            start_time_text = wait_until(lambda: self._get_overview()["watcher"]["since"])
            self._started_at = _parse_time(start_time_text)

    def run_cycle(self):
        """Run a monitoring cycle as its timer would. Do nothing in `Mode.RUN`."""
        if self._trace.mode is Mode.CYCLES:
            # `start` would join a cycle that the timer began earlier.
            wait_until(
                lambda: self._host.get_unit_property(_CYCLE_UNIT, "ActiveState") != "activating",
                300,
            )
            started_at = time.time()
            # This resets systemd's start rate limit.
            self._host.run("systemctl", "reset-failed", _CYCLE_UNIT, exit_code=None)
            self._host.run("systemctl", "start", _CYCLE_UNIT, exit_code=None, timeout_s=600)
            self._trace.cycles.append(Interval(started_at, time.time()))

    def record_statuses(self):
        """Record each interface's status. One caused only by external findings counts as OK."""
        started_at = time.time()

        def record_status(interface, status):
            nonlocal started_at
            ended_at = time.time()
            self._trace.observations.append(Observation(started_at, ended_at, interface, status))
            started_at = ended_at

        overview = self._get_overview()
        findings = [f for check in overview["checks"].values() for f in check["findings"]]
        findings += overview["incidents"]
        record_status("status", _get_internal_status(overview, findings))
        failing_checks = dict(_FAILING_CHECK_METRIC.findall(self._host.run_cli("metrics").stdout))
        internal_checks = sorted(failing_checks.keys() - _get_external_checks(findings))
        record_status(
            "metrics", ", ".join(f"{c} {failing_checks[c]}" for c in internal_checks) or "OK"
        )
        record_status("dashboard", self._get_dashboard_status())
        result = self._host.run_json("check", exit_code=None)
        record_status("check", _get_internal_status(result, result["anomalies"]))

    def is_settled(self, start_time):
        """Return whether no alert is pending and no incident since `start_time` is unresolved."""
        overview = self._get_overview()
        return not overview["alerts"]["waiting"] and not any(
            _parse_time(incident["opened_at"]) >= start_time and not _is_external(incident)
            for incident in overview["incidents"]
        )

    def record_results(self):
        """Record the incidents, and the reported availability of the site's entry point."""
        self._trace.incidents = [
            Incident(
                i["id"], _parse_time(i["opened_at"]), i["subject"], i["summary"], _is_external(i)
            )
            for i in self._host.run_json("incidents")
        ]
        report = self._host.run_json("report", exit_code=None)["report"]
        self._trace.monitored_interval = Interval(self._started_at, _parse_time(report["end"]))
        percent_by_service = {row["service"]: row["percent"] for row in report["availability"]}
        self._trace.reported_availability_percent = percent_by_service.get("nginx")

    def _get_overview(self):
        return self._host.run_json("status", exit_code=None)

    def _get_dashboard_status(self):
        token = self._host.read_file("/var/lib/autoops/state/web-token").strip()
        headers = {"Authorization": f"Bearer {token}"}
        status_code, page = fetch_page(self._host.machine, _DASHBOARD_PORT, 60, headers)
        assert status_code == 200, f"the dashboard returned HTTP {status_code}: {page}"
        return re.search(r"<title>(.+?) · ", page)[1]


def _is_external(finding):
    """A host shares the outer machine's CPU and memory, and its image ages without updates."""
    check, subject = finding["check"], finding["subject"]
    return check == "updates" or (check == "health" and subject in _EXTERNAL_SUBJECTS)


def _get_external_checks(findings):
    internal_checks = {finding["check"] for finding in findings if not _is_external(finding)}
    return {finding["check"] for finding in findings} - internal_checks


def _get_internal_status(result, findings):
    failing_checks = {name for name, check in result["checks"].items() if check["status"] != "OK"}
    failing_checks |= {finding["check"] for finding in findings}
    is_external = failing_checks and failing_checks <= _get_external_checks(findings)
    return "OK" if is_external else result["status"]


def _parse_time(text):
    return datetime.fromisoformat(text).timestamp()
