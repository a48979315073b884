"""The only code that selects versions to prune. It also applies after a failed backup."""

from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter, itemgetter

from autoops.config.backups import BackupConfig
from autoops.tools.backups.job_state import JobState, RetainedVersion
from autoops.tools.backups.profiles import MIN_LOSS_BYTES, MIN_LOSS_FILE_COUNT
from autoops.tools.backups.records import VersionState
from autoops.units import DAY, Timestamp

_LARGE_LOSS_FRACTION = 0.1
_LOSS_RETENTION_S = 30 * DAY
_PERIOD_FORMATS = {"keep_daily": "%Y-%m-%d", "keep_weekly": "%G-%V", "keep_monthly": "%Y-%m"}


def select_excess_versions(
    state: JobState, job: BackupConfig, now: Timestamp
) -> list[RetainedVersion]:
    """Return the versions to delete, oldest first.

    At most `2 * keep + 4` remain, plus one for each day, week and month that `job` retains. As many
    again may remain of those dated in the future.
    """
    sorted_versions = sorted(
        state.versions, key=lambda version: (version.id == state.current_id, version.created_at)
    )
    future_versions = [
        version
        for version in sorted_versions
        if version.id != state.current_id and version.is_future(now)
    ]
    past_versions = [version for version in sorted_versions if version not in future_versions]
    retained_ids = _select_retained(past_versions, job.keep)
    retained_ids |= _select_retained(future_versions, job.keep)
    retained_ids |= {version.id for version in _find_version_before_loss(past_versions, now)}
    retained_ids |= {version.id for version in _find_peak_before_loss(past_versions, now)}
    # After the clock is set back, the good versions are the ones dated in the future.
    for is_future in (False, True):
        versions = [version for version in sorted_versions if version.is_future(now) is is_future]
        retained_ids.update(_select_by_calendar(versions, job))
    return [version for version in sorted_versions if version.id not in retained_ids]


def _select_by_calendar(versions: list[RetainedVersion], job: BackupConfig) -> Iterator[str]:
    """Yield the id of the last complete version in each retained local day, week and month.

    As in restic, a period without a version does not count, and one version can serve all rules.
    """
    complete_versions = sorted(
        (version for version in versions if version.state is VersionState.COMPLETE),
        key=attrgetter("created_at"),
    )
    for key, period_format in _PERIOD_FORMATS.items():
        if period_count := job.retention_counts.get(key):
            ids_by_period = {
                version.created_at.to_local_datetime().strftime(period_format): version.id
                for version in complete_versions
            }
            yield from list(ids_by_period.values())[-period_count:]


def _select_retained(versions: list[RetainedVersion], keep_count: int) -> set[str]:
    """Return the ids to retain of `versions`, which are ordered oldest first.

    Only a complete version displaces a complete one.
    """
    complete_versions = [version for version in versions if version.state is VersionState.COMPLETE]
    start_index = (
        versions.index(complete_versions[-keep_count])
        if len(complete_versions) >= keep_count
        else 0
    )
    other_versions = [
        version for version in versions[start_index:] if version.state is not VersionState.COMPLETE
    ]
    # For a job that is never complete, the newest usable version is the default for a restore.
    usable_versions = [version for version in other_versions if version.state.is_usable]
    retained_other_ids = {version.id for version in (*other_versions[-1:], *usable_versions[-1:])}
    for version in reversed(other_versions):
        if len(retained_other_ids) < keep_count:
            retained_other_ids.add(version.id)
    return retained_other_ids | {
        version.id
        for version in complete_versions[-keep_count:] + _find_decline_start(complete_versions)
    }


def _find_decline_start(complete_versions: list[RetainedVersion]) -> list[RetainedVersion]:
    """Return the version before a decline of two or more versions that reaches the newest.

    A slow decline is suspect only once it has halved the source, which may take over `keep` runs.
    """
    index = len(complete_versions) - 1
    while index > 0 and _is_decline(complete_versions[index - 1], complete_versions[index]):
        index -= 1
    return [complete_versions[index]] if index <= len(complete_versions) - 3 else []


def _find_version_before_loss(
    versions: list[RetainedVersion], now: Timestamp
) -> list[RetainedVersion]:
    """Return the complete version of the last 30 days before the largest loss of at least 10%.

    A loss of less than half is not suspect, because it may be a routine deletion.
    """
    complete_versions = [version for version in versions if version.state is VersionState.COMPLETE]
    losses = [
        (lost_fraction, older)
        for older, newer in pairwise(complete_versions)
        if now - older.created_at < _LOSS_RETENTION_S
        and (lost_fraction := _get_lost_fraction(older, newer)) >= _LARGE_LOSS_FRACTION
    ]
    return [max(losses, key=itemgetter(0))[1]] if losses else []


def _find_peak_before_loss(
    versions: list[RetainedVersion], now: Timestamp
) -> list[RetainedVersion]:
    """Return the complete version of which the newest has lost most, if a decline is recent.

    Small losses therefore add up, even if the sources grow or stay the same in between.
    """
    candidates: list[RetainedVersion] = []
    for version in versions:
        if version.state is VersionState.COMPLETE:
            candidates = [version] if version.accepted else [*candidates, version]
    if not candidates:
        return []
    newest = candidates.pop()
    if newest.last_decline_at is None or now - newest.last_decline_at >= _LOSS_RETENTION_S:
        return []
    losses = [
        (lost_fraction, older)
        for older in reversed(candidates)
        if (lost_fraction := _get_lost_fraction(older, newest, counts_single_files=True))
    ]
    return [max(losses, key=itemgetter(0))[1]] if losses else []


def _get_lost_fraction(
    older: RetainedVersion, newer: RetainedVersion, *, counts_single_files: bool = False
) -> float:
    """Return the share of files or of non-log bytes that `newer` lacks, whichever is larger."""
    if not older.totals or not newer.totals or newer.accepted:
        return 0.0
    lost_count = older.totals.file_count - newer.totals.file_count
    data_bytes = older.totals.size_bytes - older.log_bytes
    lost_bytes = data_bytes - max(0, newer.totals.size_bytes - newer.log_bytes)
    is_small_source = older.totals.file_count < 2 * MIN_LOSS_FILE_COUNT
    min_lost_count = 1 if counts_single_files and not is_small_source else MIN_LOSS_FILE_COUNT
    return max(
        lost_count / older.totals.file_count if lost_count >= min_lost_count else 0.0,
        lost_bytes / data_bytes if lost_bytes >= MIN_LOSS_BYTES else 0.0,
    )


def _is_decline(older: RetainedVersion, newer: RetainedVersion) -> bool:
    if not older.totals or not newer.totals or newer.accepted:
        return False
    lost_bytes = older.totals.size_bytes - newer.totals.size_bytes
    return newer.totals.file_count < older.totals.file_count or lost_bytes >= MIN_LOSS_BYTES
