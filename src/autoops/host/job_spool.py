"""The files through which `autoops job run` passes runs to the `jobs` check.

Each job has a directory, and each run has one file. The wrapper therefore needs no lock and no
access to the store. In the shared spool any user can create a file, so its content is untrusted.
"""

import hashlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from autoops import codec
from autoops.home import Home
from autoops.host import accounts, atomic_write, paths
from autoops.host.process_identity import ProcessIdentity
from autoops.host.types.timers import JobRun
from autoops.model import FrozenStruct
lazy from autoops.host.installation import get_installed_home

SHARED_ROOT = None if sys.platform == "win32" else Path("/var/spool/autoops")
MAX_RECORD_COUNT = 200
_MAX_RECORD_BYTES = 64 * 1024
_MAX_NUMBER = 2**33
_MAX_WRITE_DURATION_NS = 60 * 10**9
_SUFFIX = ".json"
_SAFE_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class RunRecord(FrozenStruct, frozen=True):
    run: JobRun
    processes: tuple[ProcessIdentity, ...]
    """The wrapper and the job."""


class SpoolEntry(FrozenStruct, frozen=True):
    path: Path
    user: str
    """The owner of the file. Empty for root and for the user that autoops runs as."""
    record: RunRecord | None
    """None if the file is invalid."""
    is_abandoned: bool = False
    """The processes have exited without recording a result."""


def get_private_root(home: Home) -> Path:
    return home.private_dir / "job-runs"


def list_roots(home: Home) -> list[Path]:
    """Return the private spool, and then the shared one if `home` is the system-wide instance."""
    roots = [get_private_root(home)]
    if SHARED_ROOT and paths.is_admin() and home in (paths.get_system_home(), get_installed_home()):
        roots.append(SHARED_ROOT)
    return roots


def get_job_directory(root: Path, name: str) -> Path:
    return root / hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:16]


def prepare_shared_root(root: Path, names: Collection[str]) -> None:
    """Create a directory like /tmp for each of `names`, and remove those of other jobs."""
    directories = {get_job_directory(root, name) for name in names}
    for directory in (root, *directories):
        directory.mkdir(mode=0o700, exist_ok=True)
        directory.chmod(0o755 if directory == root else 0o1777)
    for directory in set(root.iterdir()) - directories:
        shutil.rmtree(directory, ignore_errors=True)


def remove_shared_root() -> None:
    if SHARED_ROOT:
        shutil.rmtree(SHARED_ROOT, ignore_errors=True)


def write_record(directory: Path, record: RunRecord) -> None:
    """Write or replace the file of a run. The oldest files go if no check has consumed them."""
    for missing in [path for path in (directory, *directory.parents) if not path.is_dir()][::-1]:
        paths.create_private_directory(missing)
    atomic_write.write(directory / f"{record.run.id}{_SUFFIX}", codec.encode(record))
    for path in sorted(_list_paths(directory))[:-MAX_RECORD_COUNT]:
        if path.stem < record.run.id:
            remove_entry(path)


def read_entries(roots: Iterable[Path], name: str) -> list[SpoolEntry]:
    """Return a bounded number of the entries of the job `name`, in no particular order."""
    entries = []
    for path in (path for root in roots for path in _list_paths(get_job_directory(root, name))):
        entry = _read_entry(path)
        processes = entry.record.processes if entry.record else ()
        if _is_unfinished(entry) and all(process.is_known_dead() for process in processes):
            entry = _read_entry(path)  # the wrapper may have finished since the first read
            entry = SpoolEntry(path, entry.user, entry.record, _is_unfinished(entry))
        entries.append(entry)
    return entries


def remove_entry(path: Path) -> None:
    """Remove `path`, whatever its type. No link is followed."""
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _list_paths(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            complete_entries = (entry for entry in entries if not _is_being_written(entry))
            return [Path(entry) for entry in islice(complete_entries, 2 * MAX_RECORD_COUNT)]
    except FileNotFoundError, NotADirectoryError:
        return []


def _is_being_written(entry: os.DirEntry[str]) -> bool:
    if not atomic_write.is_partial_name(entry.name):
        return False
    with suppress(OSError):
        modified_ns = entry.stat(follow_symlinks=False).st_mtime_ns
        return abs(time.time_ns() - modified_ns) < _MAX_WRITE_DURATION_NS
    return True


def _is_unfinished(entry: SpoolEntry) -> bool:
    return entry.record is not None and entry.record.run.ended_at is None


def _read_entry(path: Path) -> SpoolEntry:
    with (
        suppress(OSError, ValueError, RecursionError),
        open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | _SAFE_OPEN_FLAGS)
        ) as file,
    ):
        file_stat = os.fstat(file.fileno())
        if stat.S_ISREG(file_stat.st_mode) and file_stat.st_nlink <= 1:
            record = codec.decode(file.read(_MAX_RECORD_BYTES), RunRecord)
            run = record.run
            numbers = (run.started_at, run.ended_at or 0, run.duration_s or 0)
            if path.name == run.id + _SUFFIX and all(
                0 <= number < _MAX_NUMBER for number in (*numbers, abs(run.exit_code or 0))
            ):
                return SpoolEntry(path, _get_user(file_stat), record)
    return SpoolEntry(path, "", None)


def _get_user(file_stat: os.stat_result) -> str:
    if sys.platform == "win32" or file_stat.st_uid in (0, os.geteuid()):
        return ""
    return accounts.get_owner_names(file_stat.st_uid, file_stat.st_gid)[0] or str(file_stat.st_uid)
