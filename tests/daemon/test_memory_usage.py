"""The daemon's memory use, and the modules that it must not import."""

import os
import re
import sys
import tracemalloc

import psutil
import pytest

from autoops import codec
from autoops.base import evidence_format
from autoops.base.action import AttemptBudget
from autoops.base.playbook import Plan
from autoops.host import processes
from autoops.incidents import lifecycle
from autoops.model import ActionEffect, ActionStatus, AuditEntry, Finding, Status
from autoops.skills.incident_response import responder
from autoops.tools import registry
from tests.support.instance import build_checks_config
from tests.support.marker_action import MarkerAction
from tests.support.polling import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux re-executes the daemon")

LARGE_MODULES = {
    *("click", "rich", "jinja2", "apprise", "tarfile", "gzip"),
    *("ssl", "http.client", "urllib.request", "email", "asyncio", "logging", "concurrent.futures"),
}
LARGE_LIBRARIES = re.compile(r"lib(?:crypto|ssl)\b")


def read_daemon_imports(trace):
    """Return the modules imported after the re-exec. Each interpreter start writes a heading."""
    last_start = trace.read_text().rpartition("imported package")[2]
    return set(re.findall(r"^import time:.*\| +(\S+)$", last_start, re.MULTILINE))


@linux_only
@pytest.mark.parametrize(
    "drills",
    [
        pytest.param(["stress_memory", "fill_disk", "tamper_files"], id="some"),
        pytest.param([], id="all", marks=pytest.mark.long),
    ],
)
def test_daemon_drills_and_alerts_import_no_large_module(instance, receiver, tmp_path, drills):
    instance.write_config(f'[notify]\nurls = ["{receiver.url}"]\n')
    trace = tmp_path / "imports"
    with trace.open("w") as file:
        instance.env["PYTHONPROFILEIMPORTTIME"] = "1"
        daemon = instance.start_cli("run", stderr=file)
        del instance.env["PYTHONPROFILEIMPORTTIME"]
    wait_until(lambda: "autoops.tools.files.check" in read_daemon_imports(trace))
    instance.run_cli("drill", *drills)
    assert not LARGE_MODULES & read_daemon_imports(trace)
    mapped_paths = " ".join(mapping.path for mapping in psutil.Process(daemon.pid).memory_maps())
    assert not LARGE_LIBRARIES.search(mapped_paths)


@linux_only
def test_daemon_exec_preserves_pid_name_and_options(instance):
    instance.write_config(build_checks_config())
    daemon = psutil.Process(instance.start_daemon("--dry-run").pid)
    assert daemon.name() == "autoops"
    assert daemon.cmdline()[-3:] == ["--watch-only", "--home", str(instance.directory)]


def test_evidence_filtering_retains_no_memory():
    tracemalloc.start()
    try:
        for index in range(100):
            evidence = {"last_error": f"request {index} failed: " + "no route to host " * 10}
            assert evidence_format.omit_summarized_evidence("web has crashed", evidence) == evidence
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 50_000


def test_repair_long_audit_log_uses_bounded_memory(instance, tmp_path, monkeypatch):
    ctx, action, block_counts = instance.open_context(""), MarkerAction(tmp_path / "web"), []
    monkeypatch.setattr(registry, "get_plans", lambda *_: [Plan(action)])
    monkeypatch.setattr(
        MarkerAction, "get_budget", lambda *_: AttemptBudget(max_attempts=1000, window_s=600)
    )
    for index in range(200):
        entry_fields = (
            "rules",
            "mark",
            ActionEffect.REVERSIBLE,
            action.get_targets(ctx),
            "mark web",
            "",
            ActionStatus.DONE,
        )
        ctx.store.audit_log.add(
            AuditEntry(str(index), ctx.now(), *entry_fields), f"mark path:{action.path}"
        )
    incident = lifecycle.open_incident(
        Finding("services", "web", "x", Status.CRITICAL, "x"), ctx.now(), None
    )
    ctx.store.incidents.save(incident)

    def decode(body, value_type, original_decode=codec.decode):
        if value_type is AuditEntry:
            block_counts.append(sys.getallocatedblocks())
        return original_decode(body, value_type)

    monkeypatch.setattr(codec, "decode", decode)
    assert [entry.result for entry in responder.respond_to_incident(ctx, incident.id).entries] == [
        ActionStatus.DONE
    ]
    # Once for the budget, and once for the list of recent changes.
    assert max(block_counts[190] - block_counts[10], block_counts[390] - block_counts[210]) < 500


def test_audit_log_pagination_yields_each_entry_once(instance, clock):
    ctx = instance.open_context("", clock=clock)
    for index in range(100):
        clock.sleep(1 if index % 45 == 5 else 0)
        entry_fields = (
            "rules",
            "mark",
            ActionEffect.DISRUPTIVE,
            (),
            "mark web",
            "",
            ActionStatus.DONE,
        )
        ctx.store.audit_log.add(AuditEntry(str(index), ctx.now(), *entry_fields))
    entries = ctx.store.audit_log.iter_since(ctx.store.audit_log.get("5").at.wall)
    assert [int(entry.id) for entry in entries] == list(range(5, 100))


def test_second_daemon_is_refused_with_running_pid(instance):
    instance.write_config(build_checks_config())
    daemon = instance.start_daemon()
    assert (
        f"error: autoops is already running (process {daemon.pid})"
        in instance.run_cli("run", exit_code=1).stderr
    )


@linux_only
def test_process_info_matches_psutil(instance, tmp_path):
    program = tmp_path / "a-name-of-more-than-fifteen-bytes"
    program.symlink_to(sys.executable)
    child = instance.spawn_process([program, "-c", "import time; time.sleep(60)", "two words"])
    psutil_process = psutil.Process(child.pid)
    assert processes.get_summary(child.pid) == processes.ProcessSummary(
        child.pid, psutil_process.name(), psutil_process.username()
    )
    assert processes.get_command_line(child.pid) == psutil_process.cmdline()
    sizes = {process.pid: size for process, size in processes.list_top_memory(100_000)}
    assert sizes[os.getpid()] == pytest.approx(psutil.Process().memory_info().rss, rel=0.2)
    child.kill()
    child.wait()
    assert (processes.get_summary(child.pid), processes.get_command_line(child.pid)) == (None, [])
