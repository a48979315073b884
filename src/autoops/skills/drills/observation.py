"""Reads the state that a drill depends on: the daemon's heartbeat, reports and incidents."""

from collections.abc import Iterator

from autoops.codec import to_builtins
from autoops.context import Context
from autoops.model import CheckReport, Finding, Incident
from autoops.state import latest_reports
from autoops.state.drill_lease import DrillLease
from autoops.state.heartbeat import DaemonHeartbeat, get_last_heartbeat

DRILL_LOCK = "drill"
"""Held by the process that acquires, updates or releases the lease."""
LOCK_TIMEOUT_S = 90.0


def get_running_daemon_heartbeat(ctx: Context) -> DaemonHeartbeat | None:
    """Return the heartbeat of the daemon loop if one is running, in this process or another."""
    heartbeat = get_last_heartbeat(ctx.store)
    is_running = heartbeat and not heartbeat.stopped and heartbeat.process.is_alive()
    return heartbeat if is_running else None


def has_pending_subject(ctx: Context, lease: DrillLease) -> bool:
    """Return whether the latest report of any check lists a canary subject as pending."""
    return any(
        lease.is_canary_subject(subject)
        for latest in latest_reports.read_all(ctx.store).values()
        for subject in latest.report.pending
    )


def list_drill_incidents(
    ctx: Context, lease: DrillLease, *, include_related: bool = False
) -> list[Incident]:
    """Return the incidents that are attributed to the drill, oldest first.

    With `include_related`, also return other incidents whose finding refers to the canary.
    """
    since = min(lease.acquired_at.wall, ctx.now().wall) - 1  # the wall clock may have been set back
    return [
        incident
        for incident in ctx.store.incidents.list_since(since)
        if incident.drill == lease.id
        or (include_related and refers_to_canary(incident.finding, lease))
    ]


def refers_to_canary(record: CheckReport | Finding, lease: DrillLease) -> bool:
    """Return whether any value in `record`, such as a path in its evidence, is a canary subject."""
    leaves = iter_leaves(to_builtins(record))
    return any(isinstance(leaf, str) and lease.is_canary_subject(leaf) for leaf in leaves)


def iter_leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item)
    else:
        yield value
