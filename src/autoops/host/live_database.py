"""Copies a SQLite database that another program is using, through SQLite's backup API.

SQLite opens files by path, follows links and creates `-wal` and `-shm` files. The copy therefore
runs in a child process that is confined to the database's directory and runs as its owner.
"""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.trees import open_root

if sys.platform == "win32":
    from autoops.host.windows import live_database as native
else:
    from autoops.host.linux import live_database as native

LOCK_TIMEOUT_S = 10.0

is_write_locked = native.is_write_locked
"""Return whether a connection holds SQLite's exclusive lock on the open database file."""


def copy_database(database: Path, copy_path: Path, timeout_s: float) -> None:
    """Write a consistent copy of `database`, whose path contains no link, or raise `HostError`."""
    command = commands.build_module_command(
        __name__, str(database), str(copy_path), str(LOCK_TIMEOUT_S)
    )
    commands.run(command, timeout_s=timeout_s).require_success()


def _copy_confined(database: Path, copy_path: Path, lock_timeout_s: float) -> None:
    with closing(sqlite3.connect(copy_path)) as target, open_root(database.parent) as directory:
        target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        file, file_stat = directory.open(database.name)
        file.close()
        path = native.confine_process(directory, file_stat) / database.name
        # `Path.as_uri` imports a module, which would fail after chroot.
        uri = f"file:{quote(os.fsencode(path))}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=0)) as source:
            _begin_read(source, lock_timeout_s)
            source.backup(target, pages=-1)  # a write between smaller steps would restart it
        current_stat = directory.stat(database.name)
        if not current_stat or current_stat.inode != file_stat.inode:
            raise HostError("the database file was replaced during the copy")


def _begin_read(source: sqlite3.Connection, timeout_s: float) -> None:
    """Take the read lock. `backup` would wait without limit, and `timeout` polls too slowly."""
    deadline = time.monotonic() + timeout_s
    source.execute("BEGIN")
    while True:
        try:
            source.execute("PRAGMA schema_version").fetchall()
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
        else:
            return


if __name__ == "__main__":
    try:
        _copy_confined(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
    except sqlite3.Error as failure:
        sys.exit(str(failure))
    except (HostError, OSError) as failure:
        sys.exit(format_error(failure))
