"""Lets a rebuilt machine take over the retention of the versions that its predecessor wrote.

The predecessor is the host whose configuration the operator restored as this machine's own.
"""

from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.tools.backups.backends.base import BackupVersion
from autoops.tools.backups.job_state import JobState
from autoops.tools.backups.records import VersionState
from autoops.units import Timestamp

_STORE_KEY = "backup-predecessor"
_MIN_SIZE_FRACTION = 0.9


class _Predecessor(FrozenStruct, frozen=True):
    host: str
    replaced_at: Timestamp


def record_predecessor(ctx: Context, host: str) -> None:
    ctx.store.key_value.put(_STORE_KEY, _Predecessor(host, ctx.now().wall))


def adopt_versions(
    ctx: Context, state: JobState, versions: list[BackupVersion], keep_count: int
) -> None:
    """Add the predecessor's `versions` to `state.versions`, which exposes them to retention.

    That needs `keep_count` complete versions of this installation that are about as large as the
    predecessor's last good one. It is reverted if the predecessor writes another version.
    """
    if not (predecessor := ctx.store.key_value.get(_STORE_KEY, _Predecessor)):
        return
    inherited = {
        version.id: version.to_retained_version()
        for version in versions
        if version.host == predecessor.host and version.origin != state.origin
    }
    for version_id, retained in inherited.items():
        retained.suspicion = retained.suspicion or state.inferred_suspicions.get(version_id, "")
    known = {retained.id: retained for retained in state.versions}
    state.versions = [retained for retained in state.versions if retained.id not in inherited]
    if any(retained.created_at > predecessor.replaced_at for retained in inherited.values()):
        return
    sizes = [r.totals.size_bytes for r in inherited.values() if r.totals and r.state.is_usable]
    min_bytes = _MIN_SIZE_FRACTION * (sizes[-1] if sizes else 0)
    successor_count = sum(
        retained.state is VersionState.COMPLETE
        and bool(retained.totals and retained.totals.size_bytes >= min_bytes)
        for retained in state.versions
    )
    if successor_count >= keep_count:
        state.versions[:0] = [known.get(key, retained) for key, retained in inherited.items()]
