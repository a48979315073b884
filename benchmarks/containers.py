"""The daemon with 200 configured Docker containers, compared with an engine that has none."""

import os
import re
import signal
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from autoops.host.containers.client import ContainerEngine
from benchmarks import watchers
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow, measure_command
from benchmarks.watchers import WatcherProcess
lazy from tests.hosts import engines, fixtures

CONTAINER_COUNT = 200
IDLE_DURATION_S = 60
MAX_DETECTION_MS = 100
MAX_RSS_MIB = 40
_SETTLE_DURATION_S = 20


def measure(_scale: int = 1) -> list[ResultRow]:
    """Ignore `_scale`: the configuration is already large."""
    with fixtures.boot_engine_host() as host:
        return watchers.measure_in_guest(host, "benchmarks.containers")


def measure_locally() -> list[ResultRow]:
    """Create and kill containers. Call this only in a disposable host."""
    names = [f"bench-{index}" for index in range(CONTAINER_COUNT)]
    with TemporaryDirectory(dir=watchers.DISK_TEMP_DIRECTORY) as directory:
        with closing(_start_daemon(Path(directory, "empty"), [])) as daemon:
            empty_cpu_ms, empty_mib = _measure_idle_usage(daemon)
        for name in names:
            _start_container(name)
        with closing(_start_daemon(Path(directory, "large"), names)) as daemon:
            cpu_ms, rss_mib = _measure_idle_usage(daemon)
            latencies_ms = [
                _measure_detection_ms(daemon, name) for name in names[: watchers.TRIAL_COUNT]
            ]
            after_incidents_mib = daemon.get_rss_mib()
    label, peer = f"{CONTAINER_COUNT} containers", "with none"
    return [
        ResultRow(
            f"{label}: kill detected, after the `die` event",
            "ms",
            statistics.median(latencies_ms),
            max_value=MAX_DETECTION_MS,
        ),
        ResultRow(f"{label}: idle CPU", "ms/min", cpu_ms, peer, empty_cpu_ms, 1 / 2),
        ResultRow(f"{label}: memory", "MiB", rss_mib, peer, empty_mib, max_value=MAX_RSS_MIB),
        ResultRow(
            f"{label}: memory after the incidents",
            "MiB",
            after_incidents_mib,
            max_value=MAX_RSS_MIB,
        ),
    ]


def _start_container(name: str) -> None:
    command = ["docker", "run", "--detach", "--network=host", f"--name={name}", engines.TEST_IMAGE]
    script = "echo started; exec sleep 3600"
    subprocess.run([*command, "sh", "-c", script], check=True, stdout=subprocess.DEVNULL)


def _start_daemon(home: Path, names: list[str]) -> WatcherProcess:
    home.mkdir()
    (home / "autoops.toml").write_text(
        "".join(
            f'[[service]]\nname = "{name}"\ncontainer = "{name}"\nstable_for = "100ms"\n'
            for name in names
        )
    )
    # Run the scheduled cycles now, so that none is due during the measurement.
    for cycle in watchers.SCHEDULED_CYCLES:
        measure_command([*AUTOOPS_COMMAND, "--home", home, "cycle", cycle], exit_codes=(0, 1, 2, 3))
    daemon = WatcherProcess([*AUTOOPS_COMMAND, "--home", home, "run"])
    daemon.output.wait_for_line("is watching")
    return daemon


def _measure_idle_usage(daemon: WatcherProcess) -> tuple[float, float]:
    """Return the CPU time in milliseconds per minute, and the memory in MiB."""
    time.sleep(_SETTLE_DURATION_S)
    [cpu_ms] = watchers.measure_idle_cpu_ms_per_minute([daemon], IDLE_DURATION_S)
    return cpu_ms, daemon.get_rss_mib()


def _measure_detection_ms(daemon: WatcherProcess, name: str) -> float:
    """Kill the process of container `name`, and return the time from `die` to the incident."""
    engine = ContainerEngine(os.environ["DOCKER_HOST"])
    container = engine.inspect_container(name)
    killed_at_ns, killed_at = time.time_ns(), time.perf_counter()
    os.kill(container.state.pid, signal.SIGKILL)
    detected_at, _ = daemon.output.wait_for_line(rf"opened: .*{re.escape(name)}\b")
    daemon.output.wait_for_line(rf"resolved: .*{re.escape(name)}\b")
    died_at_ns = next(
        event.time_ns
        for event in engine.list_events(killed_at_ns)
        if (event.action, event.actor.id) == ("die", container.id)
    )
    return 1000 * (detected_at - killed_at) - (died_at_ns - killed_at_ns) / 1e6
