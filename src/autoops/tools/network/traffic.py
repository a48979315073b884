"""Measures throughput, and each link's packet error rate."""

from collections.abc import Iterator, Mapping

from autoops.base.report_builder import ReportBuilder
from autoops.context import Context
from autoops.host.network import NetworkLink
from autoops.model import Finding, FrozenStruct, Instant, Status
from autoops.units import MINUTE, Duration, Percent, format_count

_COUNTERS_KEY = "network:counters"
_WINDOW_S = MINUTE
_MIN_ERROR_COUNT, _WARNING_PERCENT = 20, 1.0


class CounterSnapshot(FrozenStruct, frozen=True):
    at: Instant
    links: dict[str, NetworkLink]

    def compute_deltas(self, current: CounterSnapshot) -> Iterator[tuple[str, NetworkLink]]:
        """Yield the increase of each link's counters. Omit a link whose counters were reset."""
        if current.at.boot_id != self.at.boot_id:
            return
        for name, current_link in current.links.items():
            if previous_link := self.links.get(name):
                deltas = (
                    current_link.received_bytes - previous_link.received_bytes,
                    current_link.sent_bytes - previous_link.sent_bytes,
                    current_link.packet_count - previous_link.packet_count,
                    current_link.error_count - previous_link.error_count,
                )
                if min(deltas) >= 0:
                    yield name, NetworkLink(current_link.is_up, current_link.is_hardware, *deltas)


class TrafficMonitor:
    """A scheduled cycle stores the counters, and so evaluates the period since the last cycle."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._window_start: CounterSnapshot | None = None
        self._previous: CounterSnapshot | None = None
        self._findings: list[Finding] | None = None  # None until the first window ends

    def run_check(self, builder: ReportBuilder, links: dict[str, NetworkLink]) -> None:
        current = CounterSnapshot(builder.now, links)
        if self._window_start is None and not builder.wake:
            self._window_start = self._previous = self._ctx.store.key_value.get(
                _COUNTERS_KEY, CounterSnapshot
            )
        if self._previous:
            builder.samples |= _compute_throughput(self._previous, current)
        window_start, self._previous = self._window_start, current
        if window_start is None or window_start.at.boot_id != current.at.boot_id:
            self._start_window(current, builder)
        elif (span_s := current.at.seconds_since(window_start.at)) >= _WINDOW_S:
            deltas = dict(window_start.compute_deltas(current))
            self._findings = list(_generate_error_findings(deltas, span_s))
            self._start_window(current, builder)
        builder.findings += self._findings or ()
        if self._findings is None:
            builder.pending += (
                _format_subject(name) for name, link in links.items() if link.error_count
            )

    def _start_window(self, current: CounterSnapshot, builder: ReportBuilder) -> None:
        self._window_start = current
        if not builder.wake:
            self._ctx.store.key_value.put(_COUNTERS_KEY, current)


def _compute_throughput(previous: CounterSnapshot, current: CounterSnapshot) -> dict[str, float]:
    deltas = [delta for _, delta in previous.compute_deltas(current)]
    deltas = [delta for delta in deltas if delta.is_hardware] or deltas
    if not deltas or (span_s := current.at.seconds_since(previous.at)) <= 0:
        return {}
    return {
        "net_rx_bytes_per_s": round(sum(delta.received_bytes for delta in deltas) / span_s),
        "net_tx_bytes_per_s": round(sum(delta.sent_bytes for delta in deltas) / span_s),
    }


def _generate_error_findings(deltas: Mapping[str, NetworkLink], span_s: float) -> Iterator[Finding]:
    for name, delta in deltas.items():
        percent = 100 * delta.error_count / (delta.packet_count + delta.error_count or 1)
        if delta.error_count >= _MIN_ERROR_COUNT and percent >= _WARNING_PERCENT:
            yield Finding(
                "network",
                _format_subject(name),
                "link_errors",
                Status.WARNING,
                f"{Percent(percent)} of the packets on {name} failed "
                f"({format_count(delta.error_count, 'error')} in {Duration(span_s)})",
                {"errors": delta.error_count, "packets": delta.packet_count},
                advice="Check its cable, its switch port and their speed and duplex settings.",
                stable_duration_s=5 * _WINDOW_S,
            )


def _format_subject(name: str) -> str:
    return f"errors on {name}"
