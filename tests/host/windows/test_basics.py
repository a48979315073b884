"""Tests the Windows implementation of the clock, locks, processes, events and the home."""

import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing

import psutil
import pytest

from autoops.errors import HostError
from autoops.home import Home
from autoops.host import commands, local_notify, paths, process_identity
from autoops.host.access import get_unsafe_executable_reason
from autoops.host.clock import Clock
from autoops.host.directory_events import DirectoryWatcher
from autoops.host.locks import LockManager
from autoops.model import Status
from tests.host.windows.service_support import modifies_host
from tests.support.instance import build_checks_config
from tests.support.platforms import IS_WINDOWS, requires_native_windows, requires_windows
from tests.support.polling import wait_until
from tests.support.processes import build_python_command

if IS_WINDOWS:
    import win32evtlog

    from autoops.host.windows import acls, firewall_policy
    from autoops.host.windows.jobs import JobObject

pytestmark = requires_windows

SLEEP_COMMAND = [sys.executable, "-c", "import time; time.sleep(120)"]
USERS_WRITE_ACE = "(A;OICI;FW;;;BU)"


def test_clock_is_consistent_across_processes():
    start_time = Clock().now()
    source = "from autoops.host.clock import Clock; n = Clock().now(); print(n.boot_id, n.uptime_s)"
    command = build_python_command(source, with_site_packages=True)
    boot_id, uptime_s = commands.run(command, timeout_s=60).stdout.split()
    assert boot_id == start_time.boot_id
    assert start_time.uptime_s <= float(uptime_s) <= Clock().now().uptime_s


def test_is_locked_does_not_fail_concurrent_acquire(tmp_path):
    locks, stop_event = LockManager(tmp_path / "locks"), threading.Event()

    def poll_lock():
        while not stop_event.is_set():
            locks.is_locked("a")

    threading.Thread(target=poll_lock, daemon=True).start()
    try:
        for _ in range(100):
            with locks.acquire("a") as first, locks.acquire("a") as second:
                assert (first, second, locks.is_locked("a"), locks.is_locked("b")) == (1, 0, 1, 0)
    finally:
        stop_event.set()


def test_exited_process_with_open_handle_is_dead(instance):
    child = instance.spawn_process(SLEEP_COMMAND)
    identity = process_identity.get_identity(child.pid)
    assert identity.is_alive()
    child.kill()
    child.wait()
    wait_until(identity.is_known_dead)


def test_job_terminate_kills_grandchildren():
    job = JobObject.create()
    source = f"import subprocess; print(subprocess.Popen({SLEEP_COMMAND}).pid, flush=True)"
    with job.start_process(build_python_command(source), stdout=subprocess.PIPE) as parent:
        orphan = process_identity.get_identity(int(parent.stdout.readline()))
    assert orphan.pid in job.list_pids()
    job.terminate()
    wait_until(orphan.is_known_dead)


def test_named_job_reopens_while_child_has_handle():
    name = f"autoops-test-{uuid.uuid4()}"
    assert JobObject.open(name) is None
    with JobObject.create(name) as job:
        child = job.start_process(SLEEP_COMMAND, share_handle=True)
    with JobObject.open(name) as reopened_job:
        reopened_job.terminate(7)
    assert child.wait(60) == 7


@modifies_host
def test_firewall_policy_is_read_from_registry():
    import winreg

    path = r"SOFTWARE\Policies\Microsoft\WindowsFirewall\StandardProfile"
    if "Standard" in firewall_policy.read_group_policy():
        pytest.skip("this machine has such a policy of its own")
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        try:
            winreg.SetValueEx(key, "EnableFirewall", 0, winreg.REG_DWORD, 1)
            winreg.SetValueEx(key, "Note", 0, winreg.REG_SZ, "no number")
            assert firewall_policy.read_group_policy()["Standard"] == {"enablefirewall": 1}
        finally:
            winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path)


def test_run_does_not_search_working_directory(tmp_path, monkeypatch):
    (tmp_path / "planted.bat").write_text("@echo planted")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HostError, match="planted"):
        commands.run(["planted"], timeout_s=60)
    assert commands.run([r".\planted"], timeout_s=60).stdout.strip() == "planted"


def test_run_batch_file_rejects_shell_metacharacters(tmp_path):
    (tmp_path / "echo.cmd").write_text("@echo %1")
    with pytest.raises(HostError, match="batch file"):
        commands.run([tmp_path / "echo.cmd", "a&whoami"], timeout_s=60)


