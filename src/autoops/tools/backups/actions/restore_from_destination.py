"""Restores a backup from a destination that no configuration names."""

import os
from pathlib import Path

from autoops.base.action import ActionResult, Rejection
from autoops.config.redacted_copy import PLACEHOLDER, list_placeholder_lines
from autoops.context import Context
from autoops.tools.backups import adoption, discovery, history
from autoops.tools.backups.actions.restore_backup import RestoreBackup
from autoops.tools.backups.config_copies import ConfigCopyReader
from autoops.tools.backups.job_state import JobState


class RestoreFromDestination(RestoreBackup, frozen=True, kw_only=True):
    destination: discovery.Destination

    def get_description(self) -> str:
        return f"restore {self.job} from {self.destination}"

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        target_directory = Path(os.path.realpath(self.target_directory))
        if target_directory.is_relative_to(os.path.realpath(self.destination.location)):
            return Rejection.refused(
                f"--to {self.target_directory} is inside {self.destination}, which a restore never"
                " changes; choose another directory"
            )
        return super().check_preconditions(ctx)

    def _restore(self, ctx: Context, *, dry_run: bool) -> ActionResult:
        reader = discovery.find_job(ctx, self.destination, self.job)
        state = discovery.create_empty_state(ctx)
        if isinstance(reader, discovery.ArchiveDirectoryReader):
            self._verify_default_version(reader, state)
        result = self._restore_from(reader, state, dry_run)
        if isinstance(reader, ConfigCopyReader) and not result.failed:
            return self._finish_config_restore(reader, result)
        return result

    def _verify_default_version(
        self, reader: discovery.ArchiveDirectoryReader, state: JobState
    ) -> None:
        """Hash the default version until it is an intact one. No state records which is corrupt."""
        while self.version.casefold() in ("", "latest"):
            entries = history.list_versions(reader, state, self.host)
            if all(reader.verify_version(entry.version) for entry in entries if entry.is_default):
                return

    def _finish_config_restore(
        self, reader: ConfigCopyReader, result: ActionResult
    ) -> ActionResult:
        """Name the lines to fill in, and record the predecessor if the file is now in use."""
        [version] = (v for v in reader.list_versions() if v.id == result.data["version"])
        path = self.target_directory / reader.load_metadata(version).sources[0]
        if os.path.realpath(path) == os.path.realpath(reader.ctx.home.config_file):
            adoption.record_predecessor(reader.ctx, version.host)
        lines = list_placeholder_lines(reader.read_body(version).decode(errors="replace"))
        detail = result.detail
        if lines:
            numbers = ", ".join(map(str, lines))
            detail += f"; in {path}, replace each {PLACEHOLDER} with its secret (lines: {numbers})"
        return ActionResult(detail, {**result.data, "redacted_lines": lines})
