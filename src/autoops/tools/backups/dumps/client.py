"""The interface to the client programs of a database server."""

import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import ClassVar

from autoops.config.databases import DatabaseUrl
from autoops.errors import HostError
from autoops.host import commands, supervised
from autoops.host.types.accounts import Account
from autoops.redact import MASK, redact
from autoops.tools.backups.archive.sparse import CHUNK_BYTES
from autoops.units import MINUTE, Duration

CONNECT_TIMEOUT_S = 15
_QUERY_TIMEOUT_S = 2 * CONNECT_TIMEOUT_S
_MAX_LOCK_TIMEOUT_S = 2 * MINUTE
_MAX_MESSAGE_LENGTH = 500

type DumpStream = Generator[bytes]


class DumpError(HostError):
    """A client program failed, as opposed to the destination."""


class DatabaseClient(ABC):
    """Access to the server of one URL. Call `connect` first. Every method may raise `DumpError`."""

    dump_suffix: ClassVar[str]
    row_markers: ClassVar[tuple[bytes, ...]]
    """A dump contains one of these if any table has a row."""

    def __init__(self, url: DatabaseUrl, timeout_s: float) -> None:
        """`timeout_s` limits the total time of all calls."""
        self.url, self.server_version = url, ""
        self._timeout_s, self._deadline = timeout_s, time.monotonic() + timeout_s
        self._lock_timeout_s = min(_MAX_LOCK_TIMEOUT_S, timeout_s / 2)
        self._account: Account | None = None
        self._env: dict[str, str] = {}

    @abstractmethod
    def connect(self) -> None:
        """Log in, set `server_version`, and check that the dump program is installed."""

    @abstractmethod
    def list_databases(self) -> list[str]:
        """Return the names of the server's databases, without templates and system schemas."""

    @abstractmethod
    def dump_database(self, name: str) -> DumpStream: ...

    @abstractmethod
    def dump_globals(self) -> DumpStream:
        """Yield the SQL that creates the server's roles or users, and their privileges."""

    def _read_output(self, command: Sequence[str]) -> str:
        return b"".join(self._stream_output(command, _QUERY_TIMEOUT_S)).decode(errors="replace")

    def _stream_output(
        self, command: Sequence[str], idle_timeout_s: float = float("inf")
    ) -> DumpStream:
        """Yield the output of `command`. `idle_timeout_s` limits each wait for more output."""
        program, idle_deadline = os.path.basename(command[0]), float("inf")

        def get_abort_reason() -> str:
            if time.monotonic() > self._deadline:
                return f"{program} did not finish within the timeout of {Duration(self._timeout_s)}"
            if time.monotonic() > idle_deadline:
                return (
                    f"{program} wrote nothing for {Duration(idle_timeout_s)};"
                    " a table is locked, or the server does not respond"
                )
            return ""

        try:
            with supervised.start_process(
                command, get_abort_reason, env=self._env, account=self._account
            ) as process:
                while True:
                    idle_deadline = time.monotonic() + idle_timeout_s
                    if not (chunk := process.output.read1(CHUNK_BYTES)):
                        break
                    idle_deadline = float("inf")
                    yield chunk
                result = process.wait()
        except HostError as error:
            raise DumpError(str(error)) from None
        if result.exit_code:
            message = format_failure(program, result)
            if self.url.password:
                message = re.sub(rf"(?<!\w){re.escape(self.url.password)}(?!\w)", MASK, message)
            raise DumpError(message)


def find_program(*names: str) -> str | None:
    """Return the path of the first of `names` that is installed."""
    search_path = commands.build_base_environment()["PATH"]
    return next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)


def format_failure(program: str, result: commands.CommandResult) -> str:
    """Return the program's message on one line, from its first error onwards."""
    first_error = re.search(r"(?im)^.*\b(error|fatal)\b", result.stderr)
    message = " ".join(result.stderr[first_error.start() if first_error else 0 :].split())
    if result.exit_code < 0:
        message = f"{program} was killed by signal {-result.exit_code}. {message}".rstrip(". ")
    return redact(message[:_MAX_MESSAGE_LENGTH]) or f"{program} exited with {result.exit_code}"


def select_variables(pattern: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if re.fullmatch(pattern, name)}
