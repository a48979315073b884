"""dpkg's database and log, as dpkg(1), deb-md5sums(5) and dpkg-query(1) describe them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from autoops.host import commands
from autoops.host.types.packages import PackageFileRecord
from autoops.model import ChangeRecord
from autoops.units import Timestamp

DATABASE_DIRECTORY = Path("/var/lib/dpkg")
LOG_FILE = Path("/var/log/dpkg.log")

_STABLE_STATUSES = {"installed", "triggers-pending", "triggers-awaited"}
_TAIL_BYTES = 512 * 1024
_LOG_DELAY_S = 0.02  # file timestamps lag the clock by up to one kernel tick
_LOG_LINE_PATTERN = r"(?m)^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (\S+)"
_ACTION_LINE_PATTERN = (
    r"(?m)^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (install|upgrade|remove) ([^\s:]+)\S* (\S+) (\S+)$"
)


def list_lock_files() -> tuple[Path, ...]:
    return (DATABASE_DIRECTORY / "lock-frontend", DATABASE_DIRECTORY / "lock")


def is_package_in_transition(path: str) -> bool:
    """Return whether a package that owns `path` is partly installed or partly removed."""
    # With /lib a link to /usr/lib, dpkg may know the file by either name.
    path_without_usr = path.removeprefix("/usr")
    search_result = commands.run(
        ["dpkg-query", "--search", path_without_usr, f"/usr{path_without_usr}"], timeout_s=10
    )
    if not (packages := parse_owners(search_result.stdout)):
        return False
    show_command = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", *packages]
    return not _STABLE_STATUSES.issuperset(commands.run(show_command, timeout_s=10).stdout.split())


def parse_owners(output: str) -> list[str]:
    """Return the package names in the output of `dpkg-query --search`, without diversions."""
    owner_lists = re.findall(r"(?m)^((?:\S+, )*\S+): /", output)
    return [name for names in owner_lists for name in names.split(", ")]


def get_database_mtime_ns() -> int:
    try:
        return os.stat(f"{DATABASE_DIRECTORY}/status").st_mtime_ns
    except OSError:
        return 0


def list_changes(since: float) -> Iterator[ChangeRecord]:
    for log_file in (LOG_FILE.with_name(f"{LOG_FILE.name}.1"), LOG_FILE):
        with suppress(FileNotFoundError), log_file.open("rb") as file:
            file_stat = os.fstat(file.fileno())
            if file_stat.st_mtime >= since:
                file.seek(max(0, file_stat.st_size - _TAIL_BYTES))
                yield from parse_log(file.read().decode(errors="replace"), since)


def find_operation_start(since: float) -> float:
    """Return the time of the first log line after `since` if it starts a run, or else `since`."""
    with LOG_FILE.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        lines = re.findall(_LOG_LINE_PATTERN, file.read().decode(errors="replace"))
    threshold = f"{Timestamp(since).to_local_datetime():%Y-%m-%d %H:%M:%S}"
    for index, (time_text, action) in enumerate(lines):
        if time_text >= threshold:
            # Without an earlier line, rotation or truncation may have removed the true start.
            if action == "startup" and (index or not _was_rotated_since(since)):
                with suppress(ValueError, OverflowError):
                    return max(since, datetime.fromisoformat(time_text).timestamp() - _LOG_DELAY_S)
            break
    return since


def _was_rotated_since(since: float) -> bool:
    rotated_log = LOG_FILE.with_name(f"{LOG_FILE.name}.1")
    return LOG_FILE.stat().st_size > _TAIL_BYTES or (
        rotated_log.exists() and rotated_log.stat().st_mtime > since
    )


def parse_log(text: str, since: float) -> Iterator[ChangeRecord]:
    for time_text, action, name, old_version, new_version in re.findall(_ACTION_LINE_PATTERN, text):
        try:
            timestamp = Timestamp(datetime.fromisoformat(time_text).timestamp())
        except ValueError, OverflowError:
            continue
        if timestamp + 1 > since:  # the log has a resolution of one second
            descriptions = {
                "install": f"{new_version} was installed",
                "upgrade": f"went from {old_version} to {new_version}"
                if old_version != new_version
                else f"{new_version} was reinstalled",
                "remove": f"{old_version} was removed",
            }
            yield ChangeRecord(timestamp, "package", name, f"package {name} {descriptions[action]}")


def list_package_files(substring: str, since_ns: int) -> Iterator[PackageFileRecord]:
    encoded_substring = os.fsencode(substring)
    conffiles: dict[str, str] | None = None
    for name in os.listdir(DATABASE_DIRECTORY / "info"):
        if not name.endswith(".list"):
            continue
        package = name.removesuffix(".list")
        with suppress(FileNotFoundError), open(f"{DATABASE_DIRECTORY}/info/{name}", "rb") as file:
            if encoded_substring not in (file_list := file.read()):
                continue
            is_recent = os.fstat(file.fileno()).st_mtime_ns > since_ns  # rewritten at each unpack
            if is_recent and conffiles is None:
                conffiles = _read_conffiles()
            digests = {**_read_md5sums(package), **(conffiles or {})} if is_recent else {}
            package = package.partition(":")[0]
            lines = file_list.split(b"\n")
            for path in (os.fsdecode(line) for line in lines if line and encoded_substring in line):
                digest = f"md5:{digests[path]}" if path in digests else ""
                yield PackageFileRecord(path, package, is_recent, digest)
                # dpkg installs the new version of an edited conffile under this name.
                if is_recent and conffiles and path in conffiles:
                    yield PackageFileRecord(f"{path}.dpkg-dist", package, is_recent, digest)


def _read_md5sums(package: str) -> dict[str, str]:
    try:
        lines = (DATABASE_DIRECTORY / "info" / f"{package}.md5sums").read_bytes().split(b"\n")
    except FileNotFoundError:
        return {}
    return {f"/{line[34:]}": line[:32] for line in map(os.fsdecode, lines)}


def _read_conffiles() -> dict[str, str]:
    query = [
        "dpkg-query",
        f"--admindir={DATABASE_DIRECTORY}",
        "--show",
        "--showformat=${Conffiles}\\n",
    ]
    result = commands.run(query, timeout_s=30)
    result.require_success("dpkg-query failed")
    return dict(re.findall(r"(?m)^ (/.*) ([0-9a-f]{32})\b", result.stdout))
