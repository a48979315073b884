"""Discards the log errors that a service's outage explains, to avoid a second incident."""

import re
from pathlib import PurePath

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.services import is_same_service
from autoops.model import Instant
from autoops.state import latest_reports, outages
from autoops.state.outages import Outage
from autoops.tools.logs.match_window import MatchWindow, TimeBucket
from autoops.units import MINUTE

_BURST_DELAY_S = 10.0
"""Errors reach a log before a probe notices the outage, so a new burst waits this long."""
_MAX_BURST_DELAY_S = MINUTE
"""While a log's writer is down, a burst waits to see whether that is a failure or a restart."""
_OUTAGE_MARGIN_S = 5.0
"""The uncertainty of an outage's start and end."""
_UNRELATED_ERROR_WINDOW_S = 2 * MINUTE
"""How long an outage also explains the errors of programs that are not known to depend on it."""
_CLIENT_ERROR = re.compile(
    r"(?i)conn|socket|refused|reset|closed|broken pipe|\bEOF|timeout|timed out|deadline|unavailable"
    r"|unreachable|not responding|gone away|shutting down|starting up|upstream|backend|gateway"
    r"|proxy|\b50[0-4]\b|server|request|database|\bdb\b|sql|query|operational|pool|cache|queue"
)
"""What a client logs when a server fails. It is broad, since a miss adds a second incident."""


def discard_outage_errors(
    ctx: Context, subject: str, match_window: MatchWindow, now: Instant, *, has_patterns: bool
) -> None:
    """Remove from `match_window` the errors of the log `subject` that an outage explains.

    If `has_patterns` (the table sets `match`), only a failure of their writer explains them.
    """
    writers = _list_writer_services(ctx, match_window)
    since = (
        min(bucket.first_at or bucket.started_at.wall for bucket in match_window.buckets)
        - _OUTAGE_MARGIN_S
    )
    candidates = [
        outage
        for outage in outages.list_since(ctx.store, since, now)
        if not has_patterns or any(outage.subject == writer.name for writer in writers)
    ]
    remaining_buckets = []
    for bucket in match_window.buckets:
        examples = (match_window.examples.get(pattern, "") for pattern in bucket.counts)
        text = "\n".join((*PurePath(subject).parts[-2:], *bucket.units, *examples))
        if not any(_is_caused_by_outage(outage, bucket, text, writers) for outage in candidates):
            remaining_buckets.append(bucket)
    match_window.buckets = remaining_buckets


def should_defer_burst(
    ctx: Context, match_window: MatchWindow, now: Instant, *, is_daemon: bool, has_healthcheck: bool
) -> bool:
    """Return whether the `services` check may soon explain a burst that has reached its limit."""
    if ctx.read_only:
        return False
    match_window.limit_reached_at = match_window.limit_reached_at or now
    writers = _list_writer_services(ctx, match_window)
    elapsed_s = now.seconds_since(match_window.limit_reached_at)
    if any(outages.load_open(ctx.store, writer.name) for writer in writers):
        return elapsed_s < _MAX_BURST_DELAY_S
    if elapsed_s >= _BURST_DELAY_S:
        return False
    if is_daemon:
        return has_healthcheck or any(writer.has_probe for writer in writers)
    # In a cycle, both checks run concurrently.
    services_report = latest_reports.read(ctx.store, "services")
    return bool(
        services_report
        and (
            services_report.report.is_provisional
            or match_window.limit_reached_at.seconds_since(services_report.at) > 1
        )
    )


def _list_writer_services(ctx: Context, match_window: MatchWindow) -> list[ServiceConfig]:
    units = set(match_window.writer_units).union(*(bucket.units for bucket in match_window.buckets))
    return [
        service
        for service in ctx.config.services
        if any(is_same_service(service.name, unit) for unit in units)
    ]


def _is_caused_by_outage(
    outage: Outage, bucket: TimeBucket, text: str, writers: list[ServiceConfig]
) -> bool:
    """Return whether `outage` explains the errors in `bucket`, of which `text` is a sample.

    A service's own errors around a routine restart still count: its start may have failed.
    """
    start, end, margin_s = float(outage.started_at), float(outage.at), _OUTAGE_MARGIN_S
    if any(writer.name == outage.subject for writer in writers):
        if not outage.is_failure:
            return False
    elif not any(outage.subject in writer.depends_on for writer in writers):
        program = re.split(r"[-_@.]", outage.subject)[0].casefold()  # `redis` for `redis-server`
        if program not in text.casefold() and not _CLIENT_ERROR.search(text):
            return False
        end, margin_s = min(end, start + _UNRELATED_ERROR_WINDOW_S), min(margin_s, end - start)
    return (bucket.first_at or bucket.started_at.wall) <= end + margin_s and (
        bucket.last_at or bucket.started_at.wall
    ) >= start - margin_s
