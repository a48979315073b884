"""Writes the configuration file, and saves the replaced file in the private directory."""

import os

from autoops import config
from autoops.base.action import Action, ActionResult, Rejection
from autoops.context import Context
from autoops.host import atomic_write, paths
from autoops.model import ActionEffect, Target, generate_id


class WriteConfig(Action, frozen=True):
    name = "write-config"
    effect = ActionEffect.REVERSIBLE

    text: str
    overwrite: bool = False

    def get_description(self) -> str:
        return "write the configuration"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        return (Target.for_path(ctx.home.config_file),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if os.path.lexists(ctx.home.config_file) and not self.overwrite:
            return Rejection.refused(
                f"{ctx.home.config_file} exists; edit it, or replace it with --force"
            )
        config.parse(self.text.encode(), ctx.home.config_file)
        return None

    def preview(self, ctx: Context) -> ActionResult:
        return ActionResult(f"would write {ctx.home.config_file}")

    def apply(self, ctx: Context) -> ActionResult:
        file, backup_note = ctx.home.config_file, ""
        if file.exists():
            backup_path = ctx.home.private_dir / f"replaced-{generate_id()}.toml"
            atomic_write.write(backup_path, file.read_bytes())
            backup_note = f"; the previous version is saved as {backup_path}"
        if not file.parent.is_dir():
            paths.create_private_directory(file.parent)
        atomic_write.write(file, self.text)
        return ActionResult(f"wrote {file}{backup_note}")
