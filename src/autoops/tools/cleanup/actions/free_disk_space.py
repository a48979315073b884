"""Deletes files that the cleanup rules allow, oldest first, until a disk is below its threshold."""

from collections.abc import Callable, Iterator
from pathlib import Path

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.trees import FileStat
from autoops.model import ActionEffect, Target
from autoops.tools.cleanup.ages import FileAge
from autoops.tools.cleanup.deletion import DirectoryCleaner, find_age_cutoff
from autoops.tools.cleanup.disk_pressure import DiskPressure, find_disk_rules, measure_after_freeing
from autoops.tools.cleanup.scopes import CleanupScope, build_scope, group_by_directory
from autoops.tools.cleanup.statistics import CleanupStatistics
from autoops.tools.files import own_changes
from autoops.units import Percent, Size, format_count

_MAX_PASS_COUNT = 3
"""One pass for bytes, one for inodes, and one for files that were written or opened meanwhile."""


class FreeDiskSpace(Action, frozen=True):
    name = "free-disk-space"
    effect = ActionEffect.DESTRUCTIVE
    exemptions = Exemption.DEGRADED_STORE

    path: Path
    """A mount point, anything on that filesystem, or a `[[disk]]` directory with a limit."""

    def get_description(self) -> str:
        return f"free space on {self.path}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        directories = {
            rule.path / subdirectory for rule, subdirectory in find_disk_rules(ctx, self.path)
        }
        return tuple(map(Target.for_path, sorted(directories) or [self.path]))

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not (pressure := DiskPressure.measure(ctx, self.path)):
            return Rejection.unneeded(f"{self.path} is at {pressure}, below its warning threshold")
        if not find_disk_rules(ctx, self.path):
            return Rejection.refused(f"no [[cleanup]] rule allows deleting anything on {self.path}")
        scopes, refusal_reasons = self._build_scopes(ctx)
        statistics, get_gain = CleanupStatistics(dry_run=True), _select_gain_function(pressure)
        if any(
            get_gain(file_stat) for _, file_stat in _iter_deletable_files(ctx, scopes, statistics)
        ):
            return None
        if scopes:
            refusal_reasons.insert(
                0, f"the [[cleanup]] rules on {self.path} find no file old enough to delete"
            )
        return Rejection.refused("; ".join(refusal_reasons + statistics.list_skip_reasons()))

    def preview(self, ctx: Context) -> ActionResult:
        statistics = CleanupStatistics(dry_run=True)
        _delete_oldest_files(
            ctx, self._build_scopes(ctx)[0], DiskPressure.measure(ctx, self.path), statistics
        )
        return ActionResult(statistics.format_summary(), statistics.to_evidence())

    def apply(self, ctx: Context) -> ActionResult:
        scopes = self._build_scopes(ctx)[0]
        with own_changes.track(ctx, [scope.root for scope in scopes]) as change_log:
            return self._free_space(
                ctx, scopes, CleanupStatistics(dry_run=False, change_log=change_log)
            )

    def _free_space(
        self, ctx: Context, scopes: list[CleanupScope], statistics: CleanupStatistics
    ) -> ActionResult:
        pressure_before = pressure_after = DiskPressure.measure(ctx, self.path)
        for _ in range(_MAX_PASS_COUNT):
            if not pressure_after or not _delete_oldest_files(
                ctx, scopes, pressure_after, statistics
            ):
                break
            pressure_after = measure_after_freeing(
                ctx, self.path, pressure_before, statistics.freed_bytes
            )
        before, after = pressure_before.usage, pressure_after.usage
        freed_bytes = max(0, before.used_bytes - after.used_bytes)
        freed_inodes = max(0, before.used_inodes - after.used_inodes)
        if pressure_before.excess_bytes:
            freed_text, percents = str(Size(freed_bytes)), (before.percent, after.percent)
        else:
            freed_text = format_count(freed_inodes, "inode")
            percents = before.inode_percent, after.inode_percent
        detail = (
            f"{statistics.format_summary()}; freed {freed_text},"
            f" from {Percent(percents[0])} to {Percent(percents[1])}"
        )
        if pressure_after:
            detail += ", which is not enough"
        data = {
            "freed_bytes": freed_bytes,
            "freed_inodes": freed_inodes,
            "before_percent": round(percents[0], 1),
            "after_percent": round(percents[1], 1),
        }
        return ActionResult(detail, data | statistics.to_evidence(), failed=bool(pressure_after))

    def _build_scopes(self, ctx: Context) -> tuple[list[CleanupScope], list[str]]:
        """Return the scopes that may be cleaned, and the reason why each other one may not."""
        rules = find_disk_rules(ctx, self.path)
        subdirectories = {rule.path: subdirectory for rule, subdirectory in rules}
        scopes, refusal_reasons = [], []
        for directory, entries in group_by_directory(rule for rule, _ in rules).items():
            try:
                scope = build_scope(ctx, directory, entries)
            except (AutoopsError, OSError) as error:
                refusal_reasons.append(format_error(error))
                continue
            scope.subdirectory = subdirectories[directory]
            if scope.root.is_dir():
                scopes.append(scope)
            else:
                refusal_reasons.append(f"{directory} does not exist or is not a directory")
        return scopes, refusal_reasons


def _iter_deletable_files(
    ctx: Context, scopes: list[CleanupScope], statistics: CleanupStatistics
) -> Iterator[tuple[FileAge, FileStat]]:
    for scope in scopes:
        yield from DirectoryCleaner(ctx, scope, statistics).iter_deletable_files()


def _delete_oldest_files(
    ctx: Context, scopes: list[CleanupScope], pressure: DiskPressure, statistics: CleanupStatistics
) -> bool:
    """Delete the oldest files of `scopes` to relieve `pressure`. Return True if it deletes any."""
    get_gain, previous_count = _select_gain_function(pressure), len(statistics.deleted_paths)
    files = _iter_deletable_files(ctx, scopes, CleanupStatistics(dry_run=True))
    age_cutoff = find_age_cutoff(
        ((age, get_gain(file_stat)) for age, file_stat in files),
        pressure.excess_bytes or pressure.excess_inodes,
    )
    # An earlier pass has counted the same files.
    statistics.in_use_count = statistics.retained_count = 0
    for scope in scopes:
        DirectoryCleaner(ctx, scope, statistics).delete_selected(
            lambda age, file_stat: age <= age_cutoff and get_gain(file_stat) > 0
        )
    return len(statistics.deleted_paths) > previous_count


def _select_gain_function(pressure: DiskPressure) -> Callable[[FileStat], int]:
    """Return a function for the bytes or inodes that a deletion frees: 0 for a hard link."""
    if pressure.excess_bytes:
        return lambda file_stat: file_stat.allocated_bytes if file_stat.link_count == 1 else 0
    return lambda file_stat: file_stat.link_count == 1
