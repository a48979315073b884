"""Starts autoops or Monit as a root service, and collects its log entries and alerts."""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.faults import workload
from benchmarks.faults.results import WatcherMessage
from benchmarks.faults.workload import run_command, write_file
from tests.support.receiver import WebhookReceiver


class WatcherService:
    log_glob: Path
    entry_pattern: re.Pattern[str]
    """Matches the start of a log entry. Its group is the level."""
    non_alarm_levels: tuple[str, ...]

    def __init__(self) -> None:
        self.messages: list[WatcherMessage] = []
        self._read_offsets: dict[Path, int] = {}
        self._receiver = WebhookReceiver(8099)

    def start(self) -> None:
        self._install()
        threading.Thread(target=self._collect_messages, daemon=True).start()

    def _install(self) -> None:
        raise NotImplementedError

    def _collect_messages(self) -> None:
        while True:
            self.messages += [*self._read_new_entries(), *self._read_new_alerts()]
            time.sleep(0.02)

    def _read_new_entries(self) -> Iterator[WatcherMessage]:
        for log in sorted(self.log_glob.parent.glob(self.log_glob.name)):
            with log.open("rb") as file:
                file.seek(self._read_offsets.get(log, 0))
                text = file.read().decode(errors="replace")
                if not text.endswith("\n"):  # Monit writes an entry's level and text separately
                    continue
                self._read_offsets[log] = file.tell()
            _, *parts = self.entry_pattern.split(text)
            for level, entry_text in zip(parts[::2], parts[1::2], strict=True):
                yield WatcherMessage(
                    time.monotonic(), level not in self.non_alarm_levels, entry_text.strip()
                )

    def _read_new_alerts(self) -> Iterator[WatcherMessage]:
        while self._receiver.messages:
            alert = self._receiver.messages.pop(0)
            text = f"{alert['title']}\n{alert['message']}\n"
            yield WatcherMessage(time.monotonic(), alert["type"] not in ("info", "success"), text)


class AutoopsService(WatcherService):
    log_glob = Path("/var/log/autoops/ops-*.log")
    entry_pattern = re.compile(r"^\d{4}-\S+ ([A-Z]+) +", re.MULTILINE)
    non_alarm_levels = ("INFO",)

    def _install(self) -> None:
        write_file(
            Path("/etc/autoops/autoops.toml"),
            (workload.SOURCE_DIRECTORY / "autoops.toml").read_text(),
            0o600,
        )
        run_command("autoops", "backup", "site")
        run_command("autoops", "accept", "site:destination")
        run_command("autoops", "install")


class MonitService(WatcherService):
    """Monit, whose log contains the text of every alert that it would mail."""

    log_glob = Path("/var/log/monit.log")
    entry_pattern = re.compile(r"^\[\d{4}-\S+\] (\w+) *: ", re.MULTILINE)
    # A warning is a failed test that has not yet reached its minimum duration.
    non_alarm_levels = ("debug", "info", "warning")

    def _install(self) -> None:
        # Monit keeps no copies and takes no backups, so create them for it.
        Path("/var/backups/good").mkdir(parents=True)
        for file in (workload.NGINX_SITE_FILE, workload.CONFIG_DIRECTORY / "prices.conf"):
            shutil.copy2(file, "/var/backups/good")
        run_command(
            "tar", "-caf", workload.BACKUP_DIRECTORY / "site.tar.zst", workload.SITE_DIRECTORY
        )
        write_file(
            Path("/etc/monit/monitrc"), (workload.SOURCE_DIRECTORY / "monitrc").read_text(), 0o600
        )
        run_command("monit", "-t")
        run_command("systemctl", "start", "monit")


WATCHER_TYPES = {"autoops": AutoopsService, "Monit": MonitService}
