"""The target process of drills: `python -m autoops.tools.faults.canary DIRECTORY ROLE [PORT]`.

It is healthy until it receives a command. It consumes each command file, so a restart repairs it.
It exits, which ends its load, when its lease file is deleted or no longer valid. It imports little,
because the measured recovery time includes its startup.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
lazy from http.server import BaseHTTPRequestHandler
lazy from socketserver import TCPServer

import msgspec

from autoops.codec import decode, encode
from autoops.host.clock import Clock
from autoops.host.priority import set_idle_priority
from autoops.host.process_identity import ProcessIdentity, get_own_identity
from autoops.model import FrozenStruct, Instant

LEASE_FILE_NAME = "tether.json"
INVALID_CONFIG_LINE = "mode = broken"
"""The canary fails at startup if one of its `*.conf` files contains this line."""
STARTUP_ERROR = "cannot start: unknown mode"
_POLL_INTERVAL_S = 0.02
_BLOCK_BYTES = 1 << 20


def retry_on_sharing_violation[T](operation: Callable[..., T], *arguments: object) -> T:
    """Retry `operation`: Windows cannot replace a file being read, or read one being renamed."""
    for _ in range(250):
        with suppress(PermissionError):
            return operation(*arguments)
        time.sleep(_POLL_INTERVAL_S)
    return operation(*arguments)


class CanaryLease(FrozenStruct, frozen=True):
    marker: str
    acquired_at: Instant = msgspec.field(name="taken")
    duration_s: float = msgspec.field(name="length_s")
    owner: ProcessIdentity | None

    def is_valid(self) -> bool:
        now = Clock().now()
        is_unexpired = (
            now.boot_id == self.acquired_at.boot_id
            and now.seconds_since(self.acquired_at) < self.duration_s
        )
        return is_unexpired and (self.owner is None or self.owner.is_alive())


class ConsumeCpu(FrozenStruct, frozen=True, tag="consume_cpu"):
    has_idle_priority: bool = False


class AllocateMemory(FrozenStruct, frozen=True, tag="allocate_memory"):
    size_bytes: int
    has_idle_priority: bool = False


class Listen(FrozenStruct, frozen=True, tag="listen"):
    port: int


class Hang(FrozenStruct, frozen=True, tag="hang"):
    """Keep the port open, but stop answering requests and ignore SIGTERM."""


class HoldFile(FrozenStruct, frozen=True, tag="hold_file"):
    """Create a file that uses disk space until the process exits."""

    path: Path
    size_bytes: int
    is_deleted: bool = False


class WriteLog(FrozenStruct, frozen=True, tag="write_log"):
    """Write a large log file and keep it open."""

    path: Path
    size_bytes: int
    last_line: str


type CanaryCommand = ConsumeCpu | AllocateMemory | Listen | Hang | HoldFile | WriteLog


class CanaryProcessRecord(FrozenStruct, frozen=True):
    """Written by each canary process, so that any other process can find and kill it."""

    marker: str
    role: str
    process: ProcessIdentity
    last_command: str = msgspec.field(default="", name="obeyed")
    """The class name of the last command that the process executed."""


class Canary:
    def __init__(self, directory: Path, role: str, exit_stack: ExitStack) -> None:
        self._directory, self._role, self._exit_stack = directory, role, exit_stack
        self._lease = decode((directory / LEASE_FILE_NAME).read_bytes(), CanaryLease)
        self._run_iteration: Callable[[], object] = lambda: time.sleep(_POLL_INTERVAL_S)
        self._blocks: list[bytes] = []

    def run(self, port: int | None) -> None:
        self._write_process_record()
        for config_path in self._directory.glob("*.conf"):
            if INVALID_CONFIG_LINE in config_path.read_text():
                sys.exit(f"ERROR {STARTUP_ERROR} in {config_path.name} {self._lease.marker}")
        if port:
            self._listen(port)
        command_path = self._directory / f"order-{self._role}.json"
        while self._has_valid_lease():
            if command_path.exists():
                text = retry_on_sharing_violation(command_path.read_bytes)
                _marker, command = decode(text, tuple[str, CanaryCommand])
                claimed_path = retry_on_sharing_violation(
                    command_path.replace, command_path.with_suffix(".taken")
                )
                self._execute_command(command)
                claimed_path.unlink()
                self._write_process_record(type(command).__name__)
            self._run_iteration()

    def _execute_command(self, command: CanaryCommand) -> None:
        if isinstance(command, ConsumeCpu | AllocateMemory) and command.has_idle_priority:
            set_idle_priority()
        match command:
            case ConsumeCpu():
                self._run_iteration = _busy_wait
            case AllocateMemory(size_bytes):
                while len(self._blocks) * _BLOCK_BYTES < size_bytes and self._has_valid_lease():
                    # Random data, because the kernel could share or compress pages of zeros.
                    self._blocks.append(os.urandom(_BLOCK_BYTES))
            case Listen(port):
                self._listen(port)
            case Hang():
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                self._run_iteration = lambda: time.sleep(_POLL_INTERVAL_S)
            case HoldFile():
                self._hold_file(command)
            case WriteLog(path, size_bytes, last_line):
                file = self._exit_stack.enter_context(path.open("ab", buffering=0))
                line = f"DEBUG polled the queue and found it empty {self._lease.marker}\n"
                file.write((line * (size_bytes // len(line)) + f"{last_line}\n").encode())

    def _listen(self, port: int) -> None:
        class Server(TCPServer):
            allow_reuse_address, timeout = True, _POLL_INTERVAL_S

        class Handler(BaseHTTPRequestHandler):
            timeout = 1

            def do_GET(self) -> None:
                self.send_response_only(204)
                self.end_headers()

        server = self._exit_stack.enter_context(Server(("127.0.0.1", port), Handler))
        self._run_iteration = server.handle_request

    def _hold_file(self, command: HoldFile) -> None:
        file = command.path.open("xb", buffering=0)
        self._exit_stack.callback(command.path.unlink, missing_ok=True)
        self._exit_stack.callback(file.close)  # runs first: Windows cannot delete an open file
        if command.is_deleted:
            command.path.unlink()
        file.write(f"{self._lease.marker}\n".encode())
        while file.tell() < command.size_bytes and self._has_valid_lease():
            file.write(os.urandom(min(_BLOCK_BYTES, command.size_bytes - file.tell())))

    def _write_process_record(self, last_command: str = "") -> None:
        temporary_path = self._directory / f"process-{os.getpid()}.partial"
        process_record = CanaryProcessRecord(
            self._lease.marker, self._role, get_own_identity(), last_command
        )
        temporary_path.write_text(encode(process_record))
        retry_on_sharing_violation(temporary_path.replace, temporary_path.with_suffix(".json"))

    def _has_valid_lease(self) -> bool:
        return (self._directory / LEASE_FILE_NAME).exists() and self._lease.is_valid()


def _busy_wait() -> None:
    deadline = time.monotonic() + _POLL_INTERVAL_S
    while time.monotonic() < deadline:
        pass


def main(directory: str, role: str, port: str = "0") -> None:
    # A missing file means that the drill has ended.
    with suppress(FileNotFoundError), ExitStack() as exit_stack:
        Canary(Path(directory), role, exit_stack).run(int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
