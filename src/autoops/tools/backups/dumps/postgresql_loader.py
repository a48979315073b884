"""Loads a dump into a temporary PostgreSQL server."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from autoops.errors import HostError
from autoops.tools.backups.dumps.client import find_program, format_failure
from autoops.tools.backups.dumps.loader import DumpLoader, LoadResult, RowCounts
from autoops.tools.backups.dumps.postgresql import find_versioned_program

_DATABASE = "restore_test"
_SETTINGS = (
    *("listen_addresses=", "unix_socket_permissions=0700", "dynamic_shared_memory_type=mmap"),
    *("fsync=off", "full_page_writes=off", "wal_level=minimal", "max_wal_senders=0"),
    *("max_wal_size=128MB", "shared_buffers=32MB", "autovacuum=off", "max_worker_processes=0"),
    *("max_logical_replication_workers=0", "log_min_messages=fatal"),
)
_RESTORE_OPTIONS = (
    *("--no-owner", "--no-privileges", "--no-tablespaces", "--no-comments"),
    *("--no-subscriptions", "--no-publications", "--no-security-labels"),
)
# A refresh may query a foreign server, a user mapping has its password, and a policy needs roles.
_SKIPPED_ENTRY_PATTERN = rb"\d+; \d+ \d+ (MATERIALIZED VIEW DATA|USER MAPPING|POLICY) "
_IDENTIFIER = rb'(?:"(?:[^"]|"")*+"|[^ ".]++)'
_COPY_PATTERN = re.compile(
    rb"COPY (%s\.%s) .*FROM stdin;\n" % (_IDENTIFIER, _IDENTIFIER), re.DOTALL
)


class PostgresqlLoader(DumpLoader):
    environment_error_pattern = (
        r"extension .* is not available|extension control file|could not (access|open) .*file"
        r"|could not load library|shared_preload_libraries|(must|can only) (be )?(pre)?load"
        r"|can only create extension|could not create locale|ICU|(role|collation) .* does not exist"
        r"|unrecognized configuration parameter|out of (shared )?memory|No space left"
        r"|could not establish connection|user mapping not found|has not been populated"
    )

    def load_dump(self) -> LoadResult:
        data_option = f"--pgdata={self.directory / 'data'}"
        self._run_setup_command(
            [
                *(self._find_program("initdb"), data_option, "--username=postgres", "--auth=trust"),
                *("--locale=C", "--encoding=UTF8", "--no-sync"),
            ]
        )
        server = [self._find_program("postgres"), "-D", str(self.directory / "data")]
        server += ["-k", str(self.directory), *(f"--{setting}" for setting in _SETTINGS)]
        with self._run_server(server, self._build_psql_command("postgres")):
            difference = self._create_database() or self._compare_version()
            errors = self._restore_entries()
            with self._start_process(self._build_print_command("--data-only")) as process:
                dumped_rows = count_copied_rows(process.output)
                if (result := process.wait()).exit_code:
                    errors.append(format_failure("pg_restore", result))
            psql = self._build_psql_command(_DATABASE)
            loaded_rows = self._count_loaded_rows(psql, list(dumped_rows), b"FROM ONLY")
        return LoadResult(dumped_rows, loaded_rows, errors, difference)

    def _create_database(self) -> str:
        """Create the database with the dump's encoding and locale, or return why that failed."""
        schema = self._run_command(self._build_print_command("--create", "--schema-only")).stdout
        match = re.search(r" WITH TEMPLATE = template0 (ENCODING = '\w+')(.*);\n", schema)
        encoding, locale = match.groups() if match else ("", "")
        statement = f"--command=CREATE DATABASE {_DATABASE} TEMPLATE template0 {encoding}"
        psql = self._build_psql_command("postgres")
        if not (result := self._run_command([*psql, statement + locale])).exit_code:
            return ""
        self._run_setup_command([*psql, statement])
        return format_failure("psql", result)

    def _compare_version(self) -> str:
        version = (self.directory / "data" / "PG_VERSION").read_text().strip()
        if version.partition(".")[0] == self.record.server_version:
            return ""
        return f"PostgreSQL {version} is installed, but {self.record.server_version} wrote the dump"

    def _restore_entries(self) -> list[str]:
        pg_restore = self._find_program("pg_restore")
        listing = self._run_command([pg_restore, "--list", str(self.dump_file)]).stdout.encode()
        entries = [e for e in listing.splitlines(True) if not re.match(_SKIPPED_ENTRY_PATTERN, e)]
        list_file = self.write_file(self.dump_file.with_name("entries"), entries)
        options = [*_RESTORE_OPTIONS, f"--use-list={list_file}", *self._build_address(_DATABASE)]
        if not (result := self._run_command([pg_restore, *options, str(self.dump_file)])).exit_code:
            return []
        errors = re.findall(r"(?m)^pg_restore: error: (.*)", result.stderr)
        return errors or [format_failure("pg_restore", result)]

    def _build_print_command(self, *options: str) -> list[str]:
        pg_restore = self._find_program("pg_restore")
        return [pg_restore, *options, "--no-tablespaces", "--file=-", str(self.dump_file)]

    def _build_psql_command(self, database: str) -> list[str]:
        options = ["--no-psqlrc", "--no-align", "--tuples-only", *self._build_address(database)]
        return [self._find_program("psql"), *options]

    def _build_address(self, database: str) -> list[str]:
        return [f"--host={self.directory}", "--username=postgres", f"--dbname={database}"]

    def _find_program(self, name: str) -> str:
        """Return `name` from the directory of the server, so that all programs have one version."""
        version = self.record.server_version
        initdb = find_versioned_program("initdb", version) or find_program("initdb")
        if initdb and os.access(path := Path(initdb).resolve().with_name(name), os.X_OK):
            return str(path)
        raise HostError(f"the PostgreSQL server program {name} is not installed")


def count_copied_rows(lines: Iterable[bytes]) -> RowCounts:
    """Count the rows of each `COPY` statement in the output of `pg_restore --data-only`."""
    row_counts, statement, line_iterator = {}, b"", iter(lines)
    for line in line_iterator:
        if statement or line.startswith(b"COPY "):
            statement += line  # a quoted name may contain newlines
        if match := _COPY_PATTERN.fullmatch(statement):
            row_counts[match[1]] = sum(1 for _ in iter(line_iterator.__next__, b"\\.\n"))
            statement = b""
    return row_counts
