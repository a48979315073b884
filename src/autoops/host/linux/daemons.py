"""Runs each `command` service in its own session and, under systemd, in its own scope."""

import errno
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from autoops.errors import HostError, format_error
from autoops.host.linux import descriptors, process_tree, procfs, scopes
from autoops.host.linux.commands import SERVICE_VARIABLE, build_base_environment
from autoops.host.linux.process_exit_events import ProcessExitWatcher as ProcessExitWatcher
from autoops.host.linux.units import describe_exit
from autoops.host.process_identity import ProcessIdentity, get_identity, wait_for_exit
from autoops.host.types.daemons import DaemonRecord, LaunchSpec
from autoops.units import format_count

assert sys.platform == "linux"


_LEADER_VARIABLE = "AUTOOPS_LEADER"
_LAUNCHER_SCRIPT = f'read -r AUTOOPS_GATE && export {_LEADER_VARIABLE}=$$ && exec "$@" </dev/null'
"""The command is passed as arguments, so the shell interprets none of it."""
_KILL_TIMEOUT_S = 5

# The latest child for each output file. It is global because any context may have started it.
_children: dict[Path, tuple[ProcessIdentity, subprocess.Popen[bytes]]] = {}
_get_reaper = cache(ProcessExitWatcher)


def spawn(spec: LaunchSpec, save_record: Callable[[DaemonRecord], None]) -> DaemonRecord:
    """Start the program once `save_record` has returned, so that it never runs unrecorded."""
    child = _start_launcher(spec)
    assert child.stdin
    try:
        with child.stdin as launcher_stdin:
            daemon = _register_process(child.pid, spec)
            save_record(daemon)
            launcher_stdin.write(b"\n")
    except BaseException:
        child.wait()
        raise
    _children[spec.output_path] = daemon.leader, child
    if not _get_reaper().watch(daemon.leader, child.poll):
        child.poll()
    return daemon


def find_daemon(output_path: Path) -> DaemonRecord | None:
    """Recover a lost record: return the oldest session leader marked with `output_path`."""
    leader_pids = [pid for pid in procfs.list_pids() if _get_session_id(pid) == pid]
    marked_leaders = [
        process
        for pid in leader_pids
        if _has_output_marker(pid, output_path) and (process := get_identity(pid))
    ]
    if not marked_leaders:
        return None
    leader = min(marked_leaders, key=lambda process: process.start_ticks)
    return DaemonRecord(leader, output_path, scopes.get_own_scope(leader.pid))


def list_pids(daemon: DaemonRecord, *, full_scan: bool = False) -> list[int]:
    """Return the live processes of `daemon`.

    Without a scope, only `full_scan` finds a process that has left both its session and its parent.
    """
    leader = daemon.leader
    if daemon.group:
        pids = process_tree.list_cgroup_pids(daemon.group)
    else:
        all_pids = procfs.list_pids()
        pids = [pid for pid in all_pids if _get_session_id(pid) == leader.pid]
        if not leader.is_alive():  # its pid, which is the session id, may have been reused
            pids = pids if any(_has_output_marker(pid, daemon.output_path) for pid in pids) else []
        if full_scan:
            marked_pids = [pid for pid in all_pids if _has_output_marker(pid, daemon.output_path)]
            pids += [pid for pid in marked_pids if not _has_other_leader(pid, leader)]
    return [
        pid
        for pid in process_tree.list_descendants(*set(pids))
        if pid != os.getpid() and get_identity(pid)
    ]


def get_exit_reason(daemon: DaemonRecord) -> tuple[str, bool]:
    """Return how `daemon` ended, and whether another process killed it.

    The exit code is known only if this process is the parent.
    """
    if (exit_code := _get_exit_code(daemon)) is None:
        return "ended", False
    return describe_exit(exit_code), exit_code in (-signal.SIGKILL, -signal.SIGTERM)


def stop(daemon: DaemonRecord, grace_period_s: float) -> None:
    """Send SIGTERM, and SIGKILL after `grace_period_s`. Raise `HostError` if a process survives."""
    # A program that daemonizes itself leaves its session, and its leader exits with 0.
    full_scan = daemon.leader.is_alive() or not _get_exit_code(daemon)
    list_members = partial(list_pids, daemon, full_scan=full_scan)
    remaining_pids = _signal_and_wait(
        list_members(), grace_period_s, signal.SIGTERM, signal.SIGCONT
    )
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    while remaining_pids is not None and (pids := {*remaining_pids, *list_members()}):
        if time.monotonic() > deadline:
            pid_list = ", ".join(map(str, sorted(pids)[:10]))
            raise HostError(
                f"{format_count(len(pids), 'process')} still running after SIGKILL (pid {pid_list})"
            )
        remaining_pids = _signal_and_wait(list(pids), 0.5, signal.SIGKILL)
    _get_exit_code(daemon)


