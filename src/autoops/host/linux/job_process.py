"""Runs a job in the wrapper's process group, and forwards signals to it."""

import errno
import fcntl
import os
import resource
import select
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn
lazy import shutil

lazy from autoops.host.linux import units

assert sys.platform == "linux"

_FORWARDED_SIGNALS = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_AWAITED_SIGNALS = {*_FORWARDED_SIGNALS, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80
_SHELLS = ("sh", "dash", "bash")


class JobProcess:
    def __init__(self, command: Sequence[str], descriptors: Mapping[int, int]) -> None:
        """Start `command`, or raise `OSError`. `descriptors` replaces its descriptors 1 and 2.

        Create it before any thread, so that every thread blocks the forwarded signals.
        """
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the exit code would be lost
        self._signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
        if not command[0]:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        try:
            self.pid = self._spawn(command, descriptors)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            script = shutil.which(command[0]) or command[0]  # it has no `#!` line
            self.pid = self._spawn(["/bin/sh", script, *command[1:]], descriptors)

    def wait(self) -> int:
        """Forward signals until the job exits. Return its exit code, or the negated signal."""
        while True:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                return os.waitstatus_to_exitcode(status)
            received = signal.sigwaitinfo(_AWAITED_SIGNALS)
            # The terminal has sent Ctrl-C to the whole process group.
            is_from_keyboard = received.si_code == _SI_KERNEL and received.si_signo in (
                signal.SIGINT,
                signal.SIGQUIT,
            )
            if received.si_signo in _FORWARDED_SIGNALS and not is_from_keyboard:
                with suppress(PermissionError):  # a setuid program
                    os.kill(self.pid, received.si_signo)

    def restore_signals(self) -> None:
        """Let a signal that arrives from now on end the wrapper."""
        while signal.sigtimedwait(_AWAITED_SIGNALS, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._signal_mask)

    def _spawn(self, command: Sequence[str], descriptors: Mapping[int, int]) -> int:
        return os.posix_spawnp(
            command[0],
            list(command),
            _read_initial_environment(),
            file_actions=[(os.POSIX_SPAWN_DUP2, new, old) for old, new in descriptors.items()],
            setsigmask=self._signal_mask,
            setsigdef=_IGNORED_BY_PYTHON,
        )


def set_pipe_capacity(descriptor: int, capacity_bytes: int) -> None:
    with suppress(OSError):  # the user's limit is reached
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, capacity_bytes)


def wait_readable(pipe: IO[bytes], timeout_s: float) -> bool:
    """Replace `commands.wait_readable`, whose imports would delay the start of the job."""
    return bool(select.select([pipe], [], [], timeout_s)[0])


def describe_exit(exit_code: int) -> str:
    return units.describe_exit(exit_code)


def exit_with(exit_code: int) -> NoReturn:
    """Exit with `exit_code`, or die of the signal that a negative value names."""
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-exit_code])
        signal.raise_signal(-exit_code)
    os._exit(exit_code if exit_code >= 0 else 128 - exit_code)


def get_own_unit() -> str:
    """Return the system service whose command is this process or its parent shell, or ""."""
    main_pid = os.environ.get("SYSTEMD_EXEC_PID")
    with suppress(OSError):
        if main_pid == str(os.getpid()) or (
            main_pid == str(os.getppid())
            and Path(f"/proc/{main_pid}/exe").readlink().name in _SHELLS
        ):
            cgroup = Path("/proc/self/cgroup").read_text().strip()
            if cgroup.endswith(".service") and "/user@" not in cgroup:
                return cgroup.rpartition("/")[2]
    return ""


def continue_relay(pipe: IO[bytes], descriptor: int) -> None:
    actions = [
        (os.POSIX_SPAWN_DUP2, pipe.fileno(), 0),
        (os.POSIX_SPAWN_DUP2, descriptor, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=actions, setsigmask=())


def read_file_tail(descriptor: int, start_offset: int, max_bytes: int) -> bytes:
    """Return the last `max_bytes` after `start_offset` of a file, even if it is open write-only."""
    offset = max(start_offset, os.fstat(descriptor).st_size - max_bytes)
    with suppress(OSError):
        return os.pread(descriptor, max_bytes, offset)
    with open(f"/proc/self/fd/{descriptor}", "rb") as file:
        return os.pread(file.fileno(), max_bytes, offset)


def is_log_file(descriptor: int) -> bool:
    """Return whether the file is appended to, or is unlinked, as the one that cron mails is."""
    is_appending = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
    return bool(is_appending or not os.fstat(descriptor).st_nlink)


def _read_initial_environment() -> Mapping[bytes, bytes]:
    """Return the environment without the LC_CTYPE that Python adds in the C locale."""
    try:
        variables = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return os.environb
    return {name: value for name, _, value in (v.partition(b"=") for v in variables) if name}
