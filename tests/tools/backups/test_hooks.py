import os
import platform
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
from msgspec.structs import replace

from autoops import guard
from autoops.model import RULES_CALLER
from autoops.state import pauses
from autoops.tools.backups import hooks
from autoops.tools.backups.actions.create_backup import CreateBackup
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hooks are shell commands")


def configure_hooks(job, before="true", after="true", **keys):
    """Configure hooks that log their calls. Return a function that reads the log."""
    log_path = job.source.with_name("hooks.log")
    log_path.touch()
    job.configure(
        before_command=["sh", "-c", f"echo before >>{log_path}; {before}"],
        after_command=["sh", "-c", f"echo $AUTOOPS_BACKUP_OUTCOME >>{log_path}; {after}"],
        **keys,
    )
    return lambda: log_path.read_text().split()


def test_hooks_enclose_only_backup_and_skip_dry_run(job):
    dump_path = job.source.with_name("dump")
    read_log = configure_hooks(job, f"date >{dump_path}", f"rm {dump_path}", sources=[dump_path])
    assert {entry.result for entry in job.run_routine(write=False).values()} == {"dry_run"}
    assert read_log() == []
    entries = job.run_routine()
    assert list(entries) == ["before-backup", "backup", "after-backup", "trial-restore"]
    assert (read_log(), job.list_states()) == (["before", "complete"], ["complete"])


@pytest.mark.parametrize(("ending", "reason"), [("exit 4", "with 4"), ("sleep 60", "in 1")])
def test_failed_before_command_fails_backup_and_runs_after_command(job, ending, reason):
    before = f"echo denied: password=hunter2secret; {ending}"
    read_log = configure_hooks(job, before, hook_timeout="1s")
    job.run_routine()
    summary = job.get_finding().summary
    assert reason in summary
    assert "denied" in summary
    assert "hunter2secret" not in summary
    assert (read_log(), job.list_archives()) == (["before", "failed"], [])


def test_failed_after_command_is_finding_and_keeps_version(job):
    configure_hooks(job, after="echo busy >&2; exit 1")
    job.run_routine()
    assert job.list_states() == ["complete"]
    summaries = {finding.subject: finding.summary for finding in job.list_findings()}
    assert "busy" in summaries["site:after_command"]
    configure_hooks(job)
    job.run_routine()
    assert "site:after_command" not in [finding.subject for finding in job.list_findings()]


def test_missing_after_program_prevents_before_command(job):
    job.configure(before_command=["touch", job.source / "ran"], after_command=["no-such-program"])
    assert "after_command" in job.run_routine()["before-backup"].detail
    assert not (job.source / "ran").exists()


def test_repair_runs_hooks(job):
    read_log = configure_hooks(job)
    guard.execute_action(job.create_context(), CreateBackup("site", is_repair=True), "test")
    assert read_log() == ["before", "complete"]


def test_destination_mounted_by_hooks_is_pruned_tested_and_not_reported(job, mount_tmpfs):
    mount_tmpfs(disk := job.source.with_name("disk"))
    before, after = f"mount --bind {disk} {job.destination}", f"umount {job.destination}"
    configure_hooks(job, before, after, keep=1)
    assert job.list_findings() == ()
    assert job.run_routine()["trial-restore"].result == "done"
    assert job.modify_and_run()["prune-backups"].result == "done"
    assert (len(list(disk.glob("*.tar.zst"))), job.list_findings()) == (1, ())


def test_destination_moved_by_hooks_is_pruned_tested_and_not_reported(job):
    job.destination.rename(disk := job.source.with_name("disk"))
    configure_hooks(job, f"mv {disk} {job.destination}", f"mv {job.destination} {disk}", keep=1)
    assert job.run_routine()["trial-restore"].result == "done"
    assert job.modify_and_run()["prune-backups"].result == "done"
    assert (len(list(disk.glob("*.tar.zst"))), job.list_findings()) == (1, ())


