"""The interface that loads one dump into a temporary server, and the limits on its processes."""

import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple

from autoops.errors import HostError
from autoops.host import supervised, temporary_server
from autoops.host.commands import CommandResult
from autoops.host.polling import wait_until
from autoops.host.types.accounts import Account
from autoops.tools.backups.dumps.client import format_failure
from autoops.tools.backups.dumps.records import DumpRecord
from autoops.units import MINUTE, Size

_START_TIMEOUT_S = 2 * MINUTE
_MIN_RESERVE_BYTES, _MAX_RESERVE_BYTES = 256_000_000, 5_000_000_000
_EMPTY_SERVER_BYTES = 200_000_000
_SPACE_FACTOR = 4
"""The estimated size of a dump's copy, tables and indexes, as a multiple of the dump's size."""

type RowCounts = dict[bytes, int]
"""By table name, which is quoted for SQL and in the dump's encoding."""


class LoadResult(NamedTuple):
    dumped_rows: RowCounts
    loaded_rows: RowCounts
    errors: list[str]
    """The messages of the statements that failed."""
    server_difference: str
    """How the temporary server differs from the original, or "" if it is equivalent."""


class DumpLoader(ABC):
    """A method raises `HostError` if this machine cannot do the test."""

    environment_error_pattern: ClassVar[str]
    """Matches an error that only shows that the temporary server lacks something."""

    def __init__(
        self, record: DumpRecord, directory: Path, account: Account | None, deadline: float
    ) -> None:
        """`deadline` is a value of `time.monotonic`."""
        self.record, self.directory = record, directory
        self.dump_file = directory.with_name("dump")
        self._account, self._deadline = account, deadline
        total_bytes = shutil.disk_usage(directory).total
        self._reserve_bytes = min(max(_MIN_RESERVE_BYTES, total_bytes // 10), _MAX_RESERVE_BYTES)

    @abstractmethod
    def load_dump(self) -> LoadResult:
        """Start a server, load `dump_file`, and count the rows in both."""

    def check_free_space(self) -> None:
        required_bytes = _SPACE_FACTOR * self.record.size_bytes + _EMPTY_SERVER_BYTES
        required_bytes += self._reserve_bytes
        if (free_bytes := shutil.disk_usage(self.directory).free) < required_bytes:
            raise HostError(
                f"a temporary server needs {Size(required_bytes)} free in"
                f" {self.directory.parents[1]}, which has {Size(free_bytes)}"
            )

    def write_file(self, path: Path, chunks: Iterator[bytes] | list[bytes]) -> Path:
        """Write `path`, a sibling of `directory`, so that only the server's account can read it."""
        path.unlink(missing_ok=True)
        path.touch(0o600, exist_ok=False)
        with path.open("wb") as file:
            file.writelines(chunks)
        if self._account:
            shutil.chown(path, self._account.uid, self._account.gid)
        return path

    def _start_process(
        self, command: Sequence[str], input_file: Path | None = None
    ) -> AbstractContextManager[supervised.SupervisedProcess]:
        """Start `command` without the user's option files and the live server's variables."""
        env = {"HOME": str(self.directory), "TMPDIR": str(self.directory)}
        return supervised.start_process(
            command, self._get_abort_reason, env=env, account=self._account, input_source=input_file
        )

    def _run_command(self, command: Sequence[str], input_file: Path | None = None) -> CommandResult:
        with self._start_process(command, input_file) as process:
            return process.collect_result()

    def _run_setup_command(self, command: Sequence[str]) -> None:
        if (result := self._run_command(command)).exit_code:
            program = os.path.basename(command[0])
            raise HostError(f"{program} failed: {format_failure(program, result)}")

    @contextmanager
    def _run_server(self, command: Sequence[str], client: Sequence[str]) -> Iterator[None]:
        """Run the server `command` during the block, which starts when `client` can connect."""
        program = os.path.basename(command[0])
        with ExitStack() as stack:
            with ThreadPoolExecutor(1, initializer=temporary_server.isolate_thread) as pool:
                server = pool.submit(stack.enter_context, self._start_process(command)).result()
            if not wait_until(
                lambda: not server.is_running() or not self._run_command(client).exit_code,
                _START_TIMEOUT_S,
                0.1,
            ):
                raise HostError(f"the temporary {program} did not start")
            if server.is_running():
                yield
            if not server.is_running():
                message = format_failure(program, server.wait())
                raise HostError(f"the temporary {program} exited: {message}")

    def _count_loaded_rows(
        self, client: Sequence[str], tables: list[bytes], from_clause: bytes
    ) -> RowCounts:
        """Return the row counts of those `tables` that exist. `client` must ignore errors."""
        queries = [
            b"SELECT %d, COUNT(*) %s %s;\n" % (index, from_clause, table)
            for index, table in enumerate(tables)
        ]
        script = self.write_file(self.dump_file.with_name("queries"), queries)
        rows = re.findall(r"(?m)^(\d+)\W(\d+)$", self._run_command(client, script).stdout)
        return {tables[int(index)]: int(row_count) for index, row_count in rows}

    def _get_abort_reason(self) -> str:
        if time.monotonic() > self._deadline:
            return "the load exceeded the job's timeout"
        if shutil.disk_usage(self.directory).free < self._reserve_bytes:
            parent = self.directory.parents[1]
            return f"the load would leave under {Size(self._reserve_bytes)} free in {parent}"
        return ""
