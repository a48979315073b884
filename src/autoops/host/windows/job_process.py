"""Runs a job in the wrapper's console, which sends Ctrl-C to both."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO, NoReturn

from autoops.host.windows import commands

assert sys.platform == "win32"

wait_readable = commands.wait_readable


class JobProcess:
    def __init__(self, command: Sequence[str], descriptors: Mapping[int, int]) -> None:
        """Start `command`, or raise `OSError`. `descriptors` replaces its descriptors 1 and 2."""
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        self._process = subprocess.Popen(
            [shutil.which(command[0]) or command[0], *command[1:]],
            stdout=descriptors.get(1),
            stderr=descriptors.get(2),
        )
        self.pid = self._process.pid

    def wait(self) -> int:
        return self._process.wait()

    def restore_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, signal.SIG_DFL)


def set_pipe_capacity(descriptor: int, capacity_bytes: int) -> None:
    del descriptor, capacity_bytes


def describe_exit(exit_code: int) -> str:
    return f"exited with code {exit_code if exit_code <= 0xFFFF else f'0x{exit_code:X}'}"


def exit_with(exit_code: int) -> NoReturn:
    os._exit(exit_code - 2**32 if exit_code >= 2**31 else exit_code)  # it takes a signed int


def get_own_unit() -> str:
    return ""


def continue_relay(pipe: IO[bytes], descriptor: int) -> None:
    """Discard the later output: Windows has no program that copies a stream unchanged."""
    del descriptor
    commands.discard_output(pipe)


def read_file_tail(descriptor: int, start_offset: int, max_bytes: int) -> bytes:
    """Return nothing: the shell opens a redirected file without read access."""
    del descriptor, start_offset, max_bytes
    return b""


def is_log_file(descriptor: int) -> bool:
    del descriptor
    return False
