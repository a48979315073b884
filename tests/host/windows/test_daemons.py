"""`command` services in their Job Objects."""

import json
import os
import sys
import threading
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from autoops import codec
from autoops.errors import HostError
from autoops.host import commands, daemons
from autoops.host.daemons import DaemonRecord, LaunchSpec, ProcessExitWatcher
from autoops.model import IncidentState
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_windows
from tests.support.polling import wait_until

pytestmark = requires_windows

PARENT_SCRIPT = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
print(child.pid, flush=True)
time.sleep(120)
"""
SPAWN_SCRIPT = """
import sys
from autoops import codec
from autoops.host import daemons
print(codec.encode(daemons.spawn(codec.decode(sys.argv[1], daemons.LaunchSpec), lambda _: None)))
"""


@pytest.fixture
def launch_spec(instance, tmp_path):
    """Depends on `instance`, which kills the processes that remain in the directory."""
    return LaunchSpec(
        "worker", (sys.executable, "-c", PARENT_SCRIPT), tmp_path, {}, None, tmp_path / "out"
    )


def wait_for_output(spec):
    return wait_until(lambda: spec.output_path.read_text().strip())


def spawn_from_subprocess(spec):
    result = commands.run([sys.executable, "-c", SPAWN_SCRIPT, codec.encode(spec)], timeout_s=60)
    return codec.decode(result.stdout, DaemonRecord)


def test_daemon_outlives_spawner_and_stop_kills_all_processes(launch_spec):
    daemon = spawn_from_subprocess(launch_spec)
    child_pid = int(wait_for_output(launch_spec))

    assert {daemon.leader.pid, child_pid} <= set(daemons.list_pids(daemon))
    assert daemons.find_daemon(launch_spec.output_path) == daemon

    daemons.stop(daemon, 0.2)

    assert not daemon.leader.is_alive()
    assert not psutil.pid_exists(child_pid)


def test_stop_after_leader_crash_kills_orphans(launch_spec):
    daemon = spawn_from_subprocess(launch_spec)
    child_pid = int(wait_for_output(launch_spec))
    psutil.Process(daemon.leader.pid).kill()
    wait_until(lambda: not daemon.leader.is_alive())

    daemons.stop(daemon, 0.2)

    assert not psutil.pid_exists(child_pid)


def test_daemon_child_cannot_break_away_from_job(launch_spec):
    source = f"""
import subprocess, time
command = {list(launch_spec.command)}
try:
    subprocess.Popen(command, creationflags=subprocess.CREATE_BREAKAWAY_FROM_JOB)
except PermissionError:
    print("refused", flush=True)
time.sleep(120)
"""

    daemons.spawn(
        replace(launch_spec, command=(sys._base_executable, "-c", source)), lambda _: None
    )

    assert wait_for_output(launch_spec) == "refused"


def test_daemon_kill_triggers_callback_and_sets_exit_reason(launch_spec):
    daemon, exit_event = daemons.spawn(launch_spec, lambda _: None), threading.Event()
    wait_for_output(launch_spec)
    with closing(ProcessExitWatcher()) as exit_watcher:
        assert exit_watcher.watch(daemon.leader, exit_event.set)

        psutil.Process(daemon.leader.pid).kill()

        assert exit_event.wait(60)
    assert daemons.get_exit_reason(daemon) == ("was killed", True)


def test_spawn_record_failure_terminates_process(launch_spec):
    recorded_daemons = []

    def fail_to_record(daemon):
        recorded_daemons.append(daemon)
        raise HostError("the disk is full")

    with pytest.raises(HostError, match="disk is full"):
        daemons.spawn(launch_spec, fail_to_record)

    wait_until(lambda: not recorded_daemons[0].leader.is_alive())


def test_output_after_truncation_resumes_at_offset_zero(launch_spec):
    writer_script = (
        "import time\nfor _ in range(2000): print('x' * 50, flush=True); time.sleep(0.05)"
    )
    daemons.spawn(
        replace(launch_spec, command=(sys.executable, "-c", writer_script)), lambda _: None
    )
    wait_for_output(launch_spec)

    os.truncate(launch_spec.output_path, 0)

    assert "\0" not in wait_for_output(launch_spec)


def test_spawn_as_other_user_raises_with_hint(launch_spec):
    with pytest.raises(HostError, match="leave out `user`"):
        daemons.spawn(replace(launch_spec, user="somebody-else"), lambda _: None)


def test_run_restarts_killed_command_without_orphans(instance, launch_spec):
    table = f'[[service]]\nname = "worker"\ncommand = {json.dumps(launch_spec.command)}\n'
    instance.write_config(f'{build_checks_config("services")}{table}stable_for = "500ms"\n')
    instance.start_daemon()
    output = instance.home.logs_dir / "services" / "worker.log"
    child = psutil.Process(int(wait_until(lambda: output.exists() and output.read_text())))

    child.parent().kill()

    wait_until(
        lambda: (
            [incident.state for incident in instance.list_incidents()] == [IncidentState.RESOLVED]
        )
    )
    assert not child.is_running()
