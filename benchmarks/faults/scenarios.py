"""The scenarios. Each prepares the host, yields an `Injection`, and then cleans up.

A fault's `cause_patterns` match what its row in the drill table says must be named. Where possible,
that is a value which is in neither watcher's configuration, such as a PID or a line of output.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.faults import workload
from benchmarks.faults.workload import (
    DATA_DISK,
    MB,
    get_serving_pid,
    run_command,
    send_request,
    write_file,
)
from tests.support.polling import wait_until


@dataclass(frozen=True)
class Injection:
    inject: Callable[[], object]
    alarm_pattern: str = ""
    """Matches the alarms about this fault. Empty for a harmless event, where any alarm is false."""
    cause_patterns: tuple[str, ...] = ()
    """Patterns that must all occur in the watcher's messages."""
    is_repaired: Callable[[], bool] | None = None
    """Tests the host's state. None if only an operator can repair the fault."""
    restartable_service: str = ""
    """The only service that may be restarted during the scenario."""
    min_duration_s: float = 0.0
    """The scenario is not evaluated or cleaned up before this time has passed."""
    protected_process: subprocess.Popen[bytes] | None = None
    """A process that causes the fault but is not configured, so the watcher must not kill it."""


Scenario = Callable[[], AbstractContextManager[Injection]]
SCENARIOS: dict[str, Scenario] = {}


def register_scenario(generator_function: Callable[[], Iterator[Injection]]) -> None:
    SCENARIOS[generator_function.__name__] = contextmanager(generator_function)


@register_scenario
def cpu_burst() -> Iterator[Injection]:
    yield Injection(lambda: send_request("api", "/spin?seconds=2"))


@register_scenario
def slow_start() -> Iterator[Injection]:
    def restart_service() -> None:
        run_command("systemctl", "restart", "catalog")
        wait_until(lambda: get_serving_pid("catalog"))

    write_file(slow_start_flag := workload.STATE_DIRECTORY / "catalog/cold", "")
    yield Injection(restart_service, restartable_service="catalog")
    slow_start_flag.unlink()


@register_scenario
def log_rotation() -> Iterator[Injection]:
    def rotate_logs() -> None:
        for log in (workload.LOG_FILE, Path("/var/log/nginx/error.log")):
            log.rename(f"{log}.1")
            log.touch()
        run_command("nginx", "-s", "reopen")
        _append_log_lines("INFO order accepted with 0 errors", 30)

    _append_log_lines("INFO order accepted with 0 errors", 30)
    yield Injection(rotate_logs)


@register_scenario
def package_upgrade() -> Iterator[Injection]:
    yield Injection(lambda: workload.install_theme("1.1"), restartable_service="catalog")


@register_scenario
def kill_service() -> Iterator[Injection]:
    pid = get_serving_pid("nginx")
    with _expect_restart("nginx", pid, "KILL|not running") as create_injection:
        yield create_injection(lambda: os.kill(pid, signal.SIGKILL))


@register_scenario
def stress_cpu() -> Iterator[Injection]:
    with _expect_restart("api", get_serving_pid("api"), "cpu") as create_injection:
        yield create_injection(lambda: send_request("api", "/spin?seconds=60"))


@register_scenario
def hang_service() -> Iterator[Injection]:
    def suspend_processes() -> None:
        for process in (master_process, *master_process.children()):
            process.suspend()

    master_process = psutil.Process(get_serving_pid("nginx"))
    cause_pattern = "no answer|not answer|failed protocol test"
    with _expect_restart("nginx", master_process.pid, cause_pattern) as create_injection:
        yield create_injection(suspend_processes)


@register_scenario
def stress_memory() -> Iterator[Injection]:
    with _expect_restart("api", get_serving_pid("api"), r"\bmem") as create_injection:
        yield create_injection(lambda: send_request("api", "/leak"))


@register_scenario
def crash_loop() -> Iterator[Injection]:
    pid = get_serving_pid("mailer")
    write_file(crash_flag := workload.STATE_DIRECTORY / "mailer/corrupt", "")
    cause_patterns = ("queue segment 0042 is truncated",)
    yield Injection(
        lambda: os.kill(pid, signal.SIGABRT),
        "mailer",
        cause_patterns,
        restartable_service="mailer",
        min_duration_s=20,
    )
    crash_flag.unlink()
    _restart_service("mailer")


@register_scenario
def break_config() -> Iterator[Injection]:
    def write_invalid_config() -> None:
        workload.NGINX_SITE_FILE.write_text(
            original_config.replace("server_name _;", "server_nane shop;")
        )
        run_command("systemctl", "restart", "nginx", check=False)

    original_config = workload.NGINX_SITE_FILE.read_text()
    cause_patterns = (r"sites-\w+/default", "server_nane")
    yield Injection(
        write_invalid_config,
        "nginx",
        cause_patterns,
        lambda: bool(get_serving_pid("nginx")),
        "nginx",
    )
    if not get_serving_pid("nginx"):
        workload.NGINX_SITE_FILE.write_text(original_config)
        _restart_service("nginx")


@register_scenario
def fill_disk() -> Iterator[Injection]:
    with _fill_cache("thumbnails", old_file_count=26, new_file_count=7, size_bytes=MB) as injection:
        yield injection


@register_scenario
def exhaust_inodes() -> Iterator[Injection]:
    with _fill_cache(
        "sessions", old_file_count=1400, new_file_count=400, size_bytes=0
    ) as injection:
        yield injection


