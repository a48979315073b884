"""Queries the rpm database, which has no record of removed packages."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from autoops.host import commands
from autoops.host.types.packages import PackageFileRecord
from autoops.model import ChangeRecord
from autoops.units import Timestamp

DATABASE_DIRECTORIES = (Path("/usr/lib/sysimage/rpm"), Path("/var/lib/rpm"))

_DATABASE_FILE_NAMES = ("rpmdb.sqlite", "Packages.db", "Packages")
_ALGORITHMS_BY_DIGEST_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
_QUERY_BATCH_SIZE = 20
_TIMESTAMP = re.compile(r"[0-9]{1,10}")
"""rpm prints `(none)` for a tag that is missing from a corrupt header."""


def list_lock_files() -> tuple[Path, ...]:
    return tuple(directory / ".rpm.lock" for directory in DATABASE_DIRECTORIES)


def get_database_mtime_ns() -> int:
    return ((database := _find_database()) and database[1]) or 0


def list_changes(since: float) -> Iterator[ChangeRecord]:
    for install_time, name, version in _run_query(
        "%{INSTALLTIME}\t%{NAME}\t%{VERSION}-%{RELEASE}\n", "--all"
    ):
        if _TIMESTAMP.fullmatch(install_time) and int(install_time) + 1 > since:
            yield ChangeRecord(
                Timestamp(install_time), "package", name, f"package {name} {version} was installed"
            )


def list_package_files(substring: str, since_ns: int) -> Iterator[PackageFileRecord]:
    names = sorted({name for (name,) in _run_query("%{NAME}\n", "--all")})
    query_format = (
        "[%{=NAME}\t%{=INSTALLTIME}\t%{FILEFLAGS:fflags}\t%{FILEDIGESTS}\t%{FILENAMES}\n]"
    )
    for start in range(0, len(names), _QUERY_BATCH_SIZE):
        for name, install_time, flags, digest, path in _run_query(
            query_format, *names[start:][:_QUERY_BATCH_SIZE]
        ):
            if substring in path and _TIMESTAMP.fullmatch(install_time):
                is_recent = int(install_time) >= since_ns // 10**9
                algorithm = _ALGORITHMS_BY_DIGEST_LENGTH.get(len(digest)) if is_recent else None
                digest = f"{algorithm}:{digest}" if algorithm else ""  # noqa: PLW2901
                yield PackageFileRecord(path, name, is_recent, digest)
                if is_recent and "c" in flags:  # the new version of an edited configuration file
                    yield PackageFileRecord(f"{path}.rpmnew", name, is_recent, digest)


def _find_database() -> tuple[Path, int] | None:
    for directory in DATABASE_DIRECTORIES:
        for name in _DATABASE_FILE_NAMES:
            with suppress(OSError):
                return directory, os.stat(f"{directory}/{name}").st_mtime_ns
    return None


def _run_query(query_format: str, *selection: str) -> Iterator[list[str]]:
    if not (database := _find_database()):
        return
    command = [
        "rpm",
        "--query",
        f"--dbpath={database[0]}",
        "--nosignature",
        "--queryformat",
        query_format,
    ]
    result = commands.run([*command, *selection], timeout_s=30)
    result.require_success("rpm failed")
    tab_count = query_format.count("\t")
    rows = (line.split("\t", tab_count) for line in result.stdout.split("\n") if line)
    yield from (row for row in rows if len(row) > tab_count)
