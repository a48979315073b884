"""Observes services as a client does, independently of the checks."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import process_tree
from autoops.host.services import UP_PHASES
from autoops.host.types.services import HealthStatus
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.factory import open_backend
from autoops.tools.services.probe import probe_service

_SAMPLE_INTERVAL_S = 0.1
_MAX_EXTRA_LATENCY_S = 1.5
"""An answer that takes this much longer than the first one is downtime: the request was blocked."""

type Interval = tuple[float, float]
"""A start and an end, as uptime."""


def get_unavailability_reason(backend: ServiceBackend) -> str:
    """Return why the service does not work now, or "". Without a probe, it has to run."""
    if backend.service.has_probe:
        result = probe_service(backend.service)
        return "" if result.is_ok else f"its probe fails: {result.error_message}"
    try:
        state = backend.get_state()
    except HostError as error:
        return str(error)
    if state.phase not in UP_PHASES:
        return f"it is {state.phase}"
    if state.health is HealthStatus.FAILING:
        return f"it {state.cause}"
    pids = backend.list_main_pids(state)
    is_frozen = pids and process_tree.count_switches_if_frozen(pids) is not None
    return "it is suspended" if is_frozen else ""


def find_unavailable(ctx: Context, services: Sequence[ServiceConfig]) -> str:
    """Return the name of the first of `services` that does not work now and why, or ""."""
    for service in services:
        with open_backend(ctx, service) as backend:
            if reason := get_unavailability_reason(backend):
                return f"{service.name} does not work: {reason}"
    return ""


def compute_union_s(intervals: Sequence[Interval]) -> float:
    """Return the length of the time that at least one of `intervals` covers."""
    total_s, covered_until = 0.0, -math.inf
    for start, end in sorted(intervals):
        total_s += max(0.0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return total_s


@dataclass
class ServiceSamples:
    outages: list[Interval] = field(default_factory=list)
    """Each lasts from the start of a failed request to the end of the next successful one."""
    down_since: float | None = None
    successes: list[Interval] = field(default_factory=list)
    failure: str = ""
    """Why the latest request failed, or ""."""
    answer_due_s: float = math.inf
    """The uptime after which the request in progress counts as blocked."""


class DowntimeMeter:
    """Probes each service from a thread of its own, until the context exits."""

    def __init__(self, ctx: Context, services: Sequence[ServiceConfig]) -> None:
        self.samples = {service.name: ServiceSamples() for service in services}
        self._ctx, self._closed = ctx, threading.Event()
        self._threads = [
            threading.Thread(target=self._sample_service, args=(service,), daemon=True)
            for service in services
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def is_available_since(self, uptime_s: float) -> bool:
        """Return whether every service works, and has answered a request sent after `uptime_s`."""
        return all(
            samples.down_since is None and samples.successes and samples.successes[-1][0] > uptime_s
            for samples in self.samples.values()
        )

    def describe_outage(self) -> str:
        """Return the first service that is down now and why, or "". Send no request."""
        now_s = self._ctx.now().uptime_s
        for name, samples in self.samples.items():
            if samples.failure or now_s > samples.answer_due_s:
                return f"{name} does not work: {samples.failure or 'its probe gets no answer'}"
        return ""

    def compute_downtime_s(self, since_uptime_s: float) -> float:
        """Return for how long at least one service has been down after `since_uptime_s`."""
        now_s, outages = self._ctx.now().uptime_s, list[Interval]()
        for samples in self.samples.values():
            if (down_since := samples.down_since) is not None:
                outages.append((down_since, now_s))
            outages += samples.outages
        return compute_union_s([(max(start, since_uptime_s), end) for start, end in outages])

    def _sample_service(self, service: ServiceConfig) -> None:
        samples, max_latency_s = self.samples[service.name], math.inf
        with open_backend(self._ctx, service) as backend:
            while not self._closed.is_set():
                start_s = self._ctx.now().uptime_s
                samples.answer_due_s = start_s + max_latency_s
                samples.failure = get_unavailability_reason(backend)
                samples.answer_due_s, end_s = math.inf, self._ctx.now().uptime_s
                is_down = samples.failure or end_s - start_s > max_latency_s
                if is_down and samples.down_since is None:
                    samples.down_since = start_s
                if not samples.failure:
                    if samples.down_since is not None:
                        samples.outages.append((samples.down_since, end_s))
                    if not samples.successes:
                        max_latency_s = end_s - start_s + _MAX_EXTRA_LATENCY_S
                    samples.successes.append((start_s, end_s))
                    samples.down_since = None
                self._closed.wait(_SAMPLE_INTERVAL_S)
