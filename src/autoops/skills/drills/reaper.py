"""Ends a drill whose lease has expired or whose owner process has exited."""

from autoops.context import Context
from autoops.skills.drills.observation import DRILL_LOCK
from autoops.state import drill_lease
lazy from autoops.skills.drills.teardown import abort_abandoned_drill


def has_abandoned_drill(ctx: Context) -> bool:
    """Return whether a drill is abandoned, or the process that was ending it has died.

    A drill that left residue waits until its lease expires, so that a failing revert is not retried
    in a tight loop.
    """
    if not (lease := drill_lease.get_lease(ctx)):
        return False
    is_teardown_interrupted = (
        bool(lease.halt_reason) and not lease.is_recorded and not ctx.locks.is_locked(DRILL_LOCK)
    )
    return is_teardown_interrupted or lease.is_abandoned(ctx.now())


def end_abandoned_drill(ctx: Context) -> bool:
    """End an abandoned or halted drill. If there is none, this costs one read of the store.

    Ending a drill waits for the daemon loop to unload the canary, so do not call this from the
    loop's thread. Return True if a fragment may have been removed, so that the caller must reload
    `ctx.config`.
    """
    lease = drill_lease.get_lease(ctx)
    if not lease or ctx.read_only or not (lease.halt_reason or lease.is_abandoned(ctx.now())):
        return False
    abort_abandoned_drill(ctx, lease)
    return True
