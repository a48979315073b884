"""Quarantines files that were added to a watched root, and restores changed and removed files."""

from contextlib import closing
from pathlib import Path
from typing import ClassVar

from autoops.base import quarantine
from autoops.base.action import Action, ActionResult, Rejection
from autoops.context import Context
from autoops.model import ActionEffect, ActionStatus, Target
from autoops.tools.files import roots, state_writer, tamper_detection
from autoops.tools.files.actions.restore_quarantined import build_action_result
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.content_store import ContentStore
from autoops.tools.files.root_baseline import RootBaseline
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.scanner import RootScanner
from autoops.tools.files.state_writer import StateTransition, StateWriter
from autoops.tools.files.tamper_detection import MAX_DIFFERENCE_COUNT
from autoops.units import format_count


class RestoreFiles(Action, frozen=True):
    name: ClassVar[str] = "restore-files"
    effect: ClassVar[ActionEffect] = ActionEffect.REVERSIBLE

    path: Path
    """A `[[watch]]` path with `restore = true`."""
    approved: bool = False
    """Also revert the changes that require approval."""

    def get_description(self) -> str:
        return f"restore {'all ' * self.approved}the files of {self.path}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_path(self.path),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        root = roots.get_configured_root(ctx, self.path)
        if not root.restore:
            return Rejection.refused(f"the [[watch]] of {self.path} does not set restore = true")
        with closing(BaselineDatabase(ctx.home.private_dir, write=not ctx.read_only)) as database:
            if refusal_reason := state_writer.get_refusal_reason(database, root):
                return Rejection.refused(refusal_reason)
            root_baseline = roots.ensure_root_baseline(ctx, database, root)
            # A deferred restore is retried often, so the scan comes after the cheap tests.
            rejection = self._check_differences(ctx, root, root_baseline)
            if rejection and rejection.status is ActionStatus.DEFERRED:
                return rejection
            tamper_detection.rescan_root(ctx, root, root_baseline)
            if rejection := self._check_differences(ctx, root, root_baseline):
                return rejection
            transitions = self._list_transitions(root_baseline)
            blockers = state_writer.find_blocked_paths(
                root_baseline, transitions, ContentStore(ctx.home, self.path).directory
            )
            # Unlike a failure, a refusal does not consume the budget that other files need.
            if blockers and len(blockers) == len(transitions):
                path, reason = min(blockers.items())
                return Rejection.refused(f"cannot restore {root.get_full_path(path)}: {reason}")
            unblocked = [item for item in transitions if item.path not in blockers]
            replaced_stats = state_writer.list_replaced_stats(root_baseline, unblocked)
            quarantine.check_capacity(ctx, root.subject, replaced_stats)
        return None

    def preview(self, ctx: Context) -> ActionResult:
        root = roots.get_configured_root(ctx, self.path)
        with closing(BaselineDatabase(ctx.home.private_dir, write=False)) as database:
            transitions = self._list_transitions(roots.ensure_root_baseline(ctx, database, root))
        restored_paths = [root.get_full_path(item.path) for item in transitions if item.desired]
        added_paths = [root.get_full_path(item.path) for item in transitions if not item.desired]
        return ActionResult(
            f"would restore {format_count(len(restored_paths), 'file')}"
            f" and quarantine {len(added_paths):,}",
            {"put_back": restored_paths, "quarantined": added_paths},
        )

    def apply(self, ctx: Context) -> ActionResult:
        root = roots.get_configured_root(ctx, self.path)
        with closing(BaselineDatabase(ctx.home.private_dir, write=True)) as database:
            root_baseline = roots.ensure_root_baseline(ctx, database, root)
            transitions = self._list_transitions(root_baseline)
            if rejection := self._check_differences(ctx, root, root_baseline):
                return ActionResult(rejection.reason, failed=True)
            with quarantine.open_batch(ctx, root.subject) as batch:
                write_result = StateWriter(
                    root, root_baseline, batch, ContentStore(ctx.home, self.path).directory
                ).write_transitions(transitions)
            RootScanner(ctx, root, root_baseline).run(transition.path for transition in transitions)
        return build_action_result(self.path, write_result)

    def _check_differences(
        self, ctx: Context, root: WatchRoot, root_baseline: RootBaseline
    ) -> Rejection | None:
        if operation := tamper_detection.describe_running_operation(ctx, root, root_baseline):
            return Rejection.deferred(operation)
        if sum(root_baseline.count_reported_by_type().values()) > MAX_DIFFERENCE_COUNT:
            return Rejection.refused(
                f"more than {MAX_DIFFERENCE_COUNT:,} files changed, which is the limit of a restore"
            )
        selection = tamper_detection.select_restorable(root_baseline, approved=self.approved)
        if selection.rows:
            remaining_s = tamper_detection.get_remaining_quiet_s(ctx, root_baseline, selection.rows)
            if remaining_s and not ctx.read_only:
                return Rejection.deferred(f"files in {self.path} are still changing", remaining_s)
            return None
        if selection.changed_mounts:
            return Rejection.refused(
                state_writer.describe_changed_mount(root, selection.changed_mounts[0])
            )
        if selection.open_files:
            return Rejection.deferred(
                f"{root.get_full_path(selection.open_files[0])} is open for writing"
            )
        return Rejection.unneeded("no restorable change remains")

    def _list_transitions(self, root_baseline: RootBaseline) -> list[StateTransition]:
        rows = tamper_detection.select_restorable(root_baseline, approved=self.approved).rows
        return [StateTransition(row.path, row.observed_state, row.expected_state) for row in rows]