def _signal_and_wait(pids: list[int], timeout_s: float, *signals: int) -> list[int] | None:
    """Return the pids that are still alive after `timeout_s`, or None if none was alive."""
    if not (live_processes := [process for pid in pids if (process := get_identity(pid))]):
        return None
    for process in live_processes:
        for signal_number in signals:
            try:
                if process.is_alive():
                    os.kill(process.pid, signal_number)
            except ProcessLookupError:
                break
            except PermissionError:
                raise HostError(
                    f"no permission to stop process {process.pid}; run autoops as root"
                ) from None
    return [process.pid for process in wait_for_exit(live_processes, timeout_s)]


def _get_exit_code(daemon: DaemonRecord) -> int | None:
    leader, child = _children.get(daemon.output_path, (None, None))
    if child and leader == daemon.leader:
        with suppress(subprocess.TimeoutExpired):  # its other threads may still be exiting
            return child.wait(0.1)
    return None


def _build_popen_options(spec: LaunchSpec) -> dict[str, Any]:
    env = build_base_environment()
    env["LANG"] = env.pop("LC_ALL")  # LC_ALL would override the service's own locale
    options: dict[str, Any] = {}
    if spec.user:
        try:
            is_uid = spec.user.isdecimal()
            account = pwd.getpwuid(int(spec.user)) if is_uid else pwd.getpwnam(spec.user)
        except KeyError:
            raise HostError(f'there is no user "{spec.user}"; create it, or fix `user`') from None
        env.pop("TMPDIR", None)
        env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        if account.pw_uid != os.geteuid():
            if os.geteuid() != 0:
                raise HostError(f"only root can run a command as {spec.user}")
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    env |= {**spec.env, SERVICE_VARIABLE: str(spec.output_path)}
    return {**options, "env": env, "cwd": spec.directory, "umask": 0o022}


def _open_output(path: Path) -> int:
    """Open `path`, or else /dev/null: a service must also start on a full or read-only disk."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError:
        return os.open(os.devnull, os.O_WRONLY)


def _start_launcher(spec: LaunchSpec) -> subprocess.Popen[bytes]:
    """Start a shell that executes the program when it reads a line, and exits at end of file.

    Waiting in a `preexec_fn` would need a fork of this process, which is unsafe with threads,
    takes 7 ms longer, and can fail when memory is short.
    """
    options = _build_popen_options(spec)
    # dash drops variables whose names are not identifiers, such as `discovery.type`.
    is_portable = all(name.isascii() and name.isidentifier() for name in spec.env)
    shell = ("/bin/sh",) if is_portable else ("/bin/bash", "--posix")
    try:
        _check_executable(spec, options["env"])
        with open(_open_output(spec.output_path), "ab") as output:
            return subprocess.Popen(
                (*shell, "-c", _LAUNCHER_SCRIPT, "autoops", *spec.command),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
    except OSError as error:
        raise HostError(f"cannot run {format_error(error)}{spec.get_quoting_hint()}") from error


def _check_executable(spec: LaunchSpec, env: dict[str, str]) -> None:
    """Raise the `OSError` that exec would raise. The launcher can report only an exit code."""
    spec.directory.stat()
    name = spec.command[0]
    directories = [""] if "/" in name else os.get_exec_path(env)
    paths = [spec.directory / directory / name for directory in directories]
    if not any(path.is_file() and os.access(path, os.X_OK) for path in paths):
        error_number = errno.EACCES if any(map(os.path.exists, paths)) else errno.ENOENT
        raise OSError(error_number, os.strerror(error_number), name)


def _register_process(pid: int, spec: LaunchSpec) -> DaemonRecord:
    if not (leader := get_identity(pid)):
        raise HostError(f"{spec.command[0]} was killed before it could start")
    descriptors.restore_limit(pid)
    return DaemonRecord(leader, spec.output_path, scopes.detach_process(leader, spec.name))


def _get_session_id(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _has_other_leader(pid: int, leader: ProcessIdentity) -> bool:
    """Return whether `pid` was started under another leader than `leader`.

    A renamed service keeps its output marker, and a new service may be given its former name.
    """
    return _read_variable(pid, _LEADER_VARIABLE) not in (None, str(leader.pid))


def _has_output_marker(pid: int, output_path: Path) -> bool:
    """Return whether the stdout or the environment of `pid` names `output_path`.

    Both are tested, since a program may redirect its output or overwrite its environment.
    """
    with suppress(OSError):
        if os.readlink(f"/proc/{pid}/fd/1") == str(output_path):
            return True
    return _read_variable(pid, SERVICE_VARIABLE) == str(output_path)


def _read_variable(pid: int, name: str) -> str | None:
    with suppress(OSError):
        for variable in os.fsdecode(procfs.read_file(pid, "environ")).split("\0"):
            if variable.startswith(f"{name}="):
                return variable.removeprefix(f"{name}=")
    return None
