"""Child processes in a session of their own."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from autoops.host.linux import descriptors, procfs
from autoops.host.process_identity import get_identity
lazy from autoops.host.linux import process_tree, scopes

assert sys.platform == "linux"

READER_EXIT_TIMEOUT_S = 30.0
SERVICE_VARIABLE = "AUTOOPS_OUTPUT"
"""Marks the processes of a `command` service."""
_ID_VARIABLE = "AUTOOPS_COMMAND_ID"
_GATE_SCRIPT = 'read -r AUTOOPS_GATE && exec "$@"'
"""The command is passed as arguments, so the shell interprets none of it."""
_PID_LIMIT = 2**22
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def build_base_environment() -> dict[str, str]:
    """Return the variables that a program needs to run with English output, without secrets."""
    inherited_variables = {
        name: os.environ[name] for name in ("HOME", "TMPDIR", "TZ") if name in os.environ
    }
    directories = [*filter(os.path.isabs, os.get_exec_path()), *SYSTEM_PATH]  # cron leaves out sbin
    return {
        **inherited_variables,
        "PATH": ":".join(dict.fromkeys(directories)),
        "LC_ALL": "C.UTF-8",
    }


def wait_readable(pipe: IO[bytes], timeout_s: float) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))


def discard_output(pipe: IO[bytes]) -> None:
    """Start a `cat` process that reads `pipe` until its writers have closed it."""
    script = "cat <&1 >/dev/null 2>&1 &"  # the pipe is passed as descriptor 1
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": pipe, "cwd": "/"}
    with suppress(OSError):
        group = ProcessGroup(
            ["/bin/sh", "-c", script], env=build_base_environment(), may_daemonize=True, **options
        )
        group.leader.communicate()


class ProcessGroup:
    """A child process and its descendants.

    With `may_daemonize` the child gets a systemd scope, since systemd kills the processes in
    autoops's unit when that unit stops. `stdin` must then be a pipe.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        may_daemonize: bool = False,
        **options: Any,
    ) -> None:
        command_id = os.urandom(8).hex()
        self._marker = f"{_ID_VARIABLE}={command_id}".encode()
        if may_daemonize:
            command = ["/bin/sh", "-c", _GATE_SCRIPT, "autoops", *command]
        self.leader = subprocess.Popen(
            command,
            bufsize=0,
            start_new_session=True,
            env={**env, _ID_VARIABLE: command_id},
            **options,
        )
        descriptors.restore_limit(self.leader.pid)
        pipes = filter(None, (self.leader.stdout, self.leader.stderr))
        self._pipe_names = {f"pipe:[{os.fstat(pipe.fileno()).st_ino}]" for pipe in pipes}
        self._scope = ""
        if may_daemonize and self.leader.stdin and (leader := get_identity(self.leader.pid)):
            self._scope = scopes.detach_process(leader, "a repair command")
            self.leader.stdin.write(b"\n")

    def kill(self) -> None:
        """Kill the child, and its descendants even if they have left its session."""
        signalled_pids: set[int] = set()
        while pids := self._find_members() - signalled_pids:
            signalled_pids |= pids
            for pid in pids:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        # A process stuck on a dead mount cannot be killed.
        with suppress(subprocess.TimeoutExpired):
            self.leader.wait(2)

    def _find_members(self) -> set[int]:
        first_pid = self.leader.pid
        last_pid = int(Path("/proc/loadavg").read_text().split()[-1])
        members = set(process_tree.list_cgroup_pids(self._scope)) if self._scope else set()
        pids = procfs.list_pids()
        # Once the child is reaped and its session is empty, another session may get its id.
        session_id = first_pid if self.leader.returncode is None or first_pid not in pids else None
        for pid in pids:
            # Only a process that is newer than the child is inspected. Process ids wrap around.
            is_newer = (pid - first_pid) % _PID_LIMIT <= (last_pid - first_pid) % _PID_LIMIT
            with suppress(OSError):
                if os.getsid(pid) == session_id or (is_newer and self._is_marked(pid)):
                    members.add(pid)
        if members:
            members.update(
                pid for pid in process_tree.list_descendants(*members) if not _is_service(pid)
            )
        return members - {os.getpid()}

    def _is_marked(self, pid: int) -> bool:
        """Test two markers, since a process may replace its environment or redirect its output."""
        if self._marker in procfs.read_file(pid, "environ").split(b"\0"):
            return True
        return any(os.readlink(f"/proc/{pid}/fd/{fd}") in self._pipe_names for fd in (1, 2))


def _is_service(pid: int) -> bool:
    """Return whether `pid` belongs to a `command` service. A cycle in a child may start one."""
    with suppress(OSError):
        environment = procfs.read_file(os.getsid(pid), "environ")
        return f"\0{SERVICE_VARIABLE}=".encode() in b"\0" + environment
    return False
