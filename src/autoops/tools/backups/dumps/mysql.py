"""Dumps a MariaDB or MySQL server with `mariadb-dump` or `mysqldump`."""

import os

from autoops.config.databases import MYSQL_VARIABLES
from autoops.tools.backups.dumps.client import (
    CONNECT_TIMEOUT_S,
    DatabaseClient,
    DumpError,
    DumpStream,
    find_program,
    select_variables,
)

CLIENT_PROGRAMS = ("mariadb", "mysql")
_DUMP_PROGRAMS = ("mariadb-dump", "mysqldump")
_SYSTEM_DATABASES = ("information_schema", "performance_schema", "sys", "mysql")
_DUMP_OPTIONS = (
    *("--opt", "--single-transaction", "--routines", "--events", "--triggers", "--hex-blob"),
    *("--no-tablespaces", "--max-allowed-packet=1G", "--default-character-set=utf8mb4"),
    # An option file may have been written for other dumps.
    *("--skip-force", "--skip-no-data", "--skip-no-create-info", "--quote-names"),
    *("--skip-replace", "--skip-insert-ignore"),
)


class MysqlClient(DatabaseClient):
    dump_suffix = ".sql"
    row_markers = (b"\nINSERT INTO `",)

    def connect(self) -> None:
        self._env = select_variables(MYSQL_VARIABLES)
        self._env["HOME"] = os.path.expanduser("~")  # for ~/.my.cnf; systemd sets no HOME
        if self.url.password:
            self._env["MYSQL_PWD"] = self.url.password
        self._build_command(_DUMP_PROGRAMS)
        self.server_version = self._run_query("SELECT VERSION()", self.url.name).strip()

    def list_databases(self) -> list[str]:
        query = "SELECT HEX(schema_name) FROM information_schema.schemata ORDER BY schema_name"
        names = (bytes.fromhex(line).decode() for line in self._run_query(query, "").split())
        # The server lists a directory such as `lost+found` with this prefix.
        return [n for n in names if n not in _SYSTEM_DATABASES and not n.startswith("#mysql50#")]

    def dump_database(self, name: str) -> DumpStream:
        """Yield SQL without `USE`, so that it loads into whichever database the client selects."""
        collation = self._run_query("SELECT @@collation_database", name).strip()
        yield f"ALTER DATABASE COLLATE {collation};\n".encode()
        command = [*self._build_command(_DUMP_PROGRAMS), *_DUMP_OPTIONS]
        if "MariaDB" not in self.server_version:  # GTIDs would load only into an empty server
            command.append("--loose-set-gtid-purged=OFF")
        # The program has no option that limits its wait for a lock.
        yield from self._stream_output([*command, "--", name], self._lock_timeout_s)

    def dump_globals(self) -> DumpStream:
        if "MariaDB" not in self.server_version:
            raise DumpError("not supported by mysqldump")
        # With `--insert-ignore`, the statements skip the users that a new server already has.
        options = ["--system=users", "--insert-ignore", "--skip-force"]
        command = [*self._build_command(_DUMP_PROGRAMS), *options]
        return self._stream_output(command, self._lock_timeout_s)

    def _run_query(self, query: str, database: str) -> str:
        options = [
            *("--batch", "--skip-table", "--skip-column-names", "--default-character-set=utf8mb4"),
            *(f"--connect-timeout={CONNECT_TIMEOUT_S}", f"--execute={query}"),
            f"--database={database or 'information_schema'}",
        ]
        return self._read_output([*self._build_command(CLIENT_PROGRAMS), *options])

    def _build_command(self, programs: tuple[str, ...]) -> list[str]:
        if not (program := find_program(*programs)):
            raise DumpError(
                f"neither {' nor '.join(programs)} is installed; install the server's client"
            )
        url, options = self.url, dict(self.url.options)
        command = [program]
        if defaults_file := options.pop("defaults-file", ""):
            command.append(f"--defaults-file={defaults_file}")
        elif url.password:  # a password in an option file would override MYSQL_PWD
            command.append("--no-defaults")
        if url.host.startswith("/"):
            options |= {"host": "localhost", "socket": url.host, "protocol": "socket"}
        elif url.port:  # `localhost` would select the default socket, whatever the port
            options |= {"host": url.host or "localhost", "port": url.port, "protocol": "tcp"}
        elif url.host:
            options["host"] = url.host
        if url.user:
            options["user"] = url.user
        return [*command, *(f"--{k}={v}" if v else f"--{k}" for k, v in options.items())]
