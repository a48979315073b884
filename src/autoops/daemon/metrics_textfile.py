"""Updates `[metrics] textfile`.

prometheus_client would increase the daemon's memory by half, so a child process writes the file. It
does so soon after an incident changes, because Prometheus alerts depend on that, and otherwise
every `TEXTFILE_INTERVAL_S`.
"""

from functools import partial
from pathlib import Path

from autoops.base.background import BackgroundTaskGroup
from autoops.config.web import TEXTFILE_INTERVAL_S
from autoops.context import Context
from autoops.daemon.scheduler import run_child
from autoops.errors import AutoopsError
from autoops.model import Status
from autoops.state import heartbeat
from autoops.units import MINUTE
lazy from autoops.reporting.metrics import write_textfile

_POLL_INTERVAL_S = 5.0
_MIN_WRITE_INTERVAL_S = 15.0


class MetricsTextfileWriter:
    def __init__(self, tasks: BackgroundTaskGroup) -> None:
        self._tasks = tasks
        self._next_poll_at = self._next_write_at = 0.0
        self._written_state: object = None
        self._last_error = ""

    def tick(self, ctx: Context) -> None:
        """Start a write if one is due. Read nothing unless a textfile is configured."""
        path, now = ctx.config.metrics.textfile, ctx.now()
        if not path or now.uptime_s < self._next_poll_at:
            return
        last_heartbeat = heartbeat.get_last_heartbeat(ctx.store)
        if not (last_heartbeat and last_heartbeat.ready and last_heartbeat.is_live(now)):
            return  # the file would report `watching` as 0 for minutes
        self._next_poll_at = now.uptime_s + _POLL_INTERVAL_S
        incidents = (
            incident for incident in ctx.store.incidents.list_unresolved() if not incident.drill
        )
        state = (path, [(i.id, i.state, i.finding.kind, i.finding.severity) for i in incidents])
        if state == self._written_state and now.uptime_s < self._next_write_at:
            return
        if self._tasks.start("metrics", partial(self._write, ctx, path)):
            self._written_state, self._next_write_at = state, now.uptime_s + TEXTFILE_INTERVAL_S
            self._next_poll_at = now.uptime_s + _MIN_WRITE_INTERVAL_S

    def _write(self, ctx: Context, path: Path) -> None:
        error_message = run_child(ctx, "metrics", "--textfile", str(path), timeout_s=MINUTE)
        if error_message and error_message != self._last_error:
            ctx.log(error_message, Status.WARNING)
        self._last_error = error_message


def write_after_cycle(ctx: Context) -> None:
    """Write the textfile in this process, which exits after its monitoring cycle anyway."""
    if (path := ctx.config.metrics.textfile) and not ctx.read_only:
        try:
            write_textfile(ctx, path)
        except AutoopsError as error:
            ctx.log(str(error), Status.WARNING)
