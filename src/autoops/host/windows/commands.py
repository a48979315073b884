"""Child processes in a Job Object of their own."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from autoops.host.windows.jobs import JobObject

assert sys.platform == "win32"

READER_EXIT_TIMEOUT_S = 0.5
"""Short, because a thread that reads a pipe cannot be interrupted on Windows."""
_INHERITED_VARIABLES = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "COMPUTERNAME", "TZ"),
    *("TEMP", "TMP", "USERNAME", "USERDOMAIN", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *("PROGRAMDATA", "ALLUSERSPROFILE", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432"),
    *("COMMONPROGRAMFILES", "PSMODULEPATH", "NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE"),
)


def build_base_environment() -> dict[str, str]:
    """Return the variables that a program needs, without secrets. None forces English output."""
    inherited_variables = {
        name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
    }
    system_directory = os.path.join(os.environ["SYSTEMROOT"], "System32")
    directories = [*filter(os.path.isabs, os.get_exec_path()), system_directory]
    return {
        **inherited_variables,
        "PATH": ";".join(dict.fromkeys(directories)),
        "PYTHONIOENCODING": "utf-8",
    }


def wait_readable(pipe: IO[bytes], timeout_s: float) -> bool:
    """Return True: an anonymous pipe cannot be polled, so the read itself blocks."""
    del pipe, timeout_s
    return True


def discard_output(pipe: IO[bytes]) -> None:
    """Read `pipe` until its writers have closed it."""
    while pipe.read(65536):
        pass


class ProcessGroup:
    """A child process and its descendants."""

    def __init__(
        self, command: Sequence[str | Path], *, may_daemonize: bool = False, **options: Any
    ) -> None:
        self._job = JobObject.create(
            allow_breakaway=True
        )  # a service that the child starts must outlive the child
        if may_daemonize:  # a cycle's own job is terminated, with nested jobs, when the cycle ends
            with suppress(PermissionError):  # that job may forbid a breakaway
                flags = subprocess.CREATE_BREAKAWAY_FROM_JOB
                self.leader = self._job.start_process(
                    command, bufsize=0, creationflags=flags, **options
                )
                return
        self.leader = self._job.start_process(command, bufsize=0, **options)

    def kill(self) -> None:
        self._job.terminate()
        with suppress(subprocess.TimeoutExpired):  # a process stuck in a driver cannot be killed
            self.leader.wait(2)
