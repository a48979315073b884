"""Loads a dump into a temporary MariaDB or MySQL server."""

import re
from collections.abc import Iterable

from autoops.errors import HostError
from autoops.tools.backups.dumps.client import find_program, format_failure
from autoops.tools.backups.dumps.loader import DumpLoader, LoadResult, RowCounts
from autoops.tools.backups.dumps.mysql import CLIENT_PROGRAMS

_SERVER_PROGRAMS = ("mariadbd", "mysqld", "/usr/libexec/mariadbd", "/usr/libexec/mysqld")
_SERVER_OPTIONS = (
    *("--skip-networking", "--loose-mysqlx=OFF", "--event-scheduler=OFF", "--skip-log-bin"),
    *("--skip-symbolic-links", "--max-allowed-packet=1G", "--innodb-strict-mode=OFF"),
    *("--innodb-flush-log-at-trx-commit=0", "--skip-innodb-doublewrite"),
)
_LOG_SIZE_OPTION = "--loose-innodb-log-file-size=32M"
_STATEMENT_PATTERN = re.compile(rb"(CREATE TABLE|INSERT INTO) (`(?:[^`]|``)++`) ")
_QUOTED_PATTERN = re.compile(rb"'(?:[^'\\]++|\\.)*+'|`[^`]*+`")
_COLUMN_LIST_PATTERN = re.compile(rb"INSERT INTO +\(")
# A view or routine may refer to a database, function or user that is not in the dump.
_MISSING_REFERENCE_PATTERN = r"ERROR (1049|1146|1305|1356|1449|1630) "


class MysqlLoader(DumpLoader):
    # An unknown character set, function, collation, engine, plugin, option or type; encryption;
    # a data directory; a foreign server; a lack of memory or space.
    environment_error_pattern = (
        r"ERROR (1115|1128|1273|1286|1524|1911|4161|3185|1477|1037|1041|1021|1114) "
        r"|errno: (13|28|140)\b"
    )

    def load_dump(self) -> LoadResult:
        server = _require_program(_SERVER_PROGRAMS)
        version = self._run_command([server, "--no-defaults", "--version"]).stdout
        options = ["--no-defaults", f"--datadir={self.directory / 'data'}", _LOG_SIZE_OPTION]
        if "MariaDB" in version:
            installer = _require_program(("mariadb-install-db", "mysql_install_db"))
            access_options = ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
            self._run_setup_command([installer, *options, *access_options, "--skip-test-db"])
        else:
            self._run_setup_command([server, *options, "--initialize-insecure"])
        socket_option = f"--socket={self.directory / 'socket'}"
        options += [socket_option, f"--secure-file-priv={self.directory}", *_SERVER_OPTIONS]
        # `--binary-mode` disables the client's own commands, such as `connect` and `system`.
        client = [
            *(
                _require_program(CLIENT_PROGRAMS),
                "--no-defaults",
                "--protocol=socket",
                socket_option,
            ),
            *("--user=root", "--binary-mode", "--batch", "--skip-column-names"),
            *("--default-character-set=utf8mb4", "--max-allowed-packet=1G"),
        ]
        with self._run_server([server, *options], client):
            # The name is the original, because the dump of a routine or view may contain it.
            quoted_name = f"`{self.record.database.replace('`', '``')}`"
            self._run_setup_command(
                [*client, f"--execute=CREATE DATABASE IF NOT EXISTS {quoted_name}"]
            )
            client += ["--force", f"--database={self.record.database}"]
            result = self._run_command(client, self.dump_file)
            with self.dump_file.open("rb") as file:
                dumped_rows = count_inserted_rows(file)
            loaded_rows = self._count_loaded_rows(client, list(dumped_rows), b"FROM")
        errors = re.findall(r"(?m)^ERROR \d+ .*", result.stderr)
        if result.exit_code and not errors:
            errors = [format_failure("the client", result)]
        if loaded_rows == dumped_rows:
            errors = [error for error in errors if not re.match(_MISSING_REFERENCE_PATTERN, error)]
        return LoadResult(dumped_rows, loaded_rows, errors, self._compare_version(version))

    def _compare_version(self, version_output: str) -> str:
        release = ".".join(self.record.server_version.split(".")[:2])
        if f" {release}." in version_output:
            return ""
        return f"the installed server is not version {release}, which wrote the dump"


def count_inserted_rows(lines: Iterable[bytes]) -> RowCounts:
    """Count the rows of each table in a dump. A newline in a value is always escaped there."""
    row_counts: RowCounts = {}
    table, is_in_routine = b"", False
    for line in lines:
        if not table and line.startswith(b"DELIMITER ;"):
            is_in_routine = line.startswith(b"DELIMITER ;;")
        elif not table and not is_in_routine and (match := _STATEMENT_PATTERN.match(line)):
            row_counts.setdefault(match[2], 0)
            table = match[2] if match[1] == b"INSERT INTO" else b""
        if table:
            syntax = _QUOTED_PATTERN.sub(b"", line)
            row_counts[table] += syntax.count(b"(") - bool(_COLUMN_LIST_PATTERN.match(syntax))
            table = b"" if syntax.rstrip().endswith(b";") else table
    return row_counts


def _require_program(names: tuple[str, ...]) -> str:
    if not (path := find_program(*names)):
        raise HostError(f"neither {names[0]} nor {names[1]} is installed")
    return path
