"""Restores changed files if their `[[watch]]` sets `restore = true`, and otherwise escalates."""

from collections.abc import Iterator
from pathlib import Path

from autoops.base.playbook import NoAction, Plan
from autoops.codec import from_builtins
from autoops.context import Context
from autoops.model import Finding
from autoops.tools.files.findings import FILES_CHANGED, RestoreEvidence
from autoops.units import format_count
lazy from autoops.tools.files.actions.restore_files import RestoreFiles

MAX_DEFERRAL_S = 30.0
"""An intruder can postpone a restore by writing continuously, but not the alert."""
STABLE_DURATION_S = 5.0
"""A deployment that continues after a restore stays one incident, which one `undo` reverses."""


def generate_plans(ctx: Context, finding: Finding) -> Iterator[Plan | NoAction]:
    watch = next(
        (candidate for candidate in ctx.config.watches if str(candidate.path) == finding.subject),
        None,
    )
    if finding.kind != FILES_CHANGED:
        yield NoAction("only an operator can confirm that the files are correct")
    elif not watch:
        yield NoAction("autoops never reverts a change to its own configuration")
    elif not watch.restore:
        yield NoAction("its [[watch]] does not set restore = true")
    else:
        yield from _generate_restore_plans(ctx, watch.path, finding)


def _generate_restore_plans(ctx: Context, path: Path, finding: Finding) -> Iterator[Plan]:
    evidence = from_builtins(finding.evidence, RestoreEvidence)
    if not evidence.held_count or evidence.held_count < sum(evidence.counts.values()):
        yield Plan(
            RestoreFiles(path),
            max_deferral_s=MAX_DEFERRAL_S,
            stable_duration_s=0 if path.is_relative_to(ctx.home.drills_dir) else STABLE_DURATION_S,
        )
    if evidence.held_count:
        reason = f"{format_count(evidence.held_count, 'file')} changed {evidence.held_causes}"
        yield Plan(RestoreFiles(path, approved=True), approval_reason=reason)