def test_restore_with_destination_unmounted_by_hooks_names_the_cause(job, monkeypatch):
    job.destination.rename(disk := job.source.with_name("disk"))
    before = f"mv -T {disk} {job.destination}"
    configure_hooks(job, before, f"mv {job.destination} {disk}; mkdir {job.destination}")
    job.create_backup()
    assert "not mounted" in job.restore_in_process().detail
    monkeypatch.setattr(platform, "node", lambda: "renamed")
    assert job.list_findings() == ()


def test_jobs_with_identical_hook_run_one_after_another(job):
    read_log = configure_hooks(job)
    ctx = job.create_context()
    other_job = replace(ctx.config.backups[0], name="other")
    with ThreadPoolExecutor(1) as pool:
        with hooks.lock_run(ctx, other_job):
            future = pool.submit(job.create_backup)
            wait_until(lambda: ctx.locks.is_locked("backup-hooks:site"))
            assert not wait([future], timeout=0.3).done
            assert read_log() == []
        assert future.result().result == "done"
    assert read_log() == ["before", "complete"]


@pytest.mark.host
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_runs_after_command_once(job, signal_name):
    pid_path = job.source.with_name("pid")
    read_log = configure_hooks(job, f"echo $$ >{pid_path}; exec sleep 60")
    process = job.instance.start_cli(
        "backup", "site", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: pid_path.exists() and pid_path.read_text())
    hook_process = psutil.Process(int(pid_path.read_text()))
    process.send_signal(getattr(signal, signal_name))
    process.wait(60)
    assert len(read_log()) == (1 if signal_name == "SIGKILL" else 2)
    job.instance.write_config("")
    for _ in range(2):
        job.instance.run_cli("cleanup", "temp")
        assert read_log() == ["before", "interrupted"]
    assert not hook_process.is_running() or hook_process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.host
def test_worker_timeout_runs_after_command_and_spares_started_process(job):
    pid_path = job.source.with_name("pid")
    with (job.source / "sparse").open("wb") as file:
        file.truncate(10**12)
    after = f"sleep 60 & echo $! >{pid_path}"
    read_log = configure_hooks(job, after=after, timeout="2s")
    job.run_routine(caller=RULES_CALLER)
    assert read_log() == ["before", "failed"]
    started_process = psutil.Process(int(pid_path.read_text()))
    assert started_process.status() != psutil.STATUS_ZOMBIE
    started_process.kill()


@pytest.mark.host
def test_daemon_runs_schedule_pauses_stopped_service_and_runs_hook_at_shutdown(job):
    pid_path = job.source.with_name("pid")
    with (job.source / "sparse").open("wb") as file:
        file.truncate(10**12)
    services = (
        '[[service]]\nname = "app"\n'
        f'command = ["sh", "-c", "echo $$ >{pid_path}; exec sleep 300"]\n'
        '[[service]]\nname = "other"\ncommand = ["sleep", "300"]\n'
    )
    job.instance.write_config(services)
    daemon = job.instance.start_daemon()
    wait_until(lambda: pid_path.exists() and pid_path.read_text())
    app_pid = int(pid_path.read_text())
    job.checks = ("services",)
    before = f"kill {app_pid}; sleep 2"
    read_log = configure_hooks(job, before, toml_prefix=services, schedule="1h")
    ctx = job.create_context()
    wait_until(lambda: ctx.locks.is_locked("backup-work:site"))
    assert [pause.subject for pause in pauses.list_active(ctx)] == ["app"]
    os.kill(daemon.pid, signal.SIGTERM)
    daemon.wait(60)
    assert read_log() == ["before", "interrupted"]
    assert (int(pid_path.read_text()), job.instance.list_incidents("app")) == (app_pid, [])
    assert not ctx.locks.is_locked("backup-work:site")


@pytest.mark.host
def test_backup_due_runs_due_job_once(job):
    read_log = configure_hooks(job, schedule="1h")
    for _ in range(2):
        assert job.instance.run_json("backup-due")["next_run_at"]["site"]
        assert read_log() == ["before", "complete"]
