"""Copies files from the quarantine to their original paths, which undoes a restore."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar

from autoops.base import quarantine
from autoops.base.action import Action, ActionResult, Rejection
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.model import ActionEffect, Target
from autoops.tools.files import own_changes, roots, state_writer, tamper_detection
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.root_baseline import RootBaseline
from autoops.tools.files.roots import WatchRoot
from autoops.tools.files.state_writer import StateTransition, StateWriter, StateWriteResult

_RESTORE_MARGIN_S, _RESTORE_PER_FILE_S = 2.0, 0.1


class RestoreQuarantined(Action, frozen=True):
    """Also accepts the files that it writes, or the next check run would revert them again.

    A path that was edited after the restore keeps that edit.
    """

    name: ClassVar[str] = "put-files"
    effect: ClassVar[ActionEffect] = ActionEffect.REVERSIBLE

    path: Path
    """A `[[watch]]` path."""
    batch: str
    """The name of a directory in the quarantine."""

    def get_description(self) -> str:
        return f"restore the quarantined files of {self.path}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_path(self.path),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not quarantine.is_committed(batch := self._get_batch_path(ctx)):
            return Rejection.refused(
                f"{batch} was deleted; quarantine batches are kept for {quarantine.RETENTION}"
            )
        root = roots.get_configured_root(ctx, self.path)
        with closing(BaselineDatabase(ctx.home.private_dir, write=not ctx.read_only)) as database:
            if reason := state_writer.get_refusal_reason(database, root):
                return Rejection.refused(reason)
            root_baseline = roots.ensure_root_baseline(ctx, database, root)
            tamper_detection.rescan_root(ctx, root, root_baseline)
            transitions = list(_read_transitions(batch, root_baseline))
            state_writer.require_same_mounts(root, root_baseline, transitions)
            replaced_stats = state_writer.list_replaced_stats(root_baseline, transitions)
            quarantine.check_capacity(ctx, root.subject, replaced_stats, quota=None)
        return None

    def apply(self, ctx: Context) -> ActionResult:
        root, source_batch = roots.get_configured_root(ctx, self.path), self._get_batch_path(ctx)
        with (
            own_changes.track(ctx, [self.path]) as change_log,
            closing(BaselineDatabase(ctx.home.private_dir, write=True)) as database,
            quarantine.open_batch(ctx, root.subject, quota=None) as batch,
        ):
            root_baseline = roots.ensure_root_baseline(ctx, database, root)
            pending, applied, edited = (list[StateTransition]() for _ in range(3))
            for transition in _read_transitions(source_batch, root_baseline):
                observed_state = root_baseline.get_observed_state(transition.path)
                if not root.covers_path(transition.path):  # now ignored, so it is not scanned
                    pending.append(transition)
                elif observed_state == transition.desired:
                    applied.append(transition)
                else:
                    (pending if observed_state == transition.expected else edited).append(
                        transition
                    )
            write_result = StateWriter(root, root_baseline, batch, source_batch).write_transitions(
                pending
            )
            for transition in (*applied, *write_result.completed_transitions):
                change_log.add_state(
                    root_baseline.metadata.real_path + transition.path, transition.desired
                )
            write_result.errors += (
                f"{root.get_full_path(transition.path)}: it was edited after the restore;"
                f" its earlier version stays in {source_batch}"
                for transition in self._omit_superseded(ctx, root, root_baseline, edited)
            )
        return build_action_result(self.path, write_result)

    def _omit_superseded(
        self,
        ctx: Context,
        root: WatchRoot,
        root_baseline: RootBaseline,
        edited_transitions: list[StateTransition],
    ) -> list[StateTransition]:
        """Omit the paths to which the undo of a later restore has given a newer version."""
        remaining_by_path = {transition.path: transition for transition in edited_transitions}
        for batch in quarantine.list_batches(ctx.home, root.subject):
            if (
                remaining_by_path
                and batch.name > self._get_batch_path(ctx).name
                and quarantine.is_committed(batch)
            ):
                for later_transition in _read_transitions(batch, root_baseline):
                    if (
                        later_transition.path in remaining_by_path
                        and later_transition.desired
                        == root_baseline.get_observed_state(later_transition.path)
                    ):
                        del remaining_by_path[later_transition.path]
        return list(remaining_by_path.values())

    def _get_batch_path(self, ctx: Context) -> Path:
        return quarantine.get_quarantine_directory(ctx.home) / Path(self.batch).name


def build_action_result(path: Path, write_result: StateWriteResult) -> ActionResult:
    has_changes = write_result.restored_paths or write_result.removed_paths
    return ActionResult(
        write_result.format_summary(),
        {
            "put_back": write_result.restored_paths,
            "quarantined": write_result.removed_paths,
            "problems": write_result.errors,
            "quarantine": str(write_result.batch) if has_changes else None,
        },
        undo=RestoreQuarantined(path, write_result.batch.name) if has_changes else None,
        failed=bool(write_result.errors),
    )


def _read_transitions(batch: Path, root_baseline: RootBaseline) -> Iterator[StateTransition]:
    """Yield the transitions that reverse the restore that created `batch`."""
    if (manifest := batch / quarantine.FORMAT_1_MANIFEST_NAME).exists():
        yield from _read_format_1(manifest, root_baseline)
        return
    real_path = Path(root_baseline.metadata.real_path)
    for item in quarantine.read_items(batch):
        if not Path(item.path).is_relative_to(real_path):
            raise AutoopsError(f"{batch} contains {item.path}, which is not in {real_path}")
        path = "".join(f"/{name}" for name in Path(item.path).relative_to(real_path).parts)
        mtime_ns = item.file_stat.mtime_ns if item.file_stat else None
        yield StateTransition(
            path, item.replacement, state_writer.format_item_state(item), mtime_ns
        )


def _read_format_1(manifest: Path, root_baseline: RootBaseline) -> Iterator[StateTransition]:
    """Yield the transitions of a batch of release 0.1.0.

    That format omits the state that the restore wrote. It is assumed to be the baseline's state,
    unless the file is newer than the restore.
    """
    entries = json.loads(manifest.read_bytes())["entries"]
    restore_end_time = (
        manifest.stat().st_mtime + _RESTORE_MARGIN_S + len(entries) * _RESTORE_PER_FILE_S
    )
    for path, state_line in entries.items():
        row = root_baseline.get_row(path)
        expected = row.expected_state if row else None
        with suppress(OSError):
            stat_result = os.lstat(root_baseline.metadata.real_path + path)
            if stat.S_ISREG(stat_result.st_mode) and stat_result.st_mtime > restore_end_time:
                expected = None  # matches no existing file
        yield StateTransition(path, expected, state_line)
