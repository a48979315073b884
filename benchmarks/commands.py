"""The CPU time of each quick command, relative to Python's startup and to the history size."""

import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from autoops.context import Context, open_context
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
from autoops.units import DAY, HOUR, Timestamp
from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResultRow,
    format_results,
    measure_command,
    measure_median,
)
from benchmarks.watchers import DummyServices, start_daemon

RUN_COUNT = 7
HISTORY_DAYS = 30
INCIDENT_COUNT = 300
"""Each incident has two audit entries and three change records."""
MAX_STARTUP_RATIOS = {"--help": 15, "status": 15, "check": 25}
"""The maximum CPU time, as a multiple of Python's startup time."""
HISTORY_COMMANDS = (
    *("status", "check", "cycle monitoring", "incidents", "audit", "scorecard", "metrics"),
    *("report", "report --weekly --html", "doctor", "tool list", "pause", "resume", "cleanup"),
    *("backup", "restore files", "init --force --dry-run"),
)
_SERIES = ("cpu_percent", "memory_percent", "swap_percent", "load_percent", "disk_percent:/")


def measure(_scale: int = 1) -> list[ResultRow]:
    """Measure both sizes of history. `_scale` is ignored."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        empty_home, typical_home, large_home = (
            Path(temporary_directory, part) for part in ("empty", "typical", "large")
        )
        for directory in (empty_home, typical_home, large_home):
            directory.mkdir()
        with (
            closing(DummyServices(typical_home)) as typical_services,
            closing(DummyServices(large_home)) as large_services,
        ):
            _populate_home(typical_home, typical_services, 1)
            _populate_home(large_home, large_services, 10)
            return [
                _compare_with_python_startup("`--help`", empty_home, "--help"),
                *(
                    _compare_with_python_startup(f"`{command}`, {label}", home, command)
                    for command in ("status", "check")
                    for label, home in (
                        ("no configuration", empty_home),
                        ("typical configuration", typical_home),
                    )
                ),
                *(
                    _compare_history_sizes(command, typical_home, large_home)
                    for command in HISTORY_COMMANDS
                ),
            ]


def _compare_with_python_startup(label: str, home: Path, command: str) -> ResultRow:
    python_samples_ms, autoops_samples_ms = [], []
    for _ in range(RUN_COUNT):  # alternate, so that other load affects both equally
        python_samples_ms.append(1000 * measure_command([sys.executable, "-c", "pass"]).cpu_s)
        autoops_samples_ms.append(_measure_cpu_ms(home, command))
    autoops_ms, python_ms = (
        sorted(samples_ms)[RUN_COUNT // 2] for samples_ms in (autoops_samples_ms, python_samples_ms)
    )
    return ResultRow(
        f"{label}: CPU",
        "ms",
        autoops_ms,
        "Python startup",
        python_ms,
        1 / MAX_STARTUP_RATIOS[command],
    )


def _compare_history_sizes(command: str, typical_home: Path, large_home: Path) -> ResultRow:
    typical_ms, large_ms = (
        measure_median(lambda h=home: _measure_cpu_ms(h, command))
        for home in (typical_home, large_home)
    )
    label = f"`{command}` on ten times the history: CPU"
    return ResultRow(label, "ms", large_ms, "typical history", typical_ms, 1 / 10)


def _measure_cpu_ms(home: Path, command: str) -> float:
    exit_codes = (0, 1, 2, 3) if command in ("status", "check", "doctor") else (0,)
    argv = [*AUTOOPS_COMMAND, "--home", home, *command.split()]
    return 1000 * measure_command(argv, exit_codes=exit_codes).cpu_s


def _populate_home(home: Path, services: DummyServices, history_scale: int) -> None:
    """Create 5 services, a log, 20 watched files, a cleanup rule, a backup job and history."""
    for directory in ("files", "temp", "stored"):
        (home / directory).mkdir()
    for index in range(20):
        (home / f"files/{index}.conf").write_text("ordinary = true\n" * 50)
    (home / "temp/app.log").write_text("started\n")
    (home / "autoops.toml").write_text(
        "".join(services.format_service_toml(f"bench-{index}") for index in range(5))
        + '[[log]]\npath = "temp/app.log"\n[[watch]]\npath = "files"\n'
        '[[cleanup]]\npath = "temp"\nolder_than = "7d"\n'
        '[[backup]]\nname = "files"\nsources = ["files"]\ndestination = "stored"\n'
    )
    ctx = open_context(Home.from_directory(home))
    with closing(ctx.store):
        ctx.store.run_in_transaction(
            lambda: _add_history(ctx, HISTORY_DAYS * history_scale, INCIDENT_COUNT * history_scale)
        )
    measure_command([*AUTOOPS_COMMAND, "--home", home, "backup"])
    measure_command([*AUTOOPS_COMMAND, "--home", home, "accept", "files:destination"])
    with start_daemon(home):
        services.wait_for_starts(5)


def _add_history(ctx: Context, day_count: int, incident_count: int) -> None:
    rng, now = random.Random(1), ctx.now().wall
    for step_s, span_s in ((HOUR, day_count * DAY), (300, 3 * DAY), (15, 6 * HOUR)):
        for age_s in range(0, int(span_s), int(step_s)):
            ctx.store.samples.add(now - age_s, {s: [rng.uniform(5, 40)] for s in _SERIES})
    for index in range(incident_count, 0, -1):
        wall = Timestamp(now - index * day_count * DAY / incident_count)
        at, name = Instant(wall, "earlier", 0.0), f"bench-{index % 5}"
        finding = Finding("services", name, "crashed", Status.CRITICAL, f"{name} was killed")
        states = (IncidentState.OPEN, IncidentState.VERIFYING, IncidentState.RESOLVED)
        events = tuple(TimelineEvent(wall, state, finding.summary) for state in states)
        incident = Incident(generate_id(), finding, at, IncidentState.RESOLVED, at, events, at, at)
        ctx.store.incidents.save(incident)
        for action in ("restart-service", "escalate"):
            targets, description = (f"service:{name}",), f"{action} {name}"
            entry_fields = (action, ActionEffect.DISRUPTIVE, targets, description, "crashed")
            entry = AuditEntry(
                generate_id(), at, "rules", *entry_fields, ActionStatus.DONE, incident=incident.id
            )
            ctx.store.audit_log.add(entry)
        for _ in range(3):
            ctx.store.records.add(ChangeRecord(wall, "package", "libc6", "libc6 was upgraded"))


if __name__ == "__main__":
    print(format_results(measure()))
