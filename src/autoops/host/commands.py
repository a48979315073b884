"""Runs a program with a clean environment, a timeout and no shell, and kills its descendants."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader, RawIOBase
from pathlib import Path
from subprocess import PIPE, TimeoutExpired
from typing import IO, Self, cast

from autoops.errors import HostError, format_error
from autoops.model import FrozenStruct
from autoops.units import Duration

if sys.platform == "win32":
    from autoops.host.windows import commands as native
else:
    from autoops.host.linux import commands as native

MAX_OUTPUT_BYTES = 64_000_000
_OUTPUT_TIMEOUT_S = 1.0
"""After a program has exited, a child such as `tee` may still be relaying its output."""

build_base_environment = native.build_base_environment
ProcessGroup = native.ProcessGroup


class CommandTimeoutError(HostError):
    output = ""
    """What the program wrote before it was killed."""


class CommandResult(FrozenStruct, frozen=True):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def error_summary(self) -> str:
        """The last line of output, or the exit code, for an error message."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1][:500] if lines else f"exit code {self.exit_code}"

    def require_success(self, context: str = "") -> Self:
        """Return this result, or raise a `HostError` that starts with `context` on failure."""
        if self.exit_code:
            raise HostError(f"{context}: {self.error_summary}" if context else self.error_summary)
        return self


def build_module_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs `module`. `-P` keeps the working directory out of `sys.path`."""
    return [sys.executable, "-P", "-m", module, *arguments]


def run(
    command: Sequence[str | Path],
    *,
    timeout_s: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    directory: Path | None = None,
    max_output_bytes: int = MAX_OUTPUT_BYTES,
    may_daemonize: bool = False,
) -> CommandResult:
    """Run `command` and return its result, whatever the exit code.

    `env` extends `build_base_environment()`. Output beyond `max_output_bytes` is discarded.
    Processes that the program leaves behind are killed. With `may_daemonize`, they are killed only
    on a timeout, and otherwise outlive autoops.

    Raise `HostError` if the program cannot start or exceeds `timeout_s`.
    """
    group = _start_group(command, env, directory, may_daemonize=may_daemonize)
    process, readers = group.leader, list[_PipeReader]()
    try:
        for pipe in (process.stdout, process.stderr):
            readers.append(_PipeReader(cast(IO[bytes], pipe), max_output_bytes))
        threading.Thread(target=_write_stdin, args=(process.stdin, stdin), daemon=True).start()
        exit_code = process.wait(timeout_s)
        deadline = time.monotonic() + _OUTPUT_TIMEOUT_S
        for reader in readers:
            reader.wait_for_eof(deadline - time.monotonic())
    except BaseException as error:
        group.kill()
        output = "".join(reader.close() for reader in readers)
        if isinstance(error, TimeoutExpired):
            timeout = CommandTimeoutError(f"{command[0]} did not finish in {Duration(timeout_s)}")
            timeout.output = output
            raise timeout from None
        raise
    if not may_daemonize:
        group.kill()
    stdout, stderr = (reader.close(keep_writable=may_daemonize) for reader in readers)
    return CommandResult(exit_code, stdout, stderr)


class _PipeReader:
    """Collects up to `max_bytes` from `pipe` in a thread, and discards the rest."""

    def __init__(self, pipe: IO[bytes], max_bytes: int) -> None:
        self._pipe, self._max_bytes, self._data = pipe, max_bytes, bytearray()
        self._closing = threading.Event()
        self._keep_writable = False
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def wait_for_eof(self, timeout_s: float) -> None:
        self._thread.join(max(timeout_s, 0))

    def close(self, *, keep_writable: bool = False) -> str:
        """Return the text. With `keep_writable`, a process that still writes gets no SIGPIPE."""
        self._keep_writable = keep_writable
        self._closing.set()
        self.wait_for_eof(native.READER_EXIT_TIMEOUT_S)
        return self._data.decode(errors="replace")

    def _read(self) -> None:
        with self._pipe as pipe:
            while True:
                is_last_read = self._closing.is_set()  # one read empties a pipe's buffer
                if native.wait_readable(pipe, 0 if is_last_read else 0.1):
                    if not (chunk := pipe.read(65536)):
                        return
                    self._data += chunk[: self._max_bytes - len(self._data)]
                if is_last_read:
                    break
            if self._keep_writable:
                native.discard_output(pipe)


class CommandStream:
    """A running program whose output is read as it arrives. Create it with `open_stream`."""

    def __init__(self, group: ProcessGroup) -> None:
        self._process = group.leader
        self.output = BufferedReader(cast(RawIOBase, self._process.stdout), 65536)
        self._stderr_reader = _PipeReader(cast(IO[bytes], self._process.stderr), MAX_OUTPUT_BYTES)

    def wait(self) -> CommandResult:
        """Wait for the exit, after `output` has been read to its end. `stdout` is empty."""
        exit_code = self._process.wait()
        self._stderr_reader.wait_for_eof(_OUTPUT_TIMEOUT_S)
        return CommandResult(exit_code, "", self._stderr_reader.close())

    def close(self) -> None:
        self.output.close()
        self._stderr_reader.close()


@contextmanager
def open_stream(
    command: Sequence[str | Path], *, timeout_s: float, env: Mapping[str, str] | None = None
) -> Iterator[CommandStream]:
    """Start `command` like `run`, for output of any length. Kill it when the block ends."""
    group, timed_out = _start_group(command, env, None), threading.Event()
    _write_stdin(cast(IO[bytes], group.leader.stdin), b"")

    def handle_timeout() -> None:
        timed_out.set()
        group.kill()

    stream, timer = CommandStream(group), threading.Timer(timeout_s, handle_timeout)
    timer.daemon = True
    timer.start()
    try:
        yield stream
    finally:
        timer.cancel()
        group.kill()
        stream.close()
        if timed_out.is_set():
            raise HostError(f"{command[0]} did not finish in {Duration(timeout_s)}")


def _start_group(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None,
    directory: Path | None,
    *,
    may_daemonize: bool = False,
) -> ProcessGroup:
    environment = {**build_base_environment(), **(env or {})}
    try:
        return ProcessGroup(
            command,
            may_daemonize=may_daemonize,
            env=environment,
            cwd=directory,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )
    except OSError as error:
        raise HostError(f"cannot run {format_error(error)}") from error


def _write_stdin(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError), pipe:
        while data:
            data = data[pipe.write(data) :]