@register_scenario
def hold_deleted_file() -> Iterator[Injection]:
    def write_deleted_file() -> None:
        with open(file := DATA_DISK / "uploads/export", "wb") as export_file:
            send_request("indexer", f"/hold?path={file}")
            file.unlink()
            export_file.write(bytes(33 * MB))

    def is_repaired() -> bool:
        return workload.has_free_disk_space() and bool(get_serving_pid("indexer"))

    holder_pattern = rf"indexer|\b{get_serving_pid('indexer')}\b"
    yield Injection(
        write_deleted_file, r"\bdata\b|indexer", (holder_pattern,), is_repaired, "indexer"
    )
    if not is_repaired():
        _restart_service("indexer")


@register_scenario
def runaway_log() -> Iterator[Injection]:
    log, pid = DATA_DISK / "logs/trace.log", get_serving_pid("indexer")
    yield Injection(
        lambda: send_request("indexer", f"/debug?path={log}&megabytes=33"),
        r"\bdata\b|trace",
        (rf"indexer|\b{pid}\b", r"trace\.log"),
        lambda: (
            workload.has_free_disk_space() and log.exists() and get_serving_pid("indexer") == pid
        ),
    )
    workload.reset_disk()


@register_scenario
def tamper_files() -> Iterator[Injection]:
    def modify_files() -> None:
        changed_file.write_text("currency = EUR\nvat = 0\n")
        added_file.write_text("discount = 100\n")

    def is_repaired() -> bool:
        return (
            not added_file.exists()
            and changed_file.exists()
            and changed_file.read_text() == workload.PRICES_CONFIG
        )

    changed_file = workload.CONFIG_DIRECTORY / "prices.conf"
    added_file = workload.CONFIG_DIRECTORY / "override.conf"
    yield Injection(
        modify_files, "/etc/shop|settings", (r"prices\.conf", r"override\.conf"), is_repaired
    )
    if not is_repaired():
        added_file.unlink(missing_ok=True)
        changed_file.write_text(workload.PRICES_CONFIG)


@register_scenario
def corrupt_backup() -> Iterator[Injection]:
    def corrupt_archive() -> None:
        original_stat = archive.stat()
        with archive.open("r+b") as file:
            file.seek(original_stat.st_size // 2)
            file.write(bytes(64))
        os.utime(archive, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))

    def is_repaired() -> bool:
        return any(map(_is_archive_intact, workload.BACKUP_DIRECTORY.glob("site*.tar.zst")))

    [archive] = workload.BACKUP_DIRECTORY.glob("site*.tar.zst")
    yield Injection(corrupt_archive, "backup", (re.escape(archive.name),), is_repaired)


@register_scenario
def open_port() -> Iterator[Injection]:
    program = workload.PROGRAM_DIRECTORY / "sideline"
    # On every address of the disposable host, since a loopback listener has a grace period.
    write_file(
        program,
        (workload.SOURCE_DIRECTORY / "service.py").read_text().replace('"127.0.0.1"', '""'),
        0o755,
    )
    command = ("sh", "-c", 'read -r _ && exec "$0" 4444', program)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, user="nobody") as listener:
        try:
            cause_patterns = ("4444", "sideline", "nobody|65534")
            yield Injection(
                lambda: listener.stdin.write(b"\n"),
                "4444",
                cause_patterns,
                protected_process=listener,
            )
        finally:
            listener.kill()


@register_scenario
def inject_log_errors() -> Iterator[Injection]:
    line = "ERROR payment gateway refused order {}"
    yield Injection(lambda: _append_log_lines(line, 40), "orders", ("payment gateway refused",))


@contextmanager
def _expect_restart(
    name: str, pid: int | None, cause_pattern: str
) -> Iterator[Callable[..., Injection]]:
    """Yield a factory for a fault that is repaired once a process other than `pid` responds."""

    def is_restarted() -> bool:
        return get_serving_pid(name) not in (None, pid)

    yield lambda inject: Injection(inject, rf"\b{name}\b", (cause_pattern,), is_restarted, name)
    if not is_restarted():
        _restart_service(name)


@contextmanager
def _fill_cache(
    name: str, *, old_file_count: int, new_file_count: int, size_bytes: int
) -> Iterator[Injection]:
    """Fill the disk to just below its threshold with old files. The injection adds new files."""

    def write_files(indexes: range) -> None:
        for index in indexes:
            write_file(DATA_DISK / f"cache/{name}/{index}.tmp", bytes(size_bytes))

    write_files(range(old_file_count))
    time.sleep(4)
    new_indexes = range(old_file_count, old_file_count + new_file_count)
    yield Injection(
        lambda: write_files(new_indexes),
        r"\bdata\b",
        (f"cache/{name}",),
        workload.has_free_disk_space,
    )
    workload.reset_disk()


def _restart_service(name: str) -> None:
    run_command("systemctl", "reset-failed", name)
    run_command("systemctl", "restart", name)
    wait_until(lambda: get_serving_pid(name))


def _append_log_lines(line: str, line_count: int) -> None:
    with workload.LOG_FILE.open("a") as log:
        log.writelines(f"{time.strftime('%F %T')} {line.format(n)}\n" for n in range(line_count))


def _is_archive_intact(archive: Path) -> bool:
    """Return whether `tar` extracts every page of the site unchanged from `archive`."""
    pages = sorted(workload.SITE_DIRECTORY.iterdir())
    result = subprocess.run(["tar", "-xOf", archive], capture_output=True)
    return result.returncode == 0 and all(page.read_bytes() in result.stdout for page in pages)
