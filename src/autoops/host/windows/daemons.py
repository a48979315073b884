"""Runs each `command` service in its own hidden console and Job Object.

The program holds a handle to its own job, so that a later autoops process can open the job by name.
"""

import msvcrt
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pywintypes
import win32con
import win32file
import win32security

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.process_identity import ProcessIdentity, get_identity, wait_for_exit
from autoops.host.types.daemons import DaemonRecord, LaunchSpec
from autoops.host.windows import acls, api, clock, lsass, process_tree
from autoops.host.windows.jobs import JobObject
from autoops.host.windows.process_exit_events import ProcessExitWatcher as ProcessExitWatcher
from autoops.units import format_count

assert sys.platform == "win32"


_OUTPUT_VARIABLE, _JOB_VARIABLE = "AUTOOPS_OUTPUT", "AUTOOPS_JOB"
_KILL_TIMEOUT_S = 5
_APPEND_ONLY = 0x4 | 0x80 | 0x10_0000  # FILE_APPEND_DATA, FILE_READ_ATTRIBUTES and SYNCHRONIZE
_KILLED_EXIT_CODES = (15, 0xFFFF_FFFF)  # exit codes set by psutil and by Stop-Process
_FIRST_NTSTATUS_ERROR = 0xC000_0000
# Only a process that is attached to the program's console can send Ctrl+Break to it.
_CTRL_BREAK_SCRIPT = """
import ctypes, sys
kernel, leader = ctypes.windll.kernel32, int(sys.argv[1])
kernel.FreeConsole()
kernel.AttachConsole(leader) and kernel.GenerateConsoleCtrlEvent(1, leader)
"""

# The latest child for each output file. It is global because any context may have started it. Our
# job handle keeps the job's name valid after the leader has exited.
_children: dict[Path, tuple[ProcessIdentity, subprocess.Popen[bytes], JobObject]] = {}


def spawn(spec: LaunchSpec, save_record: Callable[[DaemonRecord], None]) -> DaemonRecord:
    """Start the program, and pass its record to `save_record`.

    If autoops exits before `save_record` returns, the next `stop` finds the program by its marker.
    """
    _require_current_user(spec.user)
    # Random, so that no other user can create it first.
    job_name = f"Global\\autoops-{os.urandom(8).hex()}"
    try:
        job = JobObject.create(job_name)
        _grant_administrator_access(job)
        child = _start_in_job(job, spec, job_name)
    except OSError as error:
        raise HostError(f"cannot run {format_error(error)}{spec.get_quoting_hint()}") from error
    leader = get_identity(child.pid) or ProcessIdentity(child.pid, clock.get_boot_id(), 0)
    _children[spec.output_path] = leader, child, job
    try:
        save_record(daemon := DaemonRecord(leader, spec.output_path, job_name))
    except BaseException:
        job.terminate()
        raise
    return daemon


def find_daemon(output_path: Path) -> DaemonRecord | None:
    """Recover a lost record: return the oldest process marked with `output_path`."""
    if not (job_names := _find_marked_processes(output_path)):
        return None
    leader = min(job_names, key=lambda process: process.start_ticks)
    return DaemonRecord(leader, output_path, job_names[leader])


def list_pids(daemon: DaemonRecord, *, full_scan: bool = False) -> list[int]:
    """Return the live processes of `daemon`.

    `full_scan` also finds the remaining processes of a job whose last handle has been closed.
    """
    with suppress(OSError):
        if job := JobObject.open(daemon.group):
            with job:
                return job.list_pids()
    leader = daemon.leader.pid if daemon.leader.is_alive() else None
    pids = {process.pid for process in process_tree.list_descendants(leader)}
    marked_processes = _find_marked_processes(daemon.output_path) if full_scan else {}
    return sorted(pids | {process.pid for process in marked_processes})


def get_exit_reason(daemon: DaemonRecord) -> tuple[str, bool]:
    """Return how `daemon` ended, and whether another process killed it.

    The exit code is known only if this process is the parent.
    """
    leader, child, _ = _children.get(daemon.output_path, (None, None, None))
    if not child or leader != daemon.leader:
        return "ended", False
    try:
        exit_code = child.wait(0.1)
    except subprocess.TimeoutExpired:
        return "ended", False
    if exit_code in _KILLED_EXIT_CODES:
        return "was killed", True
    if exit_code >= _FIRST_NTSTATUS_ERROR:
        return f"crashed with status 0x{exit_code:08X}", False
    return f"exited with code {exit_code}", False


