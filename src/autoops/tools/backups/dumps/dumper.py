"""Dumps the databases of one job into a backend."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import NamedTuple
from urllib.parse import quote

from blake3 import blake3
from msgspec.structs import replace

from autoops.config.backups import BackupConfig
from autoops.config.databases import DatabaseEngine, parse_database_url
from autoops.errors import HostError
from autoops.tools.backups.dumps.client import DatabaseClient, DumpError, DumpStream
from autoops.tools.backups.dumps.records import DUMP_DIRECTORY, DumpRecord
from autoops.tools.backups.profiles import SourceTotals
lazy from autoops.tools.backups.dumps.mysql import MysqlClient
lazy from autoops.tools.backups.dumps.postgresql import PostgresqlClient

_MAX_NAME_BYTES = 180
_MARKER_OVERLAP_BYTES = 32
_NOT_PERMITTED_PATTERN = (
    r"(?i)(\w+ command|\w+) denied.{0,100}|not supported.*|unknown (variable|option).*"
)

type DumpWriter = Callable[[str, Callable[[], DumpStream]], None]
"""Stores a dump under an archive name. It may start the dump again, and stores nothing on error."""


class _PlannedDump(NamedTuple):
    client: DatabaseClient
    record: DumpRecord


class DatabaseDumper:
    """The dumps of one run. A failed dump is added to `failures`, and stops no other."""

    def __init__(
        self, job: BackupConfig, timeout_s: float, progress: Callable[[str, int], None]
    ) -> None:
        self.urls = [parse_database_url(text) for text in job.databases]
        self.records: list[DumpRecord] = []
        self.failures: list[str] = []
        self.warnings: list[str] = []
        self.listed_urls: dict[str, set[str]] = {}
        """By server, all of its databases. Only for a URL that has no database name."""
        self._timeout_s, self._report_progress = timeout_s, progress
        self._planned_dumps: list[_PlannedDump] = []

    @property
    def totals(self) -> SourceTotals:
        return SourceTotals(len(self.records), sum(record.size_bytes for record in self.records))

    @property
    def planned_records(self) -> list[DumpRecord]:
        return [dump.record for dump in self._planned_dumps]

    def connect(self) -> None:
        """Log in to each server, and decide which dumps to write. This changes nothing."""
        for url in self.urls:
            is_postgresql = url.engine is DatabaseEngine.POSTGRESQL
            client = (PostgresqlClient if is_postgresql else MysqlClient)(url, self._timeout_s)
            try:
                client.connect()
                names = [url.name] if url.name else client.list_databases()
                if not names:
                    raise DumpError("the server has no database that this user can access")
            except DumpError as error:
                self.failures.append(f"cannot dump {url}: {error}")
                continue
            if not url.name:
                self.listed_urls[url.server] = {f"{url.server}/{name}" for name in names}
            for name in (*names, ""):
                self._plan_dump(client, name)
        self._planned_dumps.sort(key=lambda dump: not dump.record.database)

    def write_dumps(self, write_dump: DumpWriter) -> None:
        """Write each database, and then the globals of each server that had a successful dump."""
        for client, record in self._planned_dumps:
            if not record.database and all(r.server != record.server for r in self.records):
                continue
            finished_records: list[DumpRecord] = []
            try:
                write_dump(record.path, partial(self._stream, client, record, finished_records))
                if not finished_records:
                    raise DumpError("the destination did not read the whole dump")
                self.records.append(finished_records[-1])
            except DumpError as error:
                if not record.database and (match := re.search(_NOT_PERMITTED_PATTERN, str(error))):
                    self.warnings.append(f"{record.subject} are not saved: {match[0]}")
                else:
                    self.failures.append(f"cannot dump {record.subject}: {error}")

    def require_data(self, file_count: int) -> None:
        """Raise `HostError` if every dump has failed and there is no file to save instead."""
        if self.failures and not self.records and not file_count:
            raise HostError("; ".join(self.failures))

    def _plan_dump(self, client: DatabaseClient, database: str) -> None:
        url, planned_records = client.url, self.planned_records
        if any(record.url == f"{url.server}/{database}" for record in planned_records):
            return
        used_paths = {record.path.casefold() for record in planned_records}
        path = next(p for p in _generate_paths(client, database) if p.casefold() not in used_paths)
        record = DumpRecord(path, url.engine, url.server, client.server_version, database)
        self._planned_dumps.append(_PlannedDump(client, record))

    def _stream(
        self, client: DatabaseClient, record: DumpRecord, finished_records: list[DumpRecord]
    ) -> DumpStream:
        """Yield the dump, and then append its measurements to `finished_records`."""
        hasher, size_bytes, has_rows, tail = blake3(), 0, False, b""
        chunks = client.dump_database(record.database) if record.database else client.dump_globals()
        with closing(chunks):
            for chunk in chunks:
                hasher.update(chunk)
                size_bytes += len(chunk)
                if not has_rows:
                    tail = tail[-_MARKER_OVERLAP_BYTES:] + chunk
                    has_rows = any(marker in tail for marker in client.row_markers)
                self._report_progress(f"Dumping {record.subject}", size_bytes)
                yield chunk
        if not size_bytes:
            raise DumpError("the dump program wrote no output")
        finished_records.append(
            replace(record, size_bytes=size_bytes, digest=hasher.hexdigest(), has_rows=has_rows)
        )


def list_connection_failures(job: BackupConfig) -> list[str]:
    """Return an error for each URL of `job` whose server or dump program is not available."""
    dumper = DatabaseDumper(job, job.timeout, lambda *_: None)
    dumper.connect()
    return dumper.failures


def _generate_paths(client: DatabaseClient, database: str) -> Iterator[str]:
    """Yield the possible archive names of a dump, the plainest first."""
    url = client.url
    stem, suffix = (
        (_escape_name(database), client.dump_suffix)
        if database
        else (f"globals/{url.engine}", ".sql")
    )
    yield f"{DUMP_DIRECTORY}/{stem}{suffix}"
    address = re.sub(r"[^\w.]+", "-", f"{url.host or 'localhost'} {url.port}").strip("-")[-50:]
    yield f"{DUMP_DIRECTORY}/{stem}@{address}{suffix}"
    yield from (f"{DUMP_DIRECTORY}/{stem}@{address}-{number}{suffix}" for number in count(2))


def _escape_name(name: str) -> str:
    """Percent-encode the characters that a file name cannot contain on Linux or Windows."""
    escaped_name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|%+]', lambda m: quote(m[0], safe=""), name)
    return escaped_name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
