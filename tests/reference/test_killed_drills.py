"""Sends SIGKILL to autoops during drills on the reference server, and requires a full recovery."""

import itertools
import random
import re
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.hosts.base import REPO
from tests.hosts.fixtures import boot_linux_host
from tests.reference.client import AvailabilityClient
from tests.reference.drilled_server import FAULTS, UNIT_DRILLS, DrilledServer
from tests.support.polling import wait_until

pytestmark = [pytest.mark.host, pytest.mark.long, pytest.mark.timeout(3600)]

SEED = 1
KILL_COUNT = 100
HOST_COUNT = 3
RECOVERY_TIMEOUT_S = 120
DRILLS = [*UNIT_DRILLS, *((fault, "worker") for fault in FAULTS)]
MAX_DELAY_S = {"arming": 0.15, "injection": 0.15, "response": 4.0, "revert": 1.0}
"""The approximate duration of each phase."""
MAX_RESTART_DELAY_S = 1.0
"""The same for the injection of `break_config`, which restarts the service."""
VICTIMS = (
    (("drill",), True),
    (("daemon",), True),
    (("drill", "daemon"), True),
    (("drill", "daemon"), False),
    (("drill", "daemon"), False),
)
"""The killed processes, and whether a daemon runs afterwards. If not, only the timer can revert."""
SNAPSHOT_SCRIPT = """
    set -- /etc/nginx /etc/redis /etc/postgresql /etc/worker.toml /etc/systemd/system
    { find "$@" -printf '%p %y %m %u %g\\n'; find "$@" -type f -exec sha256sum {} +; } | sort
"""
RESIDUE_SCRIPT = """
    systemctl list-units --plain --no-legend 'autoops-drill-*'
    find /etc/systemd/system -name 'autoops-drill-*'
    ps -e -o stat=,args= | grep '^T' ||:
    for unit in nginx shop postgresql@15-main redis-server cron; do
        systemctl --quiet is-active $unit || echo $unit is not active
    done
    curl --silent --fail --max-time 2 --output /dev/null 127.0.0.1:8100 || echo worker is down
"""


class KillCase(NamedTuple):
    fault: str
    service: str
    phase: str
    delay_s: float
    victims: tuple[str, ...]
    has_daemon_afterwards: bool


def generate_cases():
    """Return cases that cover each drill in each phase, and each phase with each of `VICTIMS`."""
    rng, cases = random.Random(SEED), []
    for phase, max_delay_s in MAX_DELAY_S.items():
        drills = itertools.cycle(rng.sample(DRILLS, len(DRILLS)))
        for index in range(KILL_COUNT // len(MAX_DELAY_S)):
            fault, service = next(drills)
            is_restart = (fault, phase) == ("break_config", "injection")
            delay_s = round(rng.uniform(0, MAX_RESTART_DELAY_S if is_restart else max_delay_s), 3)
            victims = VICTIMS[(index + index // len(DRILLS)) % len(VICTIMS)]
            cases.append(KillCase(fault, service, phase, delay_s, *victims))
    return rng.sample(cases, len(cases))


def kill_during_drill(host, case):
    """Return the moment and the time of the kill. A drill is skipped until incidents resolve."""
    command = ("python", "-m", "tests.reference.killed_drill", *case[:4], *case.victims)
    deadline = time.monotonic() + RECOVERY_TIMEOUT_S
    while True:
        result = host.run(*command, cwd=REPO, exit_code=None)
        assert "Traceback" not in result.stderr, result.stderr
        if match := re.search(r"killed (\w+) ([\d.]+)", result.stderr):
            return match[1], float(match[2])
        assert time.monotonic() < deadline, f"no drill starts: {result.stdout}{result.stderr}"
        time.sleep(1)


def run_case(host, client, case):
    """Return the seconds from the kill until the end of the site's last outage."""
    host.run("systemctl", "start", "autoops")
    snapshot = host.run_shell(SNAPSHOT_SCRIPT)
    daemon_pid = host.get_unit_property("autoops", "MainPID")
    # A runtime drop-in is not part of the snapshot.
    policy = "always" if case.has_daemon_afterwards else "no"
    host.write_file("/run/systemd/system/autoops.service.d/a.conf", f"[Service]\nRestart={policy}")
    host.run("systemctl", "daemon-reload")

    moment, killed_at = kill_during_drill(host, case)

    # Run no autoops command here, since any of them would revert the fault.
    while residue := host.run_shell(RESIDUE_SCRIPT):
        assert time.time() - killed_at < RECOVERY_TIMEOUT_S, residue
        time.sleep(1)
    clean_at = time.time()
    wait_until(lambda: client.get_recovery_time(clean_at, 0), RECOVERY_TIMEOUT_S)
    assert set(host.run_shell(SNAPSHOT_SCRIPT).splitlines()) == set(snapshot.splitlines())
    pid = host.get_unit_property("autoops", "MainPID")
    assert (pid == daemon_pid) == ("daemon" not in case.victims)
    assert case.has_daemon_afterwards or pid == "0"
    recovery_s = max([0, *(outage.end - killed_at for outage in client.outages)])
    print(f"{case} {moment}: site {recovery_s:.1f} s, all {clean_at - killed_at:.1f} s", flush=True)
    return recovery_s


def run_cases(cases, recovery_times_s, failures):
    """Run cases from the shared queue `cases`. Replace the host after a failure."""
    while cases:
        with boot_linux_host() as host:
            # The drills cause more real restarts than the default budget allows.
            DrilledServer(host, "max_restarts = 1000\n")
            host.run_cli("install", timeout_s=600)
            with AvailabilityClient(host.machine) as client:
                while cases:
                    case = cases.popleft()
                    try:
                        recovery_times_s.append(run_case(host, client, case))
                    except AssertionError as error:
                        log = host.run_shell("tail -n 40 /var/log/autoops/ops-*.log")
                        journal = host.get_output("journalctl", "--lines=60")
                        failures.append(f"FAILED {case}: {error}\n{log}\n{journal}")
                        print(failures[-1], flush=True)
                        break


def test_site_after_100_sigkills_during_drills_recovers():
    cases, recovery_times_s, failures = deque(generate_cases()), [], []

    with ThreadPoolExecutor(HOST_COUNT) as pool:
        list(pool.map(lambda _: run_cases(cases, recovery_times_s, failures), range(HOST_COUNT)))

    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert len(recovery_times_s) == KILL_COUNT
    print(f"the slowest recovery took {max(recovery_times_s):.1f} s")
