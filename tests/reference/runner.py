"""Applies a sequence of events to a fresh reference server, and records the trace."""

import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from tests.hosts.fixtures import boot_linux_host
from tests.reference import journal, rules
from tests.reference.client import AvailabilityClient
from tests.reference.events import CATALOGUE, Fault, choose_duration_s
from tests.reference.receiver import GuestWebhookReceiver
from tests.reference.server import UNITS, ReferenceServer
from tests.reference.trace import Event, Interval, Mode, Trace
from tests.reference.watcher import AutoopsWatcher
from tests.support.polling import wait_until

STABLE_S = 3
"""The site has recovered once it has worked for this long."""
MIN_EVENT_GAP_S = 8
"""The minimum time from a recovery to the next event, so that late messages are attributed."""
SETTLE_TIMEOUT_S = 75
SETTLE_INTERVAL_S = 4
OBSERVATION_INTERVAL_S = 20
FIRST_OBSERVATION_S = {Mode.RUN: rules.LONG_OUTAGE_S + 1, Mode.CYCLES: 10}


def run_sequence(names, seed, mode, watcher_type=AutoopsWatcher, on_event=None):
    """Apply the events `names` to a fresh host and return the trace. Call `on_event` after each."""
    trace = Trace(seed=seed, mode=mode)
    with boot_linux_host() as host, GuestWebhookReceiver(host.machine) as receiver:
        server = ReferenceServer(host)
        server.set_up()
        with AvailabilityClient(host.machine) as client:
            runner = _SequenceRunner(trace, server, client, receiver, watcher_type(host, trace))
            for event in runner.apply_events(names):
                trace.events.append(event)
                if on_event:
                    on_event(event)
            runner.record_results()
    return trace


def run_sequences(sequences, seed, mode, watcher_type=AutoopsWatcher, on_event=None):
    """Run each sequence on its own host, all in parallel."""
    with ThreadPoolExecutor(len(sequences)) as pool:
        return list(
            pool.map(lambda s: run_sequence(s, seed, mode, watcher_type, on_event), sequences)
        )


class _SequenceRunner:
    def __init__(self, trace, server, client, receiver, watcher):
        self._trace, self._server, self._client, self._watcher = trace, server, client, watcher
        self._receiver = receiver
        self._operator_actions = []
        trace.outages, trace.messages = client.outages, receiver.messages
        trace.receiver_outages = receiver.outages

    def apply_events(self, names):
        """Yield the watcher's installation, which counts as routine work, then each event."""
        self._wait_for_recovery(time.time())
        event = Event(time.time(), 0, "install")
        self._watcher.install()
        yield (event := self._settle_event(event))
        for index, name in enumerate(names):
            event_spec, event = CATALOGUE[name], Event(event.end, 0, name)
            try:
                if isinstance(event_spec, Fault):
                    duration_s = choose_duration_s(self._trace.seed, index, name)
                    event = self._apply_fault(event, event_spec, duration_s)
                else:
                    self._run_routine(event_spec)
                event = self._settle_event(event)
            except AssertionError, OSError, subprocess.TimeoutExpired:
                # The trace so far explains the error, and the other hosts' results stay valid.
                self._trace.error = traceback.format_exc()
                yield replace(event, end=time.time(), is_settled=False)
                return
            yield event

    def record_results(self):
        trace, server = self._trace, self._server
        self._watcher.record_results()
        starts = journal.find_unit_starts(journal.read_journal(server.host), self._operator_actions)
        trace.unit_starts = [start for start in starts if start.at >= trace.events[0].start]
        trace.job_trigger_count = server.job_trigger_count
        trace.job_run_count = server.get_job_run_count()

    def _run_routine(self, event_spec):
        """Run the routine work concurrently with a cycle, unless it is a reboot."""
        with ThreadPoolExecutor(1) as pool, self._record_action(event_spec.started_components):
            cycle = (
                None if event_spec is CATALOGUE["reboot"] else pool.submit(self._watcher.run_cycle)
            )
            event_spec.run(self._server)
        if cycle:
            cycle.result()

    def _apply_fault(self, event, fault, duration_s):
        event = replace(event, component=fault.component, causes_outage=fault.causes_outage)
        if fault.receiver_downtime_s:
            self._receiver.refuse_connections(fault.receiver_downtime_s)
        with ExitStack() as injection:
            with self._record_action(fault.started_components):
                injection.enter_context(fault.inject(self._server, fault.component))
            recovered_at = self._observe_fault(fault, duration_s)
            undone_at = None if recovered_at else time.time()
            with self._record_action((fault.component,) if fault.component in UNITS else ()):
                injection.close()
        recovered_at = recovered_at or self._wait_for_recovery(undone_at)
        return replace(event, undone_at=undone_at, recovered_at=recovered_at)

    def _observe_fault(self, fault, duration_s):
        """Return the recovery time, or None if the operator must undo the fault."""
        injected_at = time.time()
        window = Interval(injected_at, injected_at + duration_s)
        observe_at = injected_at + FIRST_OBSERVATION_S[self._trace.mode]
        while True:
            is_up = self._client.get_recovery_time(injected_at, 0)
            if not fault.causes_outage:
                messages = self._trace.get_messages(self._get_interval_since_last_event())
                if time.time() > window.end or any(fault.component in m.text for m in messages):
                    return None
            elif recovered_at := self._client.get_recovery_time(injected_at, STABLE_S):
                return recovered_at
            elif time.time() > window.end and not is_up:
                return None
            if time.time() >= observe_at:
                self._watcher.run_cycle()
                if not self._client.get_recovery_time(injected_at, 0):
                    self._watcher.record_statuses()
                observe_at = time.time() + OBSERVATION_INTERVAL_S
            time.sleep(0.1)

    def _settle_event(self, event):
        """End `event` once the site works, the watcher is idle, and no alert is still due."""
        recovered_at = event.recovered_at or self._wait_for_recovery(time.time())
        time.sleep(max(0, recovered_at + MIN_EVENT_GAP_S - time.time()))
        while True:
            self._watcher.run_cycle()
            is_settled = self._watcher.is_settled(event.start)
            is_timed_out = time.time() > recovered_at + SETTLE_TIMEOUT_S
            if (is_settled or is_timed_out) and not self._is_alert_due(event):
                self._wait_for_recovery(recovered_at)
                return replace(event, end=time.time(), is_settled=is_settled)
            time.sleep(SETTLE_INTERVAL_S)

    def _is_alert_due(self, event):
        trace = self._trace
        return any(time.time() in outage for outage in trace.receiver_outages) or any(
            time.time() < rules.get_alert_deadline(trace, outage)
            and not trace.get_messages(Interval(outage.start, time.time()))
            for outage in trace.outages
            if outage.end > event.start and outage.duration_s > rules.LONG_OUTAGE_S
        )

    def _get_interval_since_last_event(self):
        return Interval(self._trace.events[-1].end, time.time())

    def _wait_for_recovery(self, start_time):
        return wait_until(
            lambda: self._client.get_recovery_time(start_time, STABLE_S), timeout_s=180
        )

    @contextmanager
    def _record_action(self, started_components):
        started_at = time.time()
        self._client.increase_rate()
        yield
        self._client.increase_rate()
        action = journal.OperatorAction(started_at, time.time(), started_components)
        self._operator_actions.append(action)
