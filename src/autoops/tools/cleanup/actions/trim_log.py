"""Truncates an open log to its tail, if its rule allows that and its disk is full."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.config.cleanup import CleanupConfig
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import truncation
from autoops.host.trees import FileStat, open_root
from autoops.model import ActionEffect, Target
from autoops.tools.cleanup.disk_pressure import (
    DiskPressure,
    find_disk_rules,
    is_on_disk,
    measure_after_freeing,
)
from autoops.tools.cleanup.scopes import CleanupRule, build_scope
from autoops.tools.files import own_changes
from autoops.units import Percent, Size

_LOG_NAME_PATTERN = re.compile(r"\.(log|out|err|txt)\b", re.IGNORECASE)
_SAMPLE_BYTES = 4096


class TrimLog(Action, frozen=True):
    name = "trim-log"
    effect = ActionEffect.DESTRUCTIVE
    exemptions = Exemption.DEGRADED_STORE

    path: Path
    """The real path, without symbolic links."""
    disk: Path

    def get_description(self) -> str:
        return f"trim {self.path}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_path(self.path),)

    def find_rule(self, ctx: Context) -> CleanupConfig | None:
        """Return the rule that allows trimming `path` to free space on `disk`, if any."""
        for entry, _ in find_disk_rules(ctx, self.disk):
            root = Path(os.path.realpath(entry.path))
            if entry.trim and root in self.path.parents and is_on_disk(ctx, self.disk, self.path):
                relative_path = self.path.relative_to(root).as_posix()
                if CleanupRule(entry).matches_file(self.path.name, relative_path):
                    return entry
        return None

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not (pressure := DiskPressure.measure(ctx, self.disk)).excess_bytes:
            return Rejection.unneeded(f"{self.disk} is at {pressure}, below its warning threshold")
        with self._open_log(ctx) as (file, file_stat, rule):
            if file_stat.allocated_bytes <= max(2 * rule.keep_tail, rule.larger_than or 0):
                return Rejection.refused(
                    f"{self.path} is too small to trim: {Size(file_stat.allocated_bytes)}"
                )
            if file_stat.link_count > 1:
                return Rejection.refused(
                    f"{self.path} has another hard link, which may be outside {rule.path}"
                )
            if not truncation.is_being_written(file, self.path.name):
                return Rejection.refused(
                    f"no process writes to {self.path}, so only older_than applies to it"
                )
            file.seek(max(0, file_stat.size - _SAMPLE_BYTES))
            if b"\0" in file.read(_SAMPLE_BYTES) and not _LOG_NAME_PATTERN.search(self.path.name):
                return Rejection.refused(f"{self.path} is not text, so trimming could corrupt it")
        return None

    def apply(self, ctx: Context) -> ActionResult:
        pressure = DiskPressure.measure(ctx, self.disk)
        with own_changes.track(ctx, [self.path]) as change_log:
            with self._open_log(ctx, write=True) as (file, file_stat, rule):
                truncation.trim_to_tail(file, self.path.name, rule.keep_tail)
                remaining_bytes = truncation.get_allocated_bytes(file)
            change_log.add_written(self.path, source=self.path)
        usage_before = pressure.usage
        usage_after = measure_after_freeing(
            ctx, self.disk, pressure, file_stat.allocated_bytes - remaining_bytes
        ).usage
        freed_bytes = max(0, usage_before.used_bytes - usage_after.used_bytes)
        detail = (
            f"trimmed the log from {Size(file_stat.allocated_bytes)}"
            f" to its last {Size(remaining_bytes)}; freed {Size(freed_bytes)},"
            f" from {Percent(usage_before.percent)} to {Percent(usage_after.percent)}"
        )
        return ActionResult(detail, {"freed_bytes": freed_bytes, "kept_bytes": remaining_bytes})

    @contextmanager
    def _open_log(
        self, ctx: Context, *, write: bool = False
    ) -> Iterator[tuple[BinaryIO, FileStat, CleanupConfig]]:
        """Open `path` by handles from the rule's directory, with the exclusions of a cleanup."""
        if not (rule := self.find_rule(ctx)):
            raise AutoopsError(f"no [[cleanup]] rule with trim = true covers {self.path}")
        scope = build_scope(ctx, rule.path, [rule])
        *parent_names, file_name = self.path.relative_to(scope.root).parts
        with ExitStack() as stack:
            directory = stack.enter_context(open_root(scope.root))
            for name in parent_names:
                parent, directory = directory, stack.enter_context(directory.open_directory(name))
                if not scope.allows_entry(parent.path, name, directory.fstat()):
                    raise AutoopsError(f"the rule for {rule.path} must not change {directory.path}")
            file, file_stat = directory.open(file_name, write=write)
            with file:
                if not scope.allows_entry(directory.path, file_name, file_stat):
                    raise AutoopsError(f"the rule for {rule.path} must not change {self.path}")
                yield file, file_stat, rule
