"""Distinguishes a process from a later process with the same pid."""

import os
import sys
from collections.abc import Sequence

import msgspec

from autoops.host.clock import Clock
from autoops.host.polling import wait_until
from autoops.model import FrozenStruct

if sys.platform == "win32":
    from autoops.host.windows import process_identity
else:
    from autoops.host.linux import process_identity


class ProcessIdentity(FrozenStruct, frozen=True):
    pid: int
    boot_id: str
    start_ticks: int = msgspec.field(name="start")
    """In system-specific ticks. Unlike a wall-clock start time, a clock step does not change it."""

    def is_alive(self) -> bool:
        return get_identity(self.pid) == self

    def is_known_dead(self) -> bool:
        """Return whether the process has certainly exited: `is_alive` misses hidden processes."""
        return process_identity.can_list_all_processes() and not self.is_alive()


def get_identity(pid: int) -> ProcessIdentity | None:
    """Return None if no process has `pid`, or if the process is a zombie."""
    start_ticks = process_identity.get_start_ticks(pid)
    return None if start_ticks is None else ProcessIdentity(pid, Clock().now().boot_id, start_ticks)


def get_own_identity() -> ProcessIdentity:
    identity = get_identity(os.getpid())
    assert identity
    return identity


def wait_for_exit(processes: Sequence[ProcessIdentity], timeout_s: float) -> list[ProcessIdentity]:
    """Wait until all `processes` have exited, and return those still alive after `timeout_s`."""
    wait_until(lambda: not any(process.is_alive() for process in processes), timeout_s, 0.005)
    return [process for process in processes if process.is_alive()]
