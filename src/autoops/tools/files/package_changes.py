"""Accepts a package manager's changes, based on its records and never on timing alone."""

import os
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
lazy import hashlib

from autoops.context import Context
from autoops.host import hashing, packages
from autoops.host.packages import PackageFileRecord
from autoops.host.trees import DirectoryHandle, FileType
from autoops.model import ChangeRecord
from autoops.tools.files.content_store import open_parent
from autoops.tools.files.file_state import FileState
from autoops.tools.files.root_baseline import PAGE_ROW_COUNT, BaselineRow, RootBaseline
from autoops.units import format_count

CAUSE_PACKAGE_OPERATION = "during a package operation"
"""The cause of a difference that a package manager or a package's script may have made."""

_UNSAFE_MODE_BITS = stat.S_ISUID | stat.S_ISGID | stat.S_IWOTH
_CTIME_TOLERANCE_NS = 2_000_000_000
_MAX_SUMMARY_PACKAGE_COUNT = 5


def record_package_owners(root_baseline: RootBaseline) -> None:
    """Record each path's package now, because a package's record of a removed file is deleted."""
    for _ in _scan_package_records(root_baseline, sys.maxsize):
        pass


def accept_package_changes(
    ctx: Context, subject: str, root_baseline: RootBaseline, changed_ns: int
) -> list[ChangeRecord]:
    """Accept the differences that match package records, and return at most one change record."""
    accepted_counts = Counter[str]()
    root_baseline.mark_owners_unconfirmed()
    for row, package_record in _scan_package_records(
        root_baseline, root_baseline.metadata.packages_ns
    ):
        if _matches_package_record(root_baseline, row, package_record, changed_ns):
            accepted_counts[package_record.package] += root_baseline.accept_path(row.path)
        elif package_record.digest and not row.cause:
            # A restore would also revert the package's version of the file.
            root_baseline.set_cause(row.path, CAUSE_PACKAGE_OPERATION)
    for path, package in root_baseline.list_unconfirmed_owners():
        accepted_counts[package] += root_baseline.accept_path(path)
    if not accepted_counts.total():
        return []
    names = ", ".join(name for name, _ in accepted_counts.most_common(_MAX_SUMMARY_PACKAGE_COUNT))
    if len(accepted_counts) > _MAX_SUMMARY_PACKAGE_COUNT:
        names += f" and {len(accepted_counts) - _MAX_SUMMARY_PACKAGE_COUNT} more"
    summary = (
        f"the package manager changed {format_count(accepted_counts.total(), 'file')} in {subject}"
    )
    return [ChangeRecord(ctx.now().wall, "package", subject, f"{summary} ({names})")]


def _scan_package_records(
    root_baseline: RootBaseline, since_ns: int
) -> Iterator[tuple[BaselineRow, PackageFileRecord]]:
    """Record the package of each path, and yield the differing paths of recent packages."""
    real_path = root_baseline.metadata.real_path
    records = packages.list_package_files(real_path, since_ns)
    while page := list(islice(records, PAGE_ROW_COUNT)):
        paths = [record.path.removeprefix(real_path.rstrip("/")) for record in page]
        root_baseline.set_package_owners(
            (path, record.package) for path, record in zip(paths, page, strict=True)
        )
        for path, record in zip(paths, page, strict=True):
            if (
                record.is_recent
                and (row := root_baseline.get_row(path))
                and row.expected_state != row.observed_state
            ):
                yield row, record


def _matches_package_record(
    root_baseline: RootBaseline,
    row: BaselineRow,
    package_record: PackageFileRecord,
    changed_ns: int,
) -> bool:
    if not row.observed_state:
        return False
    observed_state = FileState.parse(row.observed_state)
    expected_state = row.expected_state and FileState.parse(row.expected_state)
    # dpkg records neither mode nor owner, so they must be unchanged, or harmless in a new entry.
    if expected_state and expected_state.kind is observed_state.kind:
        if (expected_state.mode, expected_state.uid, expected_state.gid) != (
            observed_state.mode,
            observed_state.uid,
            observed_state.gid,
        ):
            return False
    elif observed_state.uid or (
        observed_state.kind is not FileType.LINK and observed_state.mode & _UNSAFE_MODE_BITS
    ):
        return False
    try:
        with open_parent(root_baseline.metadata.real_path, row.path) as (parent, name):
            file_stat = parent.stat(name)
            if observed_state.kind is FileType.DIRECTORY:
                return not package_record.digest
            if not file_stat or file_stat.ctime_ns > changed_ns + _CTIME_TOLERANCE_NS:
                return False  # it was written after the package manager had finished
            if observed_state.kind is FileType.LINK:
                return not package_record.digest and _is_link_target_packaged(package_record.path)
            return bool(package_record.digest) and _matches_both_digests(
                parent, name, package_record.digest, observed_state.content
            )
    except OSError:
        return False


def _is_link_target_packaged(link: str) -> bool:
    """Return whether `link` points to a packaged path. Packages record no link targets."""
    target = os.path.realpath(link)
    return any(record.path == target for record in packages.list_package_files(target, sys.maxsize))


def _matches_both_digests(
    parent: DirectoryHandle, name: str, package_digest: str, observed_digest: str
) -> bool:
    """Verify both digests in one read, so that the verified content is the accepted content."""
    algorithm, _, expected_digest = package_digest.partition(":")
    package_hasher = hashlib.new(algorithm, usedforsecurity=False)
    baseline_hasher = hashing.create_hasher()
    with parent.open(name)[0] as file:
        while chunk := file.read(hashing.CHUNK_BYTES):
            package_hasher.update(chunk)
            baseline_hasher.update(chunk)
    return (
        package_hasher.hexdigest() == expected_digest
        and baseline_hasher.hexdigest() == observed_digest
    )
