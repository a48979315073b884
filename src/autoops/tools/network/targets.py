"""Probes the addresses in `network.targets`."""

import time
from functools import partial

from autoops.base.background import BackgroundTask
from autoops.base.report_builder import ReportBuilder
from autoops.config.network import NetworkConfig
from autoops.model import Finding, Instant, Status
lazy from autoops.host.probes import ProbeResult, probe_url

_ATTEMPT_COUNT, _RETRY_DELAY_S = 3, 0.5


class ReachabilityMonitor:
    def __init__(self, settings: NetworkConfig) -> None:
        self._settings = settings
        self._tasks: dict[str, BackgroundTask[ProbeResult]] = {}
        self._results: dict[str, tuple[Instant, ProbeResult]] = {}

    def start_probes(self, builder: ReportBuilder) -> None:
        """Start each probe that is due."""
        for url in self._settings.targets:
            last_result = self._results.get(url)
            is_due = (
                not last_result
                or builder.now.seconds_since(last_result[0]) >= self._settings.interval
            )
            if is_due and url not in self._tasks:
                self._tasks[url] = BackgroundTask(
                    partial(_probe_with_retry, url, self._settings.timeout), builder.wake
                )

    def run_check(self, builder: ReportBuilder) -> None:
        if not self._settings.targets:
            return
        timeout_s = (
            0 if builder.wake else _ATTEMPT_COUNT * (self._settings.timeout + _RETRY_DELAY_S) + 1
        )
        for url, task in list(self._tasks.items()):
            if task.is_done(max_age_s=timeout_s):
                self._results[url] = builder.now, self._tasks.pop(url).get_result()
        reachable_count = 0
        for url, subject in _map_subjects(self._settings.targets).items():
            if url not in self._results:
                builder.pending.append(subject)
            elif error_message := self._results[url][1].error_message:
                builder.findings.append(
                    Finding(
                        "network",
                        subject,
                        "unreachable",
                        Status.CRITICAL,
                        f"{subject} failed {_ATTEMPT_COUNT} probes in a row: {error_message}",
                        {"problem": error_message},
                        stable_duration_s=self._settings.interval,
                    )
                )
            else:
                reachable_count += 1
        builder.summary_parts.append(
            f"{reachable_count} of {len(set(self._settings.targets))} targets reachable"
        )


def _probe_with_retry(url: str, timeout_s: float) -> ProbeResult:
    for _ in range(_ATTEMPT_COUNT - 1):
        if (result := probe_url(url, timeout_s)).is_ok:
            return result
        time.sleep(_RETRY_DELAY_S)
    return probe_url(url, timeout_s)


def _map_subjects(urls: tuple[str, ...]) -> dict[str, str]:
    """Return each URL's subject.

    Its number replaces a query, which could leak a token in alerts.
    """
    return {
        url: f"{url.partition('?')[0]} (target {number})" if "?" in url else url
        for number, url in enumerate(urls, start=1)
    }
