import ctypes
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from autoops import guard
from autoops.context import ProgressListener
from autoops.host.clock import Clock
from autoops.model import Caller
from autoops.skills.daily_ops.backups import run_backups
from autoops.tools.backups import history, job_state
from autoops.tools.backups.actions.restore_backup import RestoreBackup
from autoops.tools.backups.backends.factory import create_backend
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.sources import to_archive_name
from autoops.tools.backups.work_directory import remove_tree
from tests.support.instance import build_checks_config
from tests.support.platforms import IS_ROOT

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
RESTIC_PASSWORD = "correct-horse"
RESTIC_TEMPLATE = Path(__file__).with_name("restic_repository")
"""An empty repository whose key uses scrypt with N=1024, so that restic starts ten times faster."""


class BackupFixture:
    """One `[[backup]]` called `site`, with a source of two files."""

    def __init__(self, instance, directory):
        self.instance = instance
        self.source, self.destination = directory / "source", directory / "destination"
        self.output_directory = directory / "out"
        self.restored_source = self.output_directory / to_archive_name(self.source)
        (self.source / "sub").mkdir(parents=True)
        self.destination.mkdir()
        (self.source / "a").write_text("first")
        (self.source / "sub" / "b").write_text("second")
        self.backend_keys, self.checks = {}, ()
        self.configure()

    def configure(self, toml_prefix="", **keys):
        defaults = {"name": "site", "sources": [self.source], "destination": self.destination}
        keys = defaults | self.backend_keys | keys
        lines = [f"{k} = {json.dumps(v, default=str)}" for k, v in keys.items() if v is not None]
        self.instance.write_config(
            "\n".join([toml_prefix, build_checks_config(*self.checks), "[[backup]]", *lines])
        )

    def create_context(self, clock=None, **fields):
        fields.setdefault("caller", Caller("test", interactive=True))
        return self.instance.open_context(clock=clock or Clock(), **fields)

    def run_routine(self, clock=None, **fields):
        """Run the backup routine, and return its audit entries by action name."""
        return {e.action: e for e in run_backups(self.create_context(clock, **fields), "site")}

    def modify_and_run(self, clock=None, **fields):
        (self.source / "a").write_text(os.urandom(8).hex())
        return self.run_routine(clock, **fields)

    def get_finding(self, clock=None):
        return next((f for f in self.list_findings(clock) if f.subject == "site"), None)

    def list_findings(self, clock=None):
        return BackupsCheck(self.create_context(clock)).run_check().findings

    def use_restic(self):
        if not shutil.which("restic"):
            pytest.skip("needs restic")
        shutil.copytree(RESTIC_TEMPLATE, self.destination, dirs_exist_ok=True)
        for name in ("data", "index", "locks", "snapshots"):
            (self.destination / name).mkdir()
        password_file = self.destination.with_name("password")
        password_file.write_text(RESTIC_PASSWORD)
        self.backend_keys = {
            "destination": None,
            "restic": self.destination,
            "password_file": password_file,
        }
        self.configure()

    def build_restic_command(self, *arguments):
        options = ["--no-cache", "--password-file", self.backend_keys["password_file"]]
        return ["restic", *options, "--repo", self.destination, *arguments]

    def run_restic(self, *arguments):
        return subprocess.check_output(self.build_restic_command(*arguments))

    def create_backup(self, **options):
        """Return the entry of a backup that an operator starts, which has no restore test."""
        entries = run_backups(self.create_context(), "site", interactive=True, **options)
        assert all(e.result == "done" for e in entries if e.action != "backup"), entries
        return next(entry for entry in entries if entry.action == "backup")

    def list_versions(self):
        ctx = self.create_context()
        job = ctx.config.backups[0]
        return history.list_versions(create_backend(ctx, job), job_state.load(ctx, job))

    def list_states(self):
        return [entry.state for entry in self.list_versions()]

    def restore_in_process(self, listener=None, **options):
        ctx = self.create_context(listener=listener or ProgressListener())
        action = RestoreBackup("site", self.output_directory, **options)
        return guard.execute_action(ctx, action, "test")

    def restore_into_empty_directory(self, **options):
        """Restore into an empty directory, and return the entry of a restore that succeeded."""
        remove_tree(self.output_directory)
        entry = self.restore_in_process(**options)
        assert entry.data.get("complete"), entry.detail
        return entry

    def list_archives(self):
        return sorted(self.destination.glob("*.tar.zst"), key=lambda p: p.stat().st_ctime_ns)

    def get_archive_path(self, entries):
        return self.destination / f"site-{entries['backup'].data['version']}.tar.zst"

    def restore_with_cli(self, *arguments, exit_code=0):
        return self.instance.run_json(
            "restore", "site", "--to", self.output_directory, *arguments, exit_code=exit_code
        )


@pytest.fixture
def job(instance, tmp_path):
    return BackupFixture(instance, tmp_path)


@pytest.fixture(params=["archive", "restic"])
def any_job(job, request):
    """The job with each backend."""
    if request.param == "restic":
        job.use_restic()
    return job


@pytest.fixture
def mount_tmpfs():
    """Yield a function that mounts a tmpfs, visible only to this thread and its children."""
    if not IS_ROOT:
        pytest.skip("needs root on Linux")
    original_namespace, directory = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), os.getcwd()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNS):
        os.close(original_namespace)
        pytest.skip("needs a mount namespace")

    def mount(path, size="20m"):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.check_call(
            ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", path]
        )

    try:
        subprocess.check_call(["mount", "--make-rprivate", "/"])
        yield mount
    finally:
        assert not libc.unshare(CLONE_FS)  # threads that the test started may still share it
        assert not libc.setns(original_namespace, CLONE_NEWNS)
        os.close(original_namespace)
        os.chdir(directory)
