"""Detects a filesystem that has become read-only.

Only the state of the filesystem counts. A read-only mount of a writable filesystem, as in a
sandbox, is not a finding.
"""

import os
from collections.abc import Mapping

from autoops.context import Context
from autoops.host.mounts import Mount, list_mounts
from autoops.model import Finding, Status

_WRITABLE_KEY = "health:writable"
"""By mount point, whether the filesystem is expected to be writable."""


def evaluate_mounts(ctx: Context, mounts: Mapping[str, Mount]) -> list[Finding]:
    """Return a finding for each read-only filesystem that is expected to be writable.

    Also store which filesystems are writable, and delete the entries of those not in `mounts`.
    """

    def update_state() -> dict[str, bool]:
        previous_state = ctx.store.key_value.get(_WRITABLE_KEY, dict[str, bool]) or {}
        new_state = {
            subject: not mount.filesystem_read_only or previous_state.get(subject, mount.has_failed)
            for subject, mount in mounts.items()
        }
        if new_state != previous_state:
            ctx.store.key_value.put(_WRITABLE_KEY, new_state)
        return new_state

    expected_writable = ctx.store.run_in_transaction(update_state)
    return [
        _build_finding(subject, mount)
        for subject, mount in mounts.items()
        if mount.filesystem_read_only and expected_writable[subject]
    ]


def accept_read_only(ctx: Context, subject: str) -> str | None:
    """Record that the filesystem mounted at `subject` is intentionally read-only."""
    path = os.path.abspath(subject)
    if not any(str(mount.path) == path and mount.filesystem_read_only for mount in list_mounts()):
        return None

    def mark_accepted() -> None:
        previous_state = ctx.store.key_value.get(_WRITABLE_KEY, dict[str, bool]) or {}
        ctx.store.key_value.put(_WRITABLE_KEY, previous_state | {path: False})

    ctx.store.run_in_transaction(mark_accepted)
    return f"{path} as read-only"


def _build_finding(subject: str, mount: Mount) -> Finding:
    description = (
        "was mounted for writing but is read-only" if mount.has_failed else "has turned read-only"
    )
    return Finding(
        "health",
        subject,
        "read_only",
        Status.CRITICAL,
        f"{subject} ({mount.type} on {mount.source}) {description}",
        {"type": mount.type, "source": mount.source},
        advice="Look for disk errors in the system log before remounting it. "
        f"If it is meant to be read-only, run: autoops accept {subject}",
    )
