"""Limits the age and size of autoops's own logs and reports. It needs no configuration."""

from autoops.base.action import Exemption, Rejection
from autoops.config.cleanup import CleanupConfig
from autoops.context import Context
from autoops.host import mounts, trees
from autoops.tools.cleanup.actions.clean_directory import CleanDirectory
from autoops.tools.cleanup.deletion import DirectoryCleaner
from autoops.tools.cleanup.scopes import CleanupRule, CleanupScope
from autoops.tools.cleanup.statistics import CleanupStatistics
from autoops.units import DAY, HOUR, Duration, Size

LOG_RETENTION = Duration(90 * DAY)
REPORT_RETENTION = Duration(400 * DAY)
MAX_DIRECTORY_BYTES = Size(100_000_000)


class CleanOwnDirectory(CleanDirectory, frozen=True):
    """`path` is autoops's log or report directory. Only the dated files in it are deleted."""

    name = "clean-own-folder"
    # Watch-only mode protects the files of the host. It must not let autoops fill the disk.
    exemptions = Exemption.WATCH_MODE | Exemption.DEGRADED_STORE

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if rejection := super().check_preconditions(ctx):
            return rejection
        cleaner = DirectoryCleaner(ctx, self._build_scope(ctx), CleanupStatistics(dry_run=True))
        return (
            None
            if any(cleaner.iter_deletable_files())
            else Rejection.unneeded(f"{self.path} is within its age and size limits")
        )

    def _get_rules(self, ctx: Context) -> list[CleanupConfig]:
        retention_by_directory = {
            ctx.home.logs_dir: (("ops-*.log",), LOG_RETENTION),
            ctx.home.reports_dir: (("daily-*", "weekly-*"), REPORT_RETENTION),
        }
        if self.path not in retention_by_directory:
            return []
        pattern, retention = retention_by_directory[self.path]
        today_pattern = f"*{ctx.now().wall.to_local_datetime():%Y-%m-%d}*"
        return [
            CleanupConfig(self.path, retention, pattern, exclude=today_pattern),
            CleanupConfig(
                self.path,
                Duration(HOUR),
                pattern,
                exclude=today_pattern,
                max_size=MAX_DIRECTORY_BYTES,
            ),
        ]

    def _build_scope(self, ctx: Context) -> CleanupScope:
        root = trees.resolve_trusted_path(self.path)
        rules = [CleanupRule(entry) for entry in self._get_rules(ctx)]
        return CleanupScope(root, rules, mounts.find_mount(root, mounts.list_mounts()))
