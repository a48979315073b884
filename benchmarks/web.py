"""The dashboard after a simulated year: the size of the state, and the time each page takes.

The machine has 8 disks (23 series), a drill every hour and 5 incidents a day, times the
scale. Its history is written through the store and pruned daily; the pages come from the real
`autoops web`.
"""

import math
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psutil

from autoops.context import open_store
from autoops.home import Home
from autoops.model import (
    ActionEffect,
    ActionStatus,
    AuditEntry,
    ChangeRecord,
    Finding,
    Incident,
    IncidentState,
    Instant,
    Status,
    TimelineEvent,
    generate_id,
)
from autoops.state import cycle_runs
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.store import Store
from autoops.store.samples import RETENTION_BY_STEP_S
from autoops.tools.faults.registry import FAULTS
from autoops.units import DAY, HOUR, Timestamp
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow, format_results
from tests.support.ports import find_free_port

SERIES_MAXIMUMS = {
    **dict.fromkeys(("cpu_percent", "memory_percent", "swap_percent", "load_percent"), 100),
    **{f"{kind}_percent:/mnt/disk{n}": 100 for kind in ("disk", "inode") for n in range(8)},
    **dict.fromkeys(("net_rx_bytes_per_s", "net_tx_bytes_per_s"), 5e6),
    "watching": 1,
}
HOUR_PAGE, MONTH_PAGE = "/?span=1h", "/?span=30d"
PAGES = {
    "Overview with an hour's charts": HOUR_PAGE,
    "Overview with a month's charts": MONTH_PAGE,
    "Incidents": "/incidents",
    "Scorecard": "/proof",
    "Audit log": "/audit",
}


def measure(scale: int = 1) -> list[ResultRow]:
    with tempfile.TemporaryDirectory() as directory:
        home = Home.from_directory(Path(directory))
        simulate_year(home, scale)
        size_mb = sum(file.stat().st_size for file in home.state_dir.glob("*")) / 1e6
        times_ms, memory_mib = _measure_server(home, round_count=15)
    return [
        ResultRow("State after a year", "MB", size_mb, max_value=100),
        *(ResultRow(name, "ms", times_ms[path]) for name, path in PAGES.items()),
        ResultRow(
            "Ratio of the month page to the hour page",
            "times",
            times_ms[MONTH_PAGE] / times_ms[HOUR_PAGE],
        ),
        ResultRow("Memory of the dashboard", "MiB", memory_mib),
    ]


def simulate_year(home: Home, scale: int) -> None:
    rng, end = random.Random(0), time.time()
    with closing(open_store(home, write=True)) as store:
        for days_ago in range(365, 0, -1):
            start = end - days_ago * DAY
            store.run_in_transaction(
                lambda start=start: _simulate_day(store, start, end, rng, scale)
            )
            store.prune(start + DAY)


def _simulate_day(store: Store, start: float, end: float, rng: random.Random, scale: int) -> None:
    # Use the smallest step whose samples are still retained at `end`.
    step_s = min(
        step_s
        for step_s, retention_s in RETENTION_BY_STEP_S.items()
        if end - start - DAY < retention_s
    )
    for at in range(int(start), int(start + DAY), step_s):
        level = 0.4 + 0.2 * math.sin(at / DAY * math.tau)
        samples = {
            name: [maximum * level * rng.uniform(0.7, 1.3)]
            for name, maximum in SERIES_MAXIMUMS.items()
        }
        store.samples.add(at, samples)
    for index in range(24 * scale):
        at = Timestamp(start + index * HOUR / scale)
        outcome = DrillOutcome.PASSED if rng.random() < 0.97 else DrillOutcome.MISSED
        fault, incident_id = rng.choice(list(FAULTS)), _add_incident(store, at, drill=generate_id())
        store.records.add(DrillResult(at, fault, "canary", outcome, 0.4, 1.2, incident=incident_id))
        for cycle in ("infra", "redteam"):
            cycle_runs.save_run(
                store, cycle_runs.CycleRun(at, cycle, _create_instant(at), 1.0, Status.OK, HOUR)
            )
        if index % 5 == 0:
            _add_incident(store, Timestamp(at + rng.uniform(0, HOUR)), drill=None)
            store.records.add(ChangeRecord(at, "package", "openssl", "openssl was upgraded"))


def _add_incident(store: Store, at: Timestamp, drill: str | None) -> str:
    summary = "worker exited with status 1: connection to the database was refused"
    evidence = {"last_lines": [f"{at} worker[{n}]: {summary}" for n in range(10)]}
    finding = Finding("services", "worker", "crashed", Status.CRITICAL, summary, evidence)
    events = tuple(
        TimelineEvent(at, s, summary)
        for s in (IncidentState.OPEN, IncidentState.VERIFYING, IncidentState.RESOLVED)
    )
    incident_id, now = generate_id(), _create_instant(at)
    store.incidents.save(
        Incident(incident_id, finding, now, IncidentState.RESOLVED, now, events, drill=drill)
    )
    entry_fields = ("rules", "restart-service", ActionEffect.DISRUPTIVE, ("service:worker",))
    for _ in range(3):
        store.audit_log.add(
            AuditEntry(
                generate_id(),
                now,
                *entry_fields,
                "restart worker",
                summary,
                ActionStatus.DONE,
                incident=incident_id,
            )
        )
    return incident_id


def _create_instant(at: Timestamp) -> Instant:
    return Instant(at, "simulated", float(at))


def _measure_server(home: Home, round_count: int) -> tuple[dict[str, float], float]:
    """Return the median time by path and the RSS. Pages alternate, so other load affects all."""
    port = find_free_port()
    command = [*AUTOOPS_COMMAND, *home.cli_arguments, "web", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            token = server.stdout.readline().strip().partition("token=")[2]
            round_times_ms = [
                {path: _time_request_ms(port, path, token) for path in PAGES.values()}
                for _ in range(round_count)
            ]
            memory_mib = psutil.Process(server.pid).memory_info().rss / 2**20
        finally:
            server.terminate()
    medians_ms = {p: statistics.median(t[p] for t in round_times_ms) for p in PAGES.values()}
    return medians_ms, memory_mib


def _time_request_ms(port: int, path: str, token: str) -> float:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        started_at = time.perf_counter()
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        response.read()
        if response.status != 200:
            raise RuntimeError(f"{path} returned HTTP {response.status}")
        return 1000 * (time.perf_counter() - started_at)


if __name__ == "__main__":
    print(format_results(measure()))
