"""The restore test of a version's dumps: loads each into a temporary server, and counts rows."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from autoops.config.backups import BackupConfig
from autoops.config.databases import DatabaseEngine
from autoops.context import Context
from autoops.errors import AutoopsError, HostError, format_error
from autoops.host import temporary_server
from autoops.redact import redact
from autoops.tools.backups.archive.sparse import MemberContent, fill_holes
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.dumps.loader import LoadResult
from autoops.tools.backups.dumps.mysql_loader import MysqlLoader
from autoops.tools.backups.dumps.postgresql_loader import PostgresqlLoader
from autoops.tools.backups.dumps.records import DumpRecord
from autoops.units import format_count

_LOADERS = {DatabaseEngine.POSTGRESQL: PostgresqlLoader, DatabaseEngine.MYSQL: MysqlLoader}
_MAX_ERROR_LENGTH = 300


class DumpLoadError(AutoopsError):
    """A dump does not load into a server that is equivalent to the original."""


@dataclass
class DumpTestResult:
    loaded_dumps: list[str] = field(default_factory=list)
    unloaded_dumps: list[str] = field(default_factory=list)
    """For each dump that this machine cannot load, a sentence with the reason."""


def load_dumps(
    ctx: Context,
    job: BackupConfig,
    records: tuple[DumpRecord, ...],
    members: Iterator[tuple[TarMember, MemberContent]],
    deadline: float,
) -> DumpTestResult:
    """Load the databases among the verified `members`, until the monotonic `deadline`.

    Raise `DumpLoadError` if a dump is at fault.
    """
    result, records_by_path = DumpTestResult(), {record.path: record for record in records}
    remove_abandoned_servers(ctx, job)
    for member, content in members:
        if not (record := records_by_path[member.path]).database:
            continue
        ctx.listener.on_progress(f"Loading {record.url} into a temporary server")
        try:
            row_counts = _load_dump(_get_prefix(ctx, job), record, content, deadline).dumped_rows
        except (HostError, OSError) as error:
            reason = format_error(error)
            result.unloaded_dumps.append(f"only hashes were checked for {record.url}: {reason}")
        else:
            result.loaded_dumps.append(
                f"loaded {record.url} into a temporary server and found its"
                f" {format_count(len(row_counts), 'table')}"
                f" with {format_count(sum(row_counts.values()), 'row')}"
            )
    return result


def remove_abandoned_servers(ctx: Context, job: BackupConfig) -> None:
    """Remove the directories of earlier tests. The caller must hold the job's lock."""
    temporary_server.remove_directories(_get_prefix(ctx, job))


def check_load_result(record: DumpRecord, result: LoadResult) -> None:
    """Raise `DumpLoadError` if the dump is at fault, or `HostError` if the server may be."""
    pattern = _LOADERS[record.engine].environment_error_pattern
    environment_errors = [error for error in result.errors if re.search(pattern, error)]
    # An extension may add rows of its own to a table, so only a lower count is a mismatch.
    mismatches = [
        f"table {table.decode(errors='replace')} has {result.loaded_rows.get(table, 'none')}"
        f" of its {format_count(row_count, 'row')}"
        for table, row_count in result.dumped_rows.items()
        if result.loaded_rows.get(table, -1) < row_count
    ]
    if not mismatches and (not result.errors or (environment_errors and result.dumped_rows)):
        return
    first_errors = (environment_errors or result.errors)[:1]
    reason = "; ".join(redact(text[:_MAX_ERROR_LENGTH]) for text in first_errors + mismatches[:1])
    if environment_errors or result.server_difference:
        raise HostError("; ".join(filter(None, (result.server_difference, reason))))
    raise DumpLoadError(f"the dump of {record.url} does not load: {reason}")


def _load_dump(
    prefix: str, record: DumpRecord, content: MemberContent, deadline: float
) -> LoadResult:
    with temporary_server.create_directory(prefix) as (directory, account):
        loader = _LOADERS[record.engine](record, directory, account, deadline)
        loader.check_free_space()
        loader.write_file(loader.dump_file, fill_holes(content))
        result = loader.load_dump()
    check_load_result(record, result)
    return result


def _get_prefix(ctx: Context, job: BackupConfig) -> str:
    return f"autoops-restore-test-{zlib.crc32(f'{ctx.home.state_dir}/{job.name}'.encode()):08x}-"
