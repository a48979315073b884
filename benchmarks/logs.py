"""Scanning a backlog of log lines, including startup, compared with Monit on the same patterns."""

import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measurement import (
    AUTOOPS_COMMAND,
    ResourceUsage,
    ResultRow,
    format_results,
    get_median,
    measure_command,
)
from benchmarks.watchers import format_monit_file_settings

LOG_SIZE_MB = 200
RUN_COUNT = 3
# In the syntax that RE2 and POSIX share.
PATTERNS = [
    "timeout after [0-9]+ ms",
    "connection (refused|reset by peer)",
    "Out of memory",
    "segfault at [0-9a-f]+",
    "No space left on device",
    "deadlock detected",
    "Too many open files",
    "status=5[0-9][0-9]",
    "[Pp]ermission denied",
    "certificate (has expired|verify failed)",
    "panic: ",
    "Traceback",
    "NullPointerException",
    "I/O error",
    "authentication fail(ed|ure)",
    "replication lag [0-9]+",
    "circuit breaker open",
    "queue [a-z]+ is full",
    "checksum mismatch",
    "killed process [0-9]+",
]


def measure(scale: int = 1) -> list[ResultRow]:
    size_label = f"{LOG_SIZE_MB * scale:,} MB"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        pattern_usages, level_usages, monit_usages = [], [], []
        for index in range(RUN_COUNT):
            run_directory = directory / str(index)
            run_directory.mkdir()
            log = run_directory / "app.log"
            log.write_text("started\n")
            pattern_command = _set_up_autoops(run_directory / "patterns", log, PATTERNS)
            level_command = _set_up_autoops(run_directory / "levels", log, [])
            monit_command = _set_up_monit(run_directory, log) if shutil.which("monit") else None
            error_count = _fill_log(log, LOG_SIZE_MB * scale)
            pattern_usages.append(_measure_scan(pattern_command, error_count))
            level_usages.append(_measure_scan(level_command, error_count))
            if monit_command:
                monit_usages.append(measure_command(monit_command, exit_codes=(0, 1)))
                assert "timeout after" in (run_directory / "monit.log").read_text(), (
                    "Monit matched nothing"
                )
            log.unlink()

    label = f"Log scan, {size_label}, {len(PATTERNS)} patterns"
    return [
        ResultRow(
            label,
            "s",
            get_median(pattern_usages, "wall_s"),
            "Monit",
            get_median(monit_usages, "wall_s"),
            target_ratio=10,
        ),
        ResultRow(
            f"{label}: CPU",
            "s",
            get_median(pattern_usages, "cpu_s"),
            "Monit",
            get_median(monit_usages, "cpu_s"),
        ),
        ResultRow(f"Log scan, {size_label}, by level", "s", get_median(level_usages, "wall_s")),
    ]


def _fill_log(log: Path, megabytes: int) -> int:
    """Append ordinary log lines with one error in each megabyte, and return the error count."""
    rng, lines, size_bytes = random.Random(1), [], 0
    while size_bytes < 1_000_000:
        path = rng.choice(["orders", "users", "carts", "search", "static/img", "health"])
        lines.append(
            f"2025-03-04 10:{rng.randrange(60):02}:{rng.randrange(60):02},{rng.randrange(1000):03}"
            f" {rng.choice(['INFO', 'INFO', 'DEBUG', 'WARN'])} [worker-{rng.randrange(16)}]"
            f" shop.http - GET /api/{path}/{rng.randrange(10**6)} status=200"
            f" took={rng.randrange(900)}ms request={rng.getrandbits(64):016x}\n"
        )
        size_bytes += len(lines[-1])
    lines.append("2025-03-04 10:59:59,999 ERROR [worker-1] shop.db - timeout after 3000 ms\n")
    block = "".join(lines).encode()
    with log.open("ab") as file:
        file.writelines(block for _ in range(megabytes))
    return megabytes


def _set_up_autoops(home: Path, log: Path, patterns: list[str]) -> list[str]:
    home.mkdir()
    (home / "autoops.toml").write_text(
        '[checks]\ndisabled = ["health", "services", "network", "files"]\n'
        f"[[log]]\npath = '{log}'\nmatch = {json.dumps(patterns)}\nwindow = '1h'\n"
    )
    command = [*AUTOOPS_COMMAND, "--home", str(home), "cycle", "monitoring", "--json"]
    subprocess.run(command, capture_output=True)  # saves the initial read offset
    return command


def _measure_scan(command: list[str], error_count: int) -> ResourceUsage:
    usage = measure_command(command)
    result = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert result["checks"]["logs"]["sources"][0]["matches"] == error_count, result
    return usage


def _set_up_monit(directory: Path, log: Path) -> list[str]:
    control_file = directory / "monitrc"
    control_file.write_text(
        format_monit_file_settings(directory)
        + f"set log {directory}/monit.log\ncheck file app with path {log}\n"
        + "".join(f'  if content = "{pattern}" then alert\n' for pattern in PATTERNS)
    )
    control_file.chmod(0o600)
    command = ["monit", "-c", str(control_file)]  # without `set daemon`, it runs one cycle
    subprocess.run(command, capture_output=True)
    return command


if __name__ == "__main__":
    print(format_results(measure()))
