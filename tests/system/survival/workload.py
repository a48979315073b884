"""A home with a service, plugin, log, watch, cleanup rule and backup, and faults for them."""

import json
import os
from contextlib import closing, suppress

import psutil

from autoops.context import open_store
from autoops.tools.backups.acceptance import accept_backup
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML
from tests.support.processes import build_python_command


def _format_command_toml(source, *arguments):
    return json.dumps(build_python_command(source, *arguments))


class WorkloadFixture:
    """Logs each worker start and each repair in a file, independently of autoops's own records."""

    def __init__(self, instance, receiver, extra_toml=""):
        self.instance, self.receiver, root = instance, receiver, instance.directory.parent
        self.source_directory, self.backup_directory = root / "data", root / "backups"
        self.cleanup_directory, self.watched_directory = root / "cache", root / "etc"
        self.log_directory = root / "app-logs"
        for name in ("data", "backups", "cache", "etc", "app-logs"):
            (root / name).mkdir()
        self.flag_file = root / "flag"
        self.repair_log, self.start_log = root / "repairs", root / "starts"
        self.app_log = self.log_directory / "app.log"
        self.watched_file = self.watched_directory / "app.conf"
        for file in (self.flag_file, self.repair_log, self.start_log, self.app_log):
            file.touch()
        self.watched_file.write_text("good")
        (self.source_directory / "page").write_text("page")
        worker_script = (
            "import os,sys,time; print(os.getpid(), file=open(sys.argv[1], 'a'), flush=True)"
        )
        check_script = "import os,sys; print('flag'); sys.exit(2 - 2 * os.path.exists(sys.argv[1]))"
        repair_script = (
            "import sys; print(file=open(sys.argv[1], 'a'), flush=True); open(sys.argv[2], 'a')"
        )
        self.toml = f"""{RELAXED_THRESHOLDS_TOML}{extra_toml}
            [[service]]
            name = "worker"
            command = {_format_command_toml(f"{worker_script}; time.sleep(86400)", self.start_log)}
            stable_for = "200ms"
            backoff = "50ms"
            max_restarts = 1000
            [[check]]
            name = "flag"
            command = {_format_command_toml(check_script, self.flag_file)}
            repair_command = {_format_command_toml(repair_script, self.repair_log, self.flag_file)}
            interval = "1s"
            [[log]]
            path = '{self.app_log}'
            window = "1s"
            [[watch]]
            path = '{self.watched_directory}'
            restore = true
            [[cleanup]]
            path = '{self.cleanup_directory}'
            pattern = "*.tmp"
            older_than = "1ms"
            [[backup]]
            name = "data"
            sources = ['{self.source_directory}']
            destination = '{self.backup_directory}'
            keep = 3
            [notify]
            urls = ["{receiver.url}"]
        """
        accept_backup(instance.open_context(self.toml), "data:destination")

    def list_workers(self):
        """Return the running worker processes, whether or not autoops tracks them."""
        processes = []
        for pid in self.start_log.read_text().split()[-20:]:
            with suppress(psutil.Error):
                if str(self.start_log) in (process := psutil.Process(int(pid))).cmdline():
                    processes.append(process)
        return processes

    def kill_worker(self):
        for process in self.list_workers():
            with suppress(psutil.Error):
                process.kill()

    def delete_flag_file(self):
        self.flag_file.unlink(missing_ok=True)

    def write_error_lines(self):
        with self.app_log.open("a") as file:
            file.writelines(f"ERROR request {os.urandom(4).hex()} failed\n" for _ in range(200))

    def rotate_log(self):
        self.app_log.replace(self.app_log.with_suffix(".1"))
        self.app_log.touch()

    def modify_watched_file(self):
        self.watched_file.write_text(os.urandom(8).hex())

    def create_temporary_files(self, file_count=50):
        for _ in range(file_count):
            (self.cleanup_directory / f"{os.urandom(8).hex()}.tmp").write_text("junk")

    def revert_faults(self):
        self.flag_file.touch()
        self.watched_file.write_text("good")
        self.receiver.is_available = True

    def open_store(self):
        return closing(open_store(self.instance.home, write=False))

    def list_audit_entries(self, action=None):
        with self.open_store() as store:
            return [
                entry for entry in store.audit_log.list_since(0) if action in (None, entry.action)
            ]

    def list_unresolved_summaries(self):
        """Return the summaries of unresolved incidents, except those about the test machine."""
        with self.open_store() as store:
            findings = [incident.finding for incident in store.incidents.list_unresolved()]
        host_checks = ("health", "network", "updates", "firewall")
        return [
            f.summary for f in findings if f.check not in host_checks and f.subject != "journal"
        ]


def count_lines(path):
    return path.read_text().count("\n")
