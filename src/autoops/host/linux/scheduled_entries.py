"""Lists the active systemd timers, the crontab lines and cron's periodic scripts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.linux.paths import has_systemd
from autoops.host.types.timers import ScheduledEntry

_SYSTEM_CRONTAB = Path("/etc/crontab")
_CRONTAB_DIRECTORY = Path("/etc/cron.d")
_SPOOL_DIRECTORIES = (Path("/var/spool/cron"), Path("/var/spool/cron/crontabs"))
_SCRIPT_INTERVALS = {
    Path("/etc/cron.hourly"): "1h",
    Path("/etc/cron.daily"): "1d",
    Path("/etc/cron.weekly"): "7d",
    Path("/etc/cron.monthly"): "31d",
}
_SCHEDULE_PATTERN = r"\s*(?P<schedule>@\w+|[\d*]\S*(?:\s+\S+){4})\s+"
_LAUNCHERS = re.compile(
    r"cd|test|\[|command|exec|env|nice|ionice|flock|timeout|sudo|chronic|sleep"
    r"|(ba|da)?sh|python[\d.]*|php[\d.]*|perl|node|ruby"
)
_MAX_FILE_BYTES = 1_000_000


def list_scheduled_entries(errors: list[str]) -> list[ScheduledEntry]:
    """Append to `errors` for each source that cannot be read."""
    entries: list[ScheduledEntry] = []
    try:
        entries += _list_timers()
    except HostError as error:
        errors.append(str(error))
    for path in _list_cron_files(errors):
        try:
            with path.open("rb") as file:
                text = file.read(_MAX_FILE_BYTES).decode(errors="replace")
        except OSError as error:
            errors.append(format_error(error))
            continue
        if interval := _SCRIPT_INTERVALS.get(path.parent):
            entries.append(
                ScheduledEntry(path.name, path=str(path), schedule=interval, command=text)
            )
        else:
            user = path.name if path.parent in _SPOOL_DIRECTORIES else ""
            entries += parse_crontab(text, path, user)
    return entries


def parse_crontab(text: str, path: Path, user: str) -> Iterator[ScheduledEntry]:
    """Yield the entries of `text`. Without `user`, each line names its own."""
    pattern = _SCHEDULE_PATTERN + (r"(?P<user>)" if user else r"(?P<user>\S+)\s+")
    for line in text.split("\n"):
        match = re.match(pattern, line)
        command = line[match.end() :].rstrip() if match else ""
        if match and command and not re.search(r"run-parts .*/etc/cron\.", command):
            is_named_file = path.parent == _CRONTAB_DIRECTORY
            yield ScheduledEntry(
                path.name if is_named_file else _find_program_name(command),
                path=str(path),
                schedule=" ".join(match["schedule"].split()),
                user=user or match["user"],
                line_prefix=match[0],
                command=command,
            )


def _find_program_name(command: str) -> str:
    """Return the name of the program that does the work, and never an argument of that program."""
    command = re.sub(r"(?:^|(?<=[;&|(]))\s*(?:cd|test|\[|sleep) [^;&|]*[;&|]+", "", command)
    for word in re.sub(r"""\w+=("[^"]*"|'[^']*'|\S*)""", "", command).split():
        name = PurePosixPath(word.strip("'\"();")).name
        is_program = re.fullmatch(r"[^\W\d][\w.-]*", name) and not name.endswith(".lock")
        if is_program and not _LAUNCHERS.fullmatch(name):
            return PurePosixPath(name).stem
    return "cron"


def _list_timers() -> Iterator[ScheduledEntry]:
    if not has_systemd():
        return
    command = ["systemctl", "show", "--property=Id,Unit,ActiveState,Transient", "*.timer"]
    result = commands.run(command, timeout_s=60).require_success("cannot list the timers")
    for block in result.stdout.split("\n\n"):
        timer = dict(re.findall(r"(\w+)=(.*)", block))
        if timer.get("ActiveState") == "active" and timer.get("Transient") != "yes":
            name = timer["Id"].removesuffix(".timer")
            yield ScheduledEntry(name, unit=timer["Id"], service=timer.get("Unit", ""))


def _list_cron_files(errors: list[str]) -> Iterator[Path]:
    if os.path.isfile(_SYSTEM_CRONTAB):
        yield _SYSTEM_CRONTAB
    # Debian's cron and run-parts ignore a name with a dot; cronie ignores only leftover files.
    ignored_pattern = r"\." if os.path.exists("/etc/debian_version") else r"^\.|\.rpm\w+$"
    for directory in (_CRONTAB_DIRECTORY, *_SCRIPT_INTERVALS, *_SPOOL_DIRECTORIES):
        try:
            paths = sorted(filter(os.path.isfile, directory.iterdir()))
        except FileNotFoundError:
            continue
        except OSError as error:
            errors.append(format_error(error))
            continue
        for path in paths:
            is_ignored = re.search(f"{ignored_pattern}|~$", path.name) or (
                directory in _SCRIPT_INTERVALS and not path.stat().st_mode & 0o111
            )
            if directory in _SPOOL_DIRECTORIES or not is_ignored:
                yield path
