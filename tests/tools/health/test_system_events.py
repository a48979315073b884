"""Unexpected reboots and OOM kills."""

import os
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.host import system_events
from autoops.host.types.system_events import OomKill, ShutdownRecord
from autoops.incidents import lifecycle
from autoops.model import CheckReport, Finding, Status
from autoops.tools.health.system_events import REPORT_DURATION_S, SystemEventMonitor
from tests.support.checks import DISABLED_THRESHOLDS_TOML
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

if sys.platform == "linux":
    from autoops.host.linux import boot_history, oom_reports

KERNEL_REPORT = (
    (
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,"
        "oom_memcg=/system.slice,task_memcg=/system.slice/{unit},task={name},pid={pid},uid=0"
    ),
    (
        "Memory cgroup out of memory: Killed process {pid} ({name}) total-vm:92084kB,"
        " anon-rss:30448kB, file-rss:2284kB, shmem-rss:0kB, UID:0 pgtables:116kB oom_score_adj:0"
    ),
)


class FakeOomMonitor:
    """Replaces the OOM monitor, because every concurrent test would see a real kill."""

    def __init__(self):
        self.kill_count, self.kernel_kills, self.oomd_kills = 7, [], []

    def add_kill(self, kill):
        self.kill_count += 1
        self.kernel_kills.append(kill)

    def read_kill_count(self):
        return self.kill_count

    def find_kernel_kills(self, kill_count):
        return self.kernel_kills[-kill_count:]

    def find_oomd_kills(self, since):
        return [kill for kill in self.oomd_kills if kill.timestamp >= since]

    def close(self):
        pass


@pytest.fixture
def oom_monitor(monkeypatch):
    monitor = FakeOomMonitor()
    monkeypatch.setattr(system_events, "OomMonitor", lambda: monitor)
    return monitor


@pytest.fixture
def ctx(instance, clock, oom_monitor):
    ctx = instance.open_context("", clock=clock)
    assert run_cycle(ctx) == CheckReport("health", "")
    return ctx


def run_cycle(ctx):
    with closing(SystemEventMonitor(ctx)) as events:
        return events.extend_report(CheckReport("health", ""), is_daemon=False)


def test_oom_kill_is_one_finding_that_expires(ctx, clock, oom_monitor):
    ctx.store.samples.add(clock.wall - 60, {"memory_percent": [97.0]})
    oom_monitor.add_kill(OomKill(clock.wall, process_name="java", pid=42, unit="app.service"))
    first_report, second_report = run_cycle(ctx), run_cycle(ctx)
    [finding] = first_report.findings
    assert "java (pid 42) in app.service" in finding.summary
    assert finding.evidence["peak_memory_percent_before"] == 97
    assert [change.kind for change in first_report.changes] == ["oom_kill"]
    assert ([f.summary for f in second_report.findings], second_report.changes) == (
        [finding.summary],
        (),
    )
    clock.sleep(REPORT_DURATION_S)
    assert not run_cycle(ctx).findings


def test_oom_kill_is_reported_without_the_kernel_log(ctx, oom_monitor):
    oom_monitor.kill_count += 1
    assert [finding.kind for finding in run_cycle(ctx).findings] == ["oom_kill"]


def test_oomd_kill_is_reported_once(ctx, clock, oom_monitor):
    oom_monitor.oomd_kills.append(OomKill(clock.wall + 1, "systemd-oomd", unit="app.service"))
    assert "systemd-oomd killed app.service" in run_cycle(ctx).findings[0].summary
    assert not run_cycle(ctx).changes


@pytest.mark.parametrize(
    ("subject", "unit", "is_same_cause"),
    [
        ("app", "app.service", True),
        ("app.service", "app.service", True),
        ("postgresql", "postgresql@15-main.service", True),
        ("worker", "autoops-40-1234.scope", True),
        ("app", "other.service", False),
    ],
)
@requires_linux("it names systemd units")
def test_oom_kill_is_attached_to_service_incident(ctx, oom_monitor, subject, unit, is_same_cause):
    crash_finding = Finding(
        "services", subject, "crashed", Status.CRITICAL, "", {"run": "boot:1.0:40"}
    )
    incident = lifecycle.open_incident(crash_finding, ctx.now())
    ctx.store.incidents.save(incident)
    oom_monitor.add_kill(OomKill(float(ctx.now().wall), process_name="java", pid=42, unit=unit))
    assert bool(run_cycle(ctx).findings) is not is_same_cause
    assert ("oom_kill" in ctx.store.incidents.get(incident.id).finding.evidence) is is_same_cause


