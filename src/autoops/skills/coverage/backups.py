"""Decides whether a component's data is in a good backup that has passed a restore test."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.config.databases import DatabaseEngine, DatabaseUrl, parse_database_url
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import discovery
from autoops.skills.coverage import data_stores
from autoops.skills.coverage.cells import (
    build_gap,
    build_proven_cell,
    build_row,
    combine_cells,
    reserve_name,
    suggest_command,
    suggest_table,
)
from autoops.skills.coverage.data_stores import DatabaseServer
from autoops.skills.coverage.inventory import Component
from autoops.state import proofs
from autoops.state.coverage import Aspect, Cell, CellState, CoverageRow, Fix, FixKind
from autoops.state.drill_lease import CANARY_PREFIX
from autoops.tools.backups import job_state
from autoops.tools.backups.check import BackupsCheck
from autoops.tools.backups.dumps.mysql import MysqlClient
from autoops.tools.backups.dumps.postgresql import PostgresqlClient
from autoops.tools.backups.records import RestoreTestRun

_QUERY_TIMEOUT_S = 5.0
_MAX_RECORD_COUNT = 2000
_REDIS_FILES = ("dump.rdb", "appendonlydir", "appendonly.aof")


class _BackupCells(NamedTuple):
    backed_up: Cell
    restore_tested: Cell


class BackupEvaluator:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._jobs = [job for job in ctx.config.backups if not job.name.startswith(CANARY_PREFIX)]
        self._used_names = {BUILTIN_JOB_NAME, *(job.name.casefold() for job in self._jobs)}
        self._report = BackupsCheck(ctx).run_check()
        self._restore_tests = {
            test.job: test
            for test in ctx.store.records.list_latest(RestoreTestRun, _MAX_RECORD_COUNT)
        }
        self._attributed_sources: set[tuple[str, object]] = set()

    def evaluate_component(self, component: Component) -> tuple[dict[Aspect, Cell], list[str]]:
        """Return the two backup cells of `component`, and the names of its databases."""
        results: list[_BackupCells] = []
        database_names: list[str] = []
        servers = list(data_stores.list_database_servers(component))
        sqlite_files = list(data_stores.list_sqlite_files(self._ctx, component))
        for server in servers:
            results += self._evaluate_server(component.name, server, database_names)
        database_names += (path.name for path in sqlite_files)
        file_paths = [] if servers and component.servers else data_stores.list_file_paths(component)
        results += self._evaluate_paths(component.name, [*sqlite_files, *file_paths])
        if servers and component.kind != "container":
            component.kind = "database"
        if results:
            return _combine_results(results), database_names
        if component.is_supervisor or component.protection_reason or component.is_job:
            return {}, []
        unknown = Cell(CellState.UNKNOWN, "autoops cannot tell whether it has data, or where")
        return _combine_results([_BackupCells(unknown, unknown)]), []

    def generate_job_rows(self) -> Iterator[CoverageRow]:
        """Yield a row for each job with a source that belongs to no evaluated component."""
        for job in self._jobs:
            urls = list(map(parse_database_url, job.databases))
            if any(
                (job.name, item) not in self._attributed_sources for item in (*job.sources, *urls)
            ):
                keys = [*map(str, job.sources), *(str(url) for url in urls if url.name)]
                results = [self._evaluate_job(job, key) for key in ("", *keys)]
                yield build_row(job.name, "backup", _combine_results(results))

    def _evaluate_server(
        self, name: str, server: DatabaseServer, database_names: list[str]
    ) -> Iterator[_BackupCells]:
        """Yield a result for each database of `server`, and append to `database_names`."""
        if server.engine == data_stores.REDIS and server.directory:
            yield from self._evaluate_redis(name, server.directory)
            return
        sources = [
            (job, url)
            for job in self._jobs
            for url in map(parse_database_url, job.databases)
            if server.is_named_by(url)
        ]
        self._attributed_sources.update((job.name, url) for job, url in sources)
        if not sources:
            # An hourly login that nobody configured could fill the server's log with failures.
            if self._ctx.caller.interactive and server.socket_paths and server.build_url():
                database_names += _list_databases(parse_database_url(server.build_url())) or ()
            yield self._evaluate_undumped_server(name, server)
            return
        # A URL without a name has the widest access.
        names = _list_databases(min((url for _, url in sources), key=lambda url: url.name))
        if names is None:
            unknown = Cell(CellState.UNKNOWN, "the server's databases cannot be listed")
            yield _BackupCells(unknown, unknown)
            yield from (self._evaluate_job(job, "") for job, _ in sources)
            return
        database_names += names
        for database in names or [""]:
            results = [
                self._evaluate_job(job, database and f"{url.server}/{database}")
                for job, url in sources
                if url.name in ("", database) or not database
            ]
            if results:
                yield _select_best(results)
        if missing := [n for n in names if all(url.name not in ("", n) for _, url in sources)]:
            yield self._suggest_dump(name, server, f"no job dumps {', '.join(missing)}")

    def _evaluate_redis(self, name: str, directory: Path) -> Iterator[_BackupCells]:
        """Redis replaces a snapshot atomically, so a copy of its files is consistent."""
        saved_paths = [directory / n for n in _REDIS_FILES if os.path.exists(directory / n)]
        yield from self._evaluate_paths(name, saved_paths or [directory])
        if not saved_paths:
            unknown = Cell(CellState.UNKNOWN, f"no Redis snapshot is visible in {directory}")
            yield _BackupCells(unknown, unknown)

    def _evaluate_undumped_server(self, name: str, server: DatabaseServer) -> _BackupCells:
        detail = "no job dumps it"
        for job, _ in self._find_sources(server.directory) if server.directory else ():
            detail = f"{job.name} copies the files of the running server, which may not restore"
            if job.before_command:
                detail = f"{job.name} copies its files, so its before_command must stop the server"
                unknown = Cell(CellState.UNKNOWN, detail)
                return _BackupCells(
                    *(combine_cells(unknown, c) for c in self._evaluate_job(job, ""))
                )
        if server.build_url():
            return self._suggest_dump(name, server, detail)
        instruction = (
            "Publish its port if it is PostgreSQL or MySQL in a container. Otherwise write a dump"
            " with the before_command of a [[backup]], and list that file in its sources"
        )
        state = CellState.GAP if server.directory else CellState.UNKNOWN
        detail = detail if server.directory else "autoops cannot dump it, or find its files"
        cell = Cell(state, detail, fixes=(Fix(FixKind.MANUAL, instruction),))
        return _BackupCells(cell, cell)

    def _suggest_dump(self, name: str, server: DatabaseServer, detail: str) -> _BackupCells:
        note = "" if server.socket_paths else ", and put the password in ~/.pgpass or ~/.my.cnf"
        return self._suggest_job(name, detail, {"databases": [server.build_url()]}, note)

    def _evaluate_paths(self, name: str, paths: list[Path]) -> Iterator[_BackupCells]:
        missing = []
        for path in paths:
            if sources := list(self._find_sources(path)):
                yield _select_best([self._evaluate_job(job, str(root)) for job, root in sources])
            else:
                missing.append(str(path))
        if missing:
            yield self._suggest_job(
                name, f"no job saves {', '.join(missing)}", {"sources": missing}
            )

    def _find_sources(self, path: Path) -> Iterator[tuple[BackupConfig, Path]]:
        """Yield each job that saves `path`, with the source that contains it."""
        real_path = Path(os.path.realpath(path))
        for job in self._jobs:
            for source in job.sources:
                root = Path(os.path.realpath(source))
                if real_path.is_relative_to(root) and not any(
                    ancestor.match(pattern)
                    for ancestor in (real_path, *real_path.parents)
                    if root in ancestor.parents
                    for pattern in job.exclude_patterns
                ):
                    if root == real_path:
                        self._attributed_sources.add((job.name, source))
                    yield job, source

    def _suggest_job(
        self, name: str, detail: str, keys: dict[str, object], note: str = ""
    ) -> _BackupCells:
        job_name = reserve_name(name, self._used_names)
        destination = next((str(job.destination) for job in self._jobs if job.destination), "")
        if not destination:
            destination = discovery.EXAMPLE_PATHS["destination"]
            note = f", with an existing directory on another disk as its destination{note}"
        table = suggest_table(
            "backup", {"name": job_name, **keys, "destination": destination}, note
        )
        gap = build_gap(detail, table, suggest_command(self._ctx, "backup", job_name, "--trial"))
        return _BackupCells(gap, gap)

    def _evaluate_job(self, job: BackupConfig, source: str) -> _BackupCells:
        """Evaluate `job` for one source path or database URL, or as a whole if `source` is ""."""
        state = job_state.load(self._ctx, job)
        command = suggest_command(self._ctx, "backup", job.name, "--trial")
        saved_at = state.saved_at.wall if state.saved_at else None
        if finding := next((f for f in self._report.findings if f.subject == job.name), None):
            advice = [Fix(FixKind.MANUAL, finding.advice.rstrip("."))] if finding.advice else []
            backed_up = build_gap(finding.summary, *advice, command, at=saved_at)
        elif not saved_at:
            backed_up = build_gap(f"the backup {job.name} has not run yet", command)
        elif source and state.profiles is not None and source not in state.profiles:
            gap = build_gap(f"the last backup {job.name} does not contain {source}", command)
            return _BackupCells(gap, gap)
        elif job.name in self._report.pending:
            backed_up = Cell(CellState.UNKNOWN, f"the backup {job.name} is due or running")
        else:
            backed_up = Cell(
                CellState.YES, f"{job.name} saves {source}" if source else "", saved_at
            )
        result, test = state.restore_test, self._restore_tests.get(job.name)
        if not result:
            gap = build_gap(f"{job.name} has had no restore test", command)
            return _BackupCells(backed_up, gap)
        tested_at, is_dump = result.tested_at.wall, "://" in source
        if result.failure:
            problem = f"the restore test of {job.name} failed: {result.failure}"
        elif result.limitation and (not source or f"{source}: " in result.limitation):
            fix = Fix(
                FixKind.MANUAL, "Remove the cause, so that a temporary server can load the dump"
            )
            return _BackupCells(backed_up, build_gap(result.limitation, fix, command, at=tested_at))
        elif not proofs.is_recent(self._ctx, tested_at):
            problem = f"the restore test of {job.name} was not within the last {proofs.MAX_AGE}"
        elif is_dump and not (test and f"loaded {source} into" in test.detail):
            problem = f"the last restore test of {job.name} did not load {source}"
        elif source and not is_dump and source not in result.sources:
            problem = f"no restore test of {job.name} is known to have included {source}"
        else:
            return _BackupCells(backed_up, build_proven_cell(f"{job.name} restores", tested_at))
        return _BackupCells(backed_up, build_gap(problem, command, at=tested_at))


def _list_databases(url: DatabaseUrl) -> list[str] | None:
    """Return the user's databases on a running server, or None if the query fails."""
    is_postgresql = url.engine is DatabaseEngine.POSTGRESQL
    client = (PostgresqlClient if is_postgresql else MysqlClient)(url, _QUERY_TIMEOUT_S)
    try:
        client.connect()
        names = client.list_databases()
    except HostError:
        return None
    # `postgres` is the maintenance database, and counts only if there is no other.
    return [name for name in names if not (is_postgresql and name == "postgres")] or names


def _select_best(results: list[_BackupCells]) -> _BackupCells:
    return max(results, key=lambda result: [cell.state is CellState.YES for cell in result])


def _combine_results(results: list[_BackupCells]) -> dict[Aspect, Cell]:
    return {
        Aspect.BACKED_UP: combine_cells(*(result.backed_up for result in results)),
        Aspect.RESTORE_TESTED: combine_cells(*(result.restore_tested for result in results)),
    }