def test_watch_with_root_covers_whole_tree(tmp_path):
    (tmp_path / "sub").mkdir()
    changed_paths = set()
    with closing(DirectoryWatcher(lambda changed: changed_paths.update(changed or ()))) as events:
        assert not events.watch(str(tmp_path / "absent"))
        assert events.watch(str(tmp_path / "sub"), root=str(tmp_path))
        (tmp_path / "日本語").touch()
        wait_until(lambda: str(tmp_path / "日本語") in changed_paths)


def test_watch_recreated_directory_reports_changes(tmp_path):
    directory, changed_paths = tmp_path / "logs", set()
    directory.mkdir()
    with closing(DirectoryWatcher(lambda changed: changed_paths.update(changed or ()))) as events:
        events.watch(str(directory))
        directory.rename(tmp_path / "old")
        directory.mkdir()
        events.watch(str(directory))
        (directory / "new").touch()
        wait_until(lambda: str(directory / "new") in changed_paths)


@pytest.mark.parametrize("code_page", ["cp437", "cp932", "cp1252"])
def test_cli_output_supports_legacy_code_page(instance, tmp_path, code_page):
    unicode_path = tmp_path / "junk/é ソ 한 😀"
    unicode_path.parent.mkdir()
    unicode_path.write_text("x")
    instance.write_config(
        f"{build_checks_config()}[[cleanup]]\npath = '{unicode_path.parent}'\nolder_than = '0'\n"
    )
    instance.env["PYTHONIOENCODING"] = code_page
    assert "delete" in instance.run_cli("cleanup", "--dry-run").stdout
    # PowerShell decodes a pipe with the console's code page, which preserves only ASCII.
    assert instance.run_cli("cleanup", "--dry-run", "--json").stdout.isascii()
    assert instance.run_json("cleanup")["actions"][0]["data"]["deleted"] == [str(unicode_path)]


@pytest.fixture
def system_home(tmp_path, monkeypatch):
    if not paths.is_admin():
        pytest.skip("needs an administrator")
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    return paths.get_default_home()


def test_home_owned_by_other_user_is_rejected(system_home, monkeypatch):
    system_home.data_dir.mkdir()
    monkeypatch.setattr(acls, "is_trusted", lambda sid: False)
    with pytest.raises(HostError, match="move it away"):
        paths.verify_home_ownership(system_home, write=False)


@requires_native_windows("Wine keeps no access lists")
def test_create_home_restricts_user_writable_directory(system_home):
    acls.create_directory(system_home.data_dir, acls.build_private_sddl(USERS_WRITE_ACE))
    system_home.config_file.touch()
    paths.create_home(system_home)
    for path in (system_home.data_dir, system_home.config_file, system_home.private_dir):
        assert acls.FileSecurity.from_path(path).find_untrusted_sid(0xFFFF_FFFF) is None


@requires_native_windows("Wine keeps no access lists")
def test_create_home_is_private_under_writable_parent(tmp_path):
    acls.create_directory(tmp_path / "open", acls.build_private_sddl(USERS_WRITE_ACE))
    paths.create_home(home := Home.from_directory(tmp_path / "open/home"))
    assert acls.FileSecurity.from_path(home.data_dir).find_untrusted_sid(0xFFFF_FFFF) is None


def test_world_writable_program_is_untrusted(tmp_path):
    (script := tmp_path / "check.cmd").touch()
    assert not get_unsafe_executable_reason(script)
    acls.set_protected_dacl(script, acls.build_private_sddl("(A;;FA;;;WD)"))
    assert f"can change {script}" in get_unsafe_executable_reason(script)


@requires_native_windows("Wine's Event Log keeps nothing")
def test_write_system_log_writes_application_event():
    text = f"test {uuid.uuid4()} é 日本語"
    assert local_notify.write_system_log(Status.OK, text)
    read_flags = win32evtlog.EVENTLOG_BACKWARDS_READ | win32evtlog.EVENTLOG_SEQUENTIAL_READ

    def read_latest_events():
        log = win32evtlog.OpenEventLog(None, "Application")
        return [event.StringInserts for event in win32evtlog.ReadEventLog(log, read_flags, 0)]

    wait_until(lambda: (text,) in read_latest_events())


@requires_native_windows("Wine ignores the limit")
def test_job_enforces_memory_limit():
    with JobObject.create(memory_limit_bytes=100_000_000) as job:
        child = job.start_process(
            build_python_command("bytearray(200_000_000)"), stderr=subprocess.PIPE
        )
        assert b"MemoryError" in child.communicate(timeout=60)[1]


@requires_native_windows("Wine's clock since boot is the outer machine's")
def test_clock_uptime_matches_boot_time():
    assert Clock().now().uptime_s == pytest.approx(time.time() - psutil.boot_time(), abs=600)
