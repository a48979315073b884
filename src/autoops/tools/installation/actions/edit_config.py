"""Saves the operator's edit of the configuration file."""

import os

from autoops import config
from autoops.base.action import Action, ActionResult, Rejection
from autoops.context import Context
from autoops.host import atomic_write
from autoops.model import ActionEffect, Target


class EditConfig(Action, frozen=True):
    name = "edit-config"
    effect = ActionEffect.REVERSIBLE

    before: bytes
    after: bytes

    def get_description(self) -> str:
        return "edit the configuration"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        return (Target.for_path(ctx.home.config_file),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        file = ctx.home.config_file
        if file.read_bytes() != self.before:
            return Rejection.refused(f"another process changed {file} during the edit")
        config.parse(self.after, file)
        return (
            Rejection.unneeded("the configuration is unchanged")
            if self.after == self.before
            else None
        )

    def preview(self, ctx: Context) -> ActionResult:
        return ActionResult(f"the configuration is valid; would write {ctx.home.config_file}")

    def apply(self, ctx: Context) -> ActionResult:
        backup_path = ctx.home.private_dir / "before-edit.toml"
        atomic_write.write(backup_path, self.before)
        # Write in place, so that the file keeps its owner, permissions and links.
        with ctx.home.config_file.open("r+b") as file:
            file.write(self.after)
            file.truncate()
            os.fsync(file.fileno())
        return ActionResult(
            f"wrote {ctx.home.config_file}; the previous version is saved as {backup_path}"
        )