def stop(daemon: DaemonRecord, grace_period_s: float) -> None:
    """Send Ctrl+Break, and kill after `grace_period_s`. Raise `HostError` if a process survives."""
    try:
        job = JobObject.open(daemon.group)
    except OSError as error:
        raise HostError(
            f"cannot stop {format_error(error)}; run autoops as administrator"
        ) from None
    members = list(filter(None, map(get_identity, list_pids(daemon, full_scan=True))))
    if grace_period_s and daemon.leader.is_alive():
        with suppress(HostError):
            command = [sys.executable, "-I", "-S", "-c", _CTRL_BREAK_SCRIPT, str(daemon.leader.pid)]
            commands.run(command, timeout_s=_KILL_TIMEOUT_S)
        wait_for_exit(members, grace_period_s)
    if job:
        with job:
            job.terminate(_KILLED_EXIT_CODES[0])
    for member in members:
        with suppress(psutil.Error):
            process = psutil.Process(member.pid)
            if member.is_alive():
                process.kill()
    if remaining := wait_for_exit(members, _KILL_TIMEOUT_S):
        raise HostError(
            f"cannot kill {format_count(len(remaining), 'process')}, such as pid {remaining[0].pid}"
        )


def _find_marked_processes(output_path: Path) -> dict[ProcessIdentity, str]:
    """Return the job name of each process that is marked with `output_path`.

    Any user can set the variable, so the owner of the process must also be trusted.
    """
    job_names = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            env = lsass.open_unless_lsass(pid).environ()
            is_marked = env.get(_OUTPUT_VARIABLE) == str(output_path) and pid != os.getpid()
            if is_marked and _has_trusted_owner(pid) and (identity := get_identity(pid)):
                job_names[identity] = env.get(_JOB_VARIABLE, "")
    return job_names


def _start_in_job(job: JobObject, spec: LaunchSpec, job_name: str) -> subprocess.Popen[bytes]:
    service_env = {key.upper(): value for key, value in spec.env.items()}
    env = {
        **commands.build_base_environment(),
        **service_env,
        _OUTPUT_VARIABLE: str(spec.output_path),
        _JOB_VARIABLE: job_name,
    }
    with open(_open_output(spec.output_path), "wb") as output:
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        options |= {"env": env, "cwd": spec.directory, "share_handle": True}
        with suppress(PermissionError):  # if our own job forbids breakaway, nest the new job in it
            breakaway_flag = subprocess.CREATE_BREAKAWAY_FROM_JOB
            return job.start_process(spec.command, creationflags=breakaway_flag, **options)
        return job.start_process(spec.command, **options)


def _grant_administrator_access(job: JobObject) -> None:
    """Give administrators full access. By default they can only query a job that SYSTEM made."""
    dacl = acls.parse_sddl(acls.build_private_sddl()).GetSecurityDescriptorDacl()
    object_type, flags = win32security.SE_KERNEL_OBJECT, win32security.DACL_SECURITY_INFORMATION
    with acls.translate_errors():
        win32security.SetSecurityInfo(job.handle, object_type, flags, None, None, dacl, None)  # type: ignore[arg-type, unused-ignore]


def _open_output(path: Path) -> int:
    """Open `path` append-only, so that writes go to the end even after a truncation.

    Fall back to the null device: a service must also start on a full or read-only disk.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handle: Any = win32file.CreateFile(
            api.to_extended_path(path),
            _APPEND_ONLY,
            api.SHARE_ALL,
            None,
            win32file.OPEN_ALWAYS,
            0,
            None,
        )
    except OSError, pywintypes.error:
        return os.open(os.devnull, os.O_WRONLY)
    return msvcrt.open_osfhandle(handle.Detach(), os.O_APPEND)


def _has_trusted_owner(pid: int) -> bool:
    with api.closing_handle(api.open_process(pid, win32con.PROCESS_QUERY_INFORMATION)) as process:
        return acls.is_trusted(acls.get_process_sid(process))


def _require_current_user(user: str | None) -> None:
    if (
        user
        and user.rpartition("\\")[2].casefold()
        != acls.get_account_name(acls.get_own_sid()).casefold()
    ):
        raise HostError(
            f"Windows needs a password to run a command as {user}; leave out `user`, or create a"
            " Windows service with that account and configure that service"
        )
