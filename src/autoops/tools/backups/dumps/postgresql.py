"""Dumps a PostgreSQL server with `pg_dump` and `pg_dumpall`."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from autoops.config.databases import POSTGRESQL_ADDRESS_VARIABLES, POSTGRESQL_CREDENTIAL_VARIABLES
from autoops.host import supervised
from autoops.tools.backups.dumps.client import (
    CONNECT_TIMEOUT_S,
    DatabaseClient,
    DumpError,
    DumpStream,
    find_program,
    select_variables,
)

_VERSION_DIRECTORY_PATTERNS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")
# The schema is explicit, because a database's owner controls its `search_path`.
_SERVER_QUERY = """
SELECT pg_catalog.current_setting('server_version_num'),
       pg_catalog.has_table_privilege('pg_catalog.pg_authid', 'SELECT')
"""
_DATABASES_QUERY = """
SELECT pg_catalog.json_agg(datname ORDER BY datname) FROM pg_catalog.pg_database
WHERE datallowconn AND datname <> 'template1' AND datconnlimit <> -2
  AND pg_catalog.has_database_privilege(oid, 'CONNECT')
"""
"""A `datconnlimit` of -2 marks a database whose `DROP DATABASE` was interrupted."""


class PostgresqlClient(DatabaseClient):
    dump_suffix = ".dump"
    # The newline of a row before the end-of-data marker, with and without a block header between.
    row_markers = (b"\n\0\5\0\0\0\\.\n\n\n", b"\n\\.\n\n\n")
    _can_read_passwords = False

    def connect(self) -> None:
        """As root, first try peer authentication as the role's account, by default `postgres`."""
        url, address_env = self.url, select_variables(POSTGRESQL_ADDRESS_VARIABLES)
        is_local = (url.host or address_env.get("PGHOST") or "/").startswith("/")
        account = supervised.find_account(url.user or address_env.get("PGUSER") or "postgres")
        peer_error = None
        if account and is_local and not url.password:
            self._account, self._env = account, address_env
            try:
                return self._query_server()
            except DumpError as error:
                if not re.search("authentication|password|role |pg_hba|denied|service", str(error)):
                    raise
                peer_error = error
        self._account, self._env = (
            None,
            address_env | select_variables(POSTGRESQL_CREDENTIAL_VARIABLES),
        )
        if url.password:
            self._env["PGPASSWORD"] = url.password
        try:
            return self._query_server()
        except DumpError as error:
            raise peer_error or error from None

    def list_databases(self) -> list[str]:
        return json.loads(self._run_query(_DATABASES_QUERY) or "[]") or []

    def dump_database(self, name: str) -> DumpStream:
        # The backend compresses. Compressed input would defeat restic's deduplication.
        options = ["--format=custom", "--compress=0", self._build_lock_option()]
        return self._stream_output([*self._build_command("pg_dump", name), *options])

    def dump_globals(self) -> DumpStream:
        command = [*self._build_command("pg_dumpall", ""), "--globals-only"]
        # The role may have no access to the default, `postgres`. pg_dumpall would parse a name
        # with "=" or ":" as a connection string.
        if re.fullmatch("[^=:]+", self.url.name):
            command.append(f"--database={self.url.name}")
        if not self._can_read_passwords:
            command.append("--no-role-passwords")
        return self._stream_output([*command, self._build_lock_option()])

    def _query_server(self) -> None:
        version_number, _, can_read_passwords = self._run_query(_SERVER_QUERY).partition("|")
        if not version_number.isdecimal():
            raise DumpError(f"psql returned {version_number[:50]!r}, expected a version number")
        self.server_version = str(int(version_number) // 10_000)
        self._can_read_passwords = can_read_passwords == "t"
        self._find_program("pg_dump")

    def _run_query(self, query: str) -> str:
        command = self._build_command("psql", self.url.name or "postgres", client_encoding="UTF8")
        options = ["--no-psqlrc", "--no-align", "--tuples-only", f"--command={query}"]
        return self._read_output([*command, *options]).strip()

    def _build_lock_option(self) -> str:
        return f"--lock-wait-timeout={int(self._lock_timeout_s * 1000)}"

    def _build_command(self, program: str, database: str, **extra_parameters: str) -> list[str]:
        parameters = {
            "connect_timeout": str(CONNECT_TIMEOUT_S),
            **dict(self.url.options),
            "host": self.url.host,
            "port": self.url.port,
            "user": self.url.user,
            "dbname": database,
            **extra_parameters,
        }
        connection_string = " ".join(
            f"{key}='{re.sub(r"['\\]", r'\\\g<0>', value)}'"
            for key, value in parameters.items()
            if value
        )
        # Debian's pg_wrapper selects the version of a cluster by `--port`.
        port_options = [f"--port={self.url.port}"] if self.url.port else []
        options = ["--no-password", *port_options, f"--dbname={connection_string}"]
        return [self._find_program(program), *options]

    def _find_program(self, name: str) -> str:
        """Return the program on `PATH`, unless that is missing or would have another version.

        Debian's pg_wrapper runs the version of a local cluster, whatever host the URL names.
        """
        path = find_program(name)
        if not path or (self.url.host and Path(path).resolve().name == "pg_wrapper"):
            path = find_versioned_program(name, self.server_version) or path
        if not path:
            raise DumpError(f"{name} is not installed; install the PostgreSQL client programs")
        return path


def find_versioned_program(name: str, major_version: str) -> str | None:
    """Return `name` from the package of `major_version`, or else from the newest package."""
    paths_by_version = {}
    for pattern in _VERSION_DIRECTORY_PATTERNS:
        for path in Path("/").glob(f"{pattern}/{name}"):
            with suppress(ValueError):
                if os.access(path, os.X_OK):
                    paths_by_version[int(path.parts[-3].removeprefix("pgsql-"))] = str(path)
    newest_path = paths_by_version.get(max(paths_by_version, default=0))
    return paths_by_version.get(int(major_version or 0), newest_path)
