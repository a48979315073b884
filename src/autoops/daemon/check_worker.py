"""Runs one check repeatedly in its own thread, records its reports and starts the responses."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from queue import Empty, SimpleQueue

from autoops.base.background import BackgroundTaskGroup
from autoops.context import Context
from autoops.daemon.timer_coalescing import align_timeout
from autoops.errors import format_error
from autoops.incidents import alert_policy, repository
from autoops.model import CheckReport, Incident, IncidentState, Instant, Status
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.state import pauses
from autoops.tools.registry import get_check_class

_RETRY_INTERVAL_S = 5.0
_RESPONSE_PRIORITY_S = 0.025
"""How long the worker waits after it starts a response, so that the GIL and the store are free."""
_MIN_INTERVAL_S = 0.01
_FAST_POLL_DURATION_S = 60.0
"""For this long after a repair, a subject that is not yet healthy is checked every second."""


class CheckWorker:
    def __init__(
        self, name: str, ctx: Context, tasks: BackgroundTaskGroup, notify: Callable[[], None]
    ) -> None:
        """Start the thread. `notify` is called whenever the daemon loop may have work to do."""
        self.name, self.ctx = name, ctx
        self.is_ready = False
        self._check_class = get_check_class(name)
        self._config_values = self._get_config_values(ctx)
        self._tasks, self._notify = tasks, notify
        self._detector = IncidentDetector(ctx.store, name)
        self._record_lock = threading.Lock()
        self._wake_queue: SimpleQueue[str | None] = SimpleQueue()
        self._response_schedule: dict[str, tuple[Instant, float, bool]] = {}
        """By incident id: its `state_changed_at`, the next attempt's time, and if it is a retry."""
        self._max_wait_s = 0.0
        """The time until an unresolved incident needs another check run."""
        self._check_started_at: float | None = None
        self._new_response_ended: threading.Event | None = None
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def matches_config(self, ctx: Context) -> bool:
        return self._get_config_values(ctx) == self._config_values

    def reschedule_responses(self) -> None:
        """Make all responses except retries due now: a config edit may allow a refused repair."""
        with self._record_lock:
            self._response_schedule = {
                key: schedule_entry
                for key, schedule_entry in self._response_schedule.copy().items()
                if schedule_entry[2]
            }
        self.wake()

    def wake(self, changed_subject: str | None = None) -> None:
        self._wake_queue.put(changed_subject)

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def report_timeout(self) -> None:
        """Record a hung check run as unknown, so that its incidents still get responses.

        The thread of the daemon loop calls this.
        """
        started_at = self._check_started_at
        if started_at is not None and time.monotonic() - started_at > self._check_class.timeout_s:
            self._record_report(check_runner.create_timeout_report(self.name), self.ctx.now())

    def _get_config_values(self, ctx: Context) -> list[object]:
        return [
            getattr(ctx.config, field) for field in ("checks", *self._check_class.config_fields)
        ]

    def _run(self) -> None:
        while not self._is_stopping:
            try:
                self._check_started_at = self._check_started_at or time.monotonic()
                with self.ctx.locks.acquire(
                    check_runner.get_check_lock_name(self.name), timeout_s=0.5
                ) as is_acquired:
                    if is_acquired:
                        self._run_check_loop()
            except Exception as error:  # noqa: BLE001 - recreate the check, so monitoring continues
                self._handle_error(error)

    def _handle_error(self, error: Exception) -> None:
        try:
            self._record_report(CheckReport.from_error(self.name, error), self.ctx.now())
        except Exception:  # noqa: BLE001
            self.ctx.log(f"the {self.name} check failed: {format_error(error)}", Status.UNKNOWN)
        self._check_started_at = None
        self._wait_for_wakeup(_RETRY_INTERVAL_S)

    def _run_check_loop(self) -> None:
        with closing(self._check_class(self.ctx)) as check:
            check.subscribe(self.wake)
            while not self._is_stopping:
                started_at, self._check_started_at = self.ctx.now(), time.monotonic()
                report = check_runner.run_check_safely(check)
                self._check_started_at = None
                self._record_report(report, started_at)
                max_wait_s = max(_MIN_INTERVAL_S, self._max_wait_s)
                for subject in self._wait_for_wakeup(min(check.get_interval_s(), max_wait_s)):
                    check.invalidate_cache(subject)

    def _record_report(self, report: CheckReport, started_at: Instant) -> None:
        with self._record_lock:
            ctx, scheduled_ids = self.ctx, set(self._response_schedule)
            respond = partial(self._start_responses, ctx)
            check_runner.record_report(ctx, self._detector, report, started_at, respond)
            resolved_ids = scheduled_ids - self._response_schedule.keys()
            if resolved_ids or not self.is_ready:
                self.is_ready = True
                self._notify()

    def _start_responses(self, ctx: Context, unresolved: list[Incident]) -> None:
        """Start the responses and alerts that are due, and set `_max_wait_s`."""
        # A stopped worker's configuration may contain a subject that the user has just removed.
        waits_s = [
            min(self._respond_if_due(ctx, incident), self._alert_if_due(ctx, incident))
            for incident in unresolved
            if not self._is_stopping
        ]
        self._max_wait_s = min(waits_s, default=responder.REEVALUATION_INTERVAL_S)
        for incident_id in self._response_schedule.keys() - {i.id for i in unresolved}:
            del self._response_schedule[incident_id]
        if done_event := self._new_response_ended:
            self._new_response_ended = None
            done_event.wait(_RESPONSE_PRIORITY_S)

    def _respond_if_due(self, ctx: Context, incident: Incident) -> float:
        """Start a response to `incident` if one is due. Return the seconds until it needs a run."""
        if incident.state is IncidentState.VERIFYING:
            self._response_schedule[incident.id] = (incident.state_changed_at, 0.0, False)
            return _get_verification_wait_s(incident, ctx.now())
        state_changed_at, due_at, is_retry = self._response_schedule.get(
            incident.id, (None, 0.0, False)
        )
        # A retry waits for its scheduled time. A due alert or reminder does not wait for the
        # periodic reevaluation.
        should_wait = (
            is_retry and state_changed_at == incident.state_changed_at
        ) or not responder.is_response_due(ctx, incident)
        if should_wait and (wait_s := due_at - time.monotonic()) > 0:
            return wait_s
        if pauses.get_pause_reason(ctx, incident.finding.subject, incident.finding.check):
            return _RETRY_INTERVAL_S
        done_event, run_response = threading.Event(), partial(self._run_response, ctx, incident)
        if self._tasks.start(
            f"incident {incident.id}", run_response, partial(self._on_response_done, done_event)
        ):
            self._new_response_ended = done_event
        return _RETRY_INTERVAL_S

    def _alert_if_due(self, ctx: Context, incident: Incident) -> float:
        """Send a due outage alert, even during a response. Return the seconds until it is due."""
        if (wait_s := alert_policy.get_outage_alert_delay_s(incident, ctx.now())) > 0:
            return wait_s
        if not pauses.get_pause_reason(ctx, incident.finding.subject, incident.finding.check):
            send_alert = partial(responder.finish_response, ctx, incident.id)
            self._tasks.start(f"alert {incident.id}", send_alert, self._notify)
        return _RETRY_INTERVAL_S

    def _run_response(self, ctx: Context, incident: Incident) -> None:
        response = responder.respond_to_incident(ctx, incident.id)
        is_retry = response.retry_in_s is not None
        wait_s = (
            responder.REEVALUATION_INTERVAL_S
            if response.retry_in_s is None
            else response.retry_in_s
        )
        if not is_retry and responder.is_response_due(
            ctx, repository.get_incident(ctx, incident.id)
        ):
            is_retry, wait_s = True, 1.0  # the response made no progress: avoid a busy loop
        self._response_schedule[incident.id] = (
            incident.state_changed_at,
            time.monotonic() + wait_s,
            is_retry,
        )
        if response.entries:
            self.wake(incident.finding.subject)

    def _on_response_done(self, done_event: threading.Event) -> None:
        done_event.set()
        self.wake()
        self._notify()

    def _wait_for_wakeup(self, timeout_s: float) -> set[str]:
        """Wait up to `timeout_s` for `wake`. Return the subjects that actions have changed."""
        try:
            subjects = [self._wake_queue.get(timeout=align_timeout(timeout_s))]
        except Empty:
            return set()
        subjects += [self._wake_queue.get() for _ in range(self._wake_queue.qsize())]
        return set(filter(None, subjects))


def _get_verification_wait_s(incident: Incident, now: Instant) -> float:
    """Return the seconds until a check run could advance the verifying `incident`."""
    if incident.healthy_since:
        return incident.stable_duration_s - now.seconds_since(incident.healthy_since)
    is_recent = now.seconds_since(incident.state_changed_at) < _FAST_POLL_DURATION_S
    return 1.0 if is_recent else _RETRY_INTERVAL_S
