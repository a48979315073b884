"""Tests that commands leave no processes, threads or descriptors, and respect resource limits."""

import subprocess
import sys
import textwrap
import threading

import psutil
import pytest

from autoops import guard
from autoops.errors import HostError
from autoops.host import commands
from autoops.host.process_identity import get_identity
from autoops.model import ActionStatus
from autoops.skills.monitoring import check_runner
from autoops.tools.plugins.actions import RunRepairCommand
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

pytestmark = requires_linux("it uses sh, setsid and rlimits")

# The file `pid` appears once the descendant is in its final session and environment.
DESCENDANT = "sh -c 'echo $$ >pid.new; mv pid.new pid; exec sleep 600'"
AWAIT_DESCENDANT = "until [ -e pid ]; do sleep 0.01; done"


def wait_until_descendant_exits(directory):
    pid = int((directory / "pid").read_text())
    wait_until(lambda: not get_identity(pid))


@pytest.mark.parametrize(
    "launcher", ["", "timeout 600", "setsid", "env -i timeout 600", "env -i setsid"]
)
def test_run_kills_descendants_on_exit(tmp_path, monkeypatch, launcher):
    monkeypatch.setattr(commands, "_OUTPUT_TIMEOUT_S", 0.05)
    threads = set(threading.enumerate())
    script = f"{launcher} {DESCENDANT} & {AWAIT_DESCENDANT}; echo OK"
    assert commands.run(["sh", "-c", script], timeout_s=60, directory=tmp_path).stdout == "OK\n"
    wait_until_descendant_exits(tmp_path)
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_run_closes_pipes_inherited_by_descendant(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_OUTPUT_TIMEOUT_S", 0.05)
    descriptor_count = psutil.Process().num_fds()
    commands.run(["sh", "-c", "sleep 600 &"], timeout_s=60)
    wait_until(lambda: psutil.Process().num_fds() <= descriptor_count)


@pytest.mark.parametrize("may_daemonize", [False, True])
def test_timeout_kills_detached_descendants(tmp_path, monkeypatch, may_daemonize):
    def expire_once_started(process, timeout, real_wait=subprocess.Popen.wait):
        wait_until((tmp_path / "pid").exists)
        return real_wait(process, min(timeout, 0.01))

    monkeypatch.setattr(subprocess.Popen, "wait", expire_once_started)
    command = ["sh", "-c", f"(setsid {DESCENDANT} >/dev/null 2>&1 &); timeout 600 sleep 600"]
    with pytest.raises(HostError, match="did not finish"):
        commands.run(command, timeout_s=60, directory=tmp_path, may_daemonize=may_daemonize)
    wait_until_descendant_exits(tmp_path)


def test_kill_skips_session_with_reused_pid():
    group = commands.ProcessGroup(["true"], env=commands.build_base_environment())
    group.leader.wait()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as unrelated:
        group.leader.pid = unrelated.pid
        group.kill()
    assert unrelated.returncode == 0


def test_run_may_daemonize_keeps_stdout_writable(instance, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_OUTPUT_TIMEOUT_S", 0.05)
    daemon = "until [ -e go ]; do sleep 0.01; done; seq 100000 && touch written"
    command = ["sh", "-c", f"({daemon}) & echo started"]
    result = commands.run(command, timeout_s=60, directory=tmp_path, may_daemonize=True)
    assert result.stdout == "started\n"
    (tmp_path / "go").touch()
    wait_until((tmp_path / "written").exists)


@pytest.mark.parametrize("name", ["network", "logs", "files", "self", "firewall"])
def test_repair_runs_for_plugin_with_built_in_check_name(instance, name):
    ctx = instance.open_context(
        f'[[check]]\nname = "{name}"\ncommand = ["sh", "-c", "exit 2"]\n'
        'repair_command = ["touch", "repaired"]'
    )
    with ctx.locks.acquire(check_runner.get_check_lock_name(name), timeout_s=0):
        assert guard.execute_action(ctx, RunRepairCommand(name), "test").result is ActionStatus.DONE
    assert (instance.directory / "repaired").exists()


def run_python_with_limits(limits, source, *arguments):
    command = ["prlimit", f"--nofile={limits}", sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.check_output([*command, *arguments], text=True).split()


def test_soft_descriptor_limit_is_raised_for_autoops_only(instance):
    source = """
        import sys
        from pathlib import Path
        from autoops.home import Home
        from autoops.host import commands, descriptors
        from autoops.daemon import crash_recovery
        from autoops.daemon.config_reloader import ConfigReloader
        home = Home.from_directory(Path(sys.argv[1]))
        reloader = ConfigReloader(home, last_good=False, watch_only=False)
        crash_recovery.open_recovered_context(home, reloader)
        child = commands.run(["sh", "-c", "ulimit -n"], timeout_s=60, may_daemonize=True)
        print(descriptors.get_usage().limit, child.stdout)
    """
    assert run_python_with_limits("100:500", source, instance.directory) == ["500", "100"]


def test_process_watches_reserve_descriptors_for_alerts(instance):
    source = """
        import os, sys
        from pathlib import Path
        from autoops.context import open_context
        from autoops.home import Home
        from autoops.host import commands
        from autoops.host.daemons import ProcessExitWatcher
        from autoops.host.process_identity import get_identity
        from autoops.tools.self_check.check import SelfCheck
        check = SelfCheck(open_context(Home.from_directory(Path(sys.argv[1]))))
        events = ProcessExitWatcher()
        print(len(check.run_check().findings))
        while events.watch(get_identity(os.getpid()), print):
            pass
        print(check.run_check().findings[0].kind, commands.run(["true"], timeout_s=60).exit_code)
    """
    assert run_python_with_limits("200:200", source, instance.directory) == [
        "0",
        "descriptors_low",
        "0",
    ]


@pytest.mark.parametrize("other_watch_count", [0, 260])
def test_directory_watcher_reserves_inotify_watches_for_other_programs(tmp_path, other_watch_count):
    set_limit = 'echo 300 >/proc/sys/user/max_inotify_watches && exec "$@"'
    namespace_prefix = ["unshare", "--user", "--map-root-user", "sh", "-c", set_limit, "sh"]
    if subprocess.run([*namespace_prefix, "true"]).returncode:
        pytest.skip("needs a user namespace")
    source = """
        import os, sys
        from inotify_simple import INotify, flags
        from autoops.host.directory_events import DirectoryWatcher
        other, events = INotify(), DirectoryWatcher(lambda _: None)
        names = list(map(str, range(400)))
        for name in names:
            os.mkdir(name)
        for name in names[: int(sys.argv[1])]:
            other.add_watch(name, flags.MODIFY)
        for _ in range(2):
            watched_count = sum(map(events.watch, names))
        other.add_watch(".", flags.MODIFY)
        print(watched_count)
    """
    command = [
        *namespace_prefix,
        sys.executable,
        "-c",
        textwrap.dedent(source),
        str(other_watch_count),
    ]
    assert int(subprocess.check_output(command, cwd=tmp_path)) == (20 if other_watch_count else 75)
