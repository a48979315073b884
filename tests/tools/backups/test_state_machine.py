"""Seeded sequences of edits and failures. The default restore is the last non-suspect version."""

import random
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from autoops.admin import overrides
from autoops.skills.daily_ops.backups import run_backups
from autoops.tools.backups import job_state
from tests.support.polling import wait_until
from tests.tools.backups.trees import clear_directory, read_files

KEEP_COUNT = 2
LONG_TEST_MARKS = [pytest.mark.long, pytest.mark.timeout(3600)]


class BackupStateMachine:
    """Each step changes the sources, the state or the destination, and then starts a backup."""

    def __init__(self, job, mount_tmpfs, seed):
        self.job, self.random = job, random.Random(seed)
        self.volume, self.uploads = job.source.with_name("volume"), job.source / "uploads"
        mount_tmpfs(self.volume)
        self.uploads.mkdir()
        self.mount_volume()
        self.write_files(job.source, range(24))
        self.write_files(self.uploads, range(6))
        self.intact_files = None
        """While the sources have lost data, the files that they held before."""
        self.expected_files = None
        self.outcome_counts = Counter()

    def run(self, step_count):
        steps = [
            self.edit_files,
            self.unmount_volume,
            self.empty_source,
            self.encrypt_files,
            self.repair_source,
            self.accept_loss,
            self.delete_state,
            self.fill_destination,
            self.kill_backup,
        ]
        self.run_backup()
        # Shuffled rounds, so that a short run has every kind of step too.
        pending_steps = []
        for _ in range(step_count):
            pending_steps = pending_steps or self.random.sample(steps, len(steps))
            step = pending_steps.pop()
            print(step.__name__)
            step()
            self.check_default_restore()
        print(dict(self.outcome_counts))

    def edit_files(self):
        directory = self.job.source
        self.write_files(directory, [self.random.randrange(24), self.random.randrange(24)])
        if not self.intact_files:
            (directory / f"page{self.random.randrange(22, 24)}.txt").unlink(missing_ok=True)
        self.run_backup()

    def unmount_volume(self):
        if self.uploads.is_mount():
            self.save_intact_files()
            subprocess.check_call(["umount", self.uploads])
        self.run_backup()

    def empty_source(self):
        self.save_intact_files()
        for path in filter(lambda path: path.is_file(), self.job.source.rglob("*")):
            path.unlink() if self.random.random() < 0.8 else path.write_bytes(b"")
        self.run_backup()

    def encrypt_files(self):
        self.save_intact_files()
        suffix = self.random.choice(["", ".locked"])
        for name, content in read_files(self.job.source).items():
            (path := self.job.source / name).write_bytes(self.random.randbytes(len(content)))
            path.rename(path.with_suffix(suffix or path.suffix))
        self.run_backup()

    def repair_source(self):
        self.restore_intact_files()
        self.run_backup()

    def accept_loss(self):
        """The operator deletes most files on purpose, and accepts that."""
        self.restore_intact_files()
        self.write_files(self.job.source / "archive", range(60))
        self.run_backup()
        self.save_intact_files()
        clear_directory(self.job.source / "archive")
        self.run_backup()
        overrides.accept(self.job.create_context(), "site")
        self.intact_files, self.expected_files = None, read_files(self.job.source)
        self.check_default_restore()
        self.run_backup()

    def delete_state(self):
        self.job.instance.delete_state()
        self.check_default_restore()
        self.run_backup()

    def fill_destination(self):
        filler_file = self.job.destination / "filler"
        filler_file.write_bytes(bytes(psutil.disk_usage(str(filler_file.parent)).free - 20_000))
        (large_file := self.job.source / "large.log").write_bytes(self.random.randbytes(200_000))
        entries = run_backups(self.job.create_context(), "site", interactive=True)
        assert [e.data["outcome"] for e in entries if e.action == "backup"] == ["failed"]
        self.outcome_counts["failed"] += 1
        large_file.unlink()
        filler_file.unlink()

    def kill_backup(self):
        """The killed run may have finished its version, so either state may be the default."""
        self.write_files(self.job.source, [0])
        ctx = self.job.create_context()
        run_count = job_state.load(ctx, ctx.config.backups[0]).run_count
        process = self.job.instance.start_cli("backup", "site", stdout=subprocess.DEVNULL)
        while (
            process.poll() is None
            and job_state.load(ctx, ctx.config.backups[0]).run_count == run_count
        ):
            time.sleep(0.002)
        time.sleep(self.random.random() * (1.2 if self.job.backend_keys else 0.06))
        children = []
        with suppress(psutil.Error):
            psutil.Process(process.pid).suspend()
            children = psutil.Process(process.pid).children()
        process.kill()
        self.outcome_counts["killed"] += process.wait() < 0
        for child in children if self.random.random() < 0.5 else ():
            with suppress(psutil.Error):
                child.kill()
        wait_until(lambda: not any(child.is_running() for child in children))
        self.job.restore_into_empty_directory()
        source_files = read_files(self.job.source)
        if not self.intact_files and read_files(self.job.restored_source) == source_files:
            self.expected_files = source_files

    def run_backup(self):
        outcome = self.job.create_backup().data["outcome"]
        assert outcome == ("doubted" if self.intact_files else "complete")
        self.outcome_counts[outcome] += 1
        if not self.intact_files:
            self.expected_files = read_files(self.job.source)
        version_counts = Counter(entry.version.origin for entry in self.job.list_versions())
        ctx = self.job.create_context()
        assert (
            version_counts[job_state.load(ctx, ctx.config.backups[0]).origin] <= 2 * KEEP_COUNT + 1
        )

    def check_default_restore(self):
        self.job.restore_into_empty_directory()
        assert read_files(self.job.restored_source) == self.expected_files

    def save_intact_files(self):
        self.intact_files = self.intact_files or read_files(self.job.source)

    def restore_intact_files(self):
        if not self.intact_files:
            return
        if not self.uploads.is_mount():
            self.mount_volume()
        for name in read_files(self.job.source):
            (self.job.source / name).unlink()
        for name, content in self.intact_files.items():
            (self.job.source / name).write_bytes(content)
        self.intact_files = None

    def mount_volume(self):
        subprocess.check_call(["mount", "--bind", self.volume, self.uploads])

    def write_files(self, directory, indexes):
        directory.mkdir(exist_ok=True)
        for index in indexes:
            (directory / f"page{index}.txt").write_text(f"{self.random.random()}\n" * 40)


@pytest.mark.parametrize(
    ("backend", "seed", "step_count"),
    [
        ("archive", 1, 9),
        ("restic", 2, 2),
        *(pytest.param("archive", seed, 270, marks=LONG_TEST_MARKS) for seed in (2, 3, 4)),
        *(pytest.param("restic", seed, 45, marks=LONG_TEST_MARKS) for seed in (2, 3)),
    ],
)
def test_default_restore_equals_last_non_suspect_source(
    job, mount_tmpfs, backend, seed, step_count
):
    mount_tmpfs(job.destination, "12m")
    if backend == "restic":
        job.use_restic()
    job.configure(keep=KEEP_COUNT)
    BackupStateMachine(job, mount_tmpfs, seed).run(step_count)
