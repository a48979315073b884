"""The command of a drill's timer: `python -m MODULE DRILL_ID CONFIG_DIR DATA_DIR LOGS_DIR`.

It does nothing while the drill's process is alive and the downtime is within its limit.
"""

import sys
from contextlib import suppress
from pathlib import Path

from autoops import config as configuration
from autoops.codec import decode
from autoops.config import Config
from autoops.context import Context, open_store
from autoops.errors import ConfigError
from autoops.home import Home
from autoops.model import Caller
from autoops.skills.drills import reaper, service_scoring, teardown
from autoops.state import drill_lease
from autoops.state.drill_lease import DrillLease
from autoops.tools.faults.services import undo
from autoops.tools.faults.services.availability import find_unavailable


def run_failsafe(ctx: Context, drill_id: str) -> None:
    lease = drill_lease.get_lease(ctx) or _recover_lease(ctx, drill_id)
    if not lease or lease.id != drill_id:
        undo.disarm_timer(ctx, drill_id)
    elif reaper.has_abandoned_drill(ctx):
        reaper.end_abandoned_drill(ctx)
    elif service_scoring.is_past_downtime_limit(ctx, lease) and find_unavailable(
        ctx, service_scoring.list_services(ctx, lease)
    ):
        teardown.end_drill(ctx, service_scoring.build_limit_result(ctx, lease))


def _recover_lease(ctx: Context, drill_id: str) -> DrillLease | None:
    """Store the sandbox's copy of the lease, which exists until the fault has been reverted."""
    directory = ctx.home.drills_dir / f"{drill_lease.CANARY_PREFIX}{drill_id}"
    try:
        lease = decode((directory / undo.LEASE_COPY_NAME).read_bytes(), DrillLease)
    except FileNotFoundError:
        return None
    drill_lease.save_lease(ctx, lease)
    return lease


def main() -> None:
    drill_id, *directories = sys.argv[1:]
    home, config = Home(*map(Path, directories)), Config()
    with suppress(ConfigError):
        config = configuration.load_with_fallback(home)[0]
    run_failsafe(Context(home, config, open_store(home, write=True), Caller("failsafe")), drill_id)


if __name__ == "__main__":
    main()