@pytest.mark.parametrize(
    ("boot_end", "expected_kinds"),
    [
        (ShutdownRecord(is_clean=False), ["unexpected_reboot"]),
        (ShutdownRecord(is_clean=True), []),
        (None, []),
    ],
)
def test_only_an_unclean_reboot_is_a_finding(
    ctx, clock, oom_monitor, monkeypatch, boot_end, expected_kinds
):
    monkeypatch.setattr(system_events, "find_last_shutdown", lambda _: boot_end)
    clock.reboot()
    oom_monitor.kill_count = 0
    report = run_cycle(ctx)
    assert [finding.kind for finding in report.findings] == expected_kinds
    assert [change.kind for change in report.changes] == ["reboot"]
    assert not run_cycle(ctx).changes


@requires_linux("it parses the kernel's log")
@given(st.text("ab ()=,:-/", min_size=1, max_size=15), st.integers(1, 2**22))
def test_parse_kernel_kills_extracts_process_and_unit(name, pid):
    lines = [line.format(name=name, pid=pid, unit="app.service") for line in KERNEL_REPORT]
    expected = OomKill(1.0, "the OOM killer", name, pid, "app.service", 33517568, "/system.slice")
    assert oom_reports.parse_kernel_kills((1.0, line) for line in lines) == [expected]


@requires_linux("it reads pstore")
def test_pstore_provides_reboot_cause_unless_stale(tmp_path, monkeypatch, clock):
    monkeypatch.setattr(boot_history, "_PSTORE_DIRECTORIES", (tmp_path,))
    monkeypatch.setattr(boot_history, "_read_journal", lambda _: ShutdownRecord(is_clean=False))
    monkeypatch.setattr(boot_history, "_WATCHDOG_DIRECTORY", tmp_path)
    panic = "Kernel panic - not syncing: Fatal exception"
    (dump := tmp_path / "dmesg-efi-1").write_text(f"Panic#1 Part1\n<0>[ 12.5] {panic}\n")
    clock.step_wall_clock(-60)
    assert boot_history.find_last_shutdown(clock.now()).cause == panic
    os.utime(dump, (0, 0))
    assert boot_history.find_last_shutdown(clock.now()).cause == ""


@pytest.mark.host
@pytest.mark.parametrize("storage", ["persistent", "volatile"])
def test_crash_is_an_incident_and_requested_reboot_is_not(host, storage):
    host.write_file("/etc/systemd/journald.conf.d/storage.conf", f"[Journal]\nStorage={storage}\n")
    host.run_shell(
        "rm -rf /var/log/journal/*; systemctl restart systemd-journald; journalctl --flush"
    )
    host.write_config(build_checks_config("health") + DISABLED_THRESHOLDS_TOML)
    host.run_cli("cycle", "monitoring", exit_code=None)
    host.reboot()
    host.run_cli("cycle", "monitoring", exit_code=None)
    assert host.run_json("incidents") == []
    assert "rebooted on request" in host.run_shell("cat /var/log/autoops/ops-*.log")

    init_pid = host.machine.get_init_pid()
    host.run_shell("echo last words | systemd-cat -t app; journalctl --sync")
    host.run("systemctl", "reboot", "--force", "--force", exit_code=None)
    wait_until(lambda: host.machine.get_init_pid() != init_pid and host.machine.is_booted(), 180)
    for _ in range(2):
        host.run_cli("cycle", "monitoring", exit_code=None)
    [incident] = host.run_json("incidents")
    assert (incident["kind"], len(incident["actions"])) == ("unexpected_reboot", 1)
    assert ("app: last words" in incident["evidence"].get("last_lines", ())) is (
        storage == "persistent"
    )
