"""The six rules, as pure functions from a trace to its violations."""

import re
from itertools import pairwise

from msgspec import Struct

from tests.reference.trace import Actor, Event, Interval, Mode

LONG_OUTAGE_S = 30
ALERT_TIMEOUT_S = 60
MAX_AVAILABILITY_ERROR_POINTS = 1
PROBE_INTERVAL_S = 5
RESTART_RACE_S = 2
"""A restart requested this soon after a recovery was decided while the service was down."""

_COMPONENT_NAME = re.compile(
    r"nginx|shop|postgresql|redis|nightly-export|/mnt/small", re.IGNORECASE
)
_REPAIR_CLAIM = re.compile(r"(?<!not )(?<!be )\brepaired\b", re.IGNORECASE)


class Violation(Struct, frozen=True):
    rule: int
    """1 to 6, or 0 if the run did not complete."""
    event: Event | None
    description: str


def find_violations(trace, availability_allowance_s=0):
    return [
        *check_completion(trace),
        *check_statuses(trace),
        *check_alert_deadlines(trace),
        *check_causes(trace),
        *check_routine_work(trace),
        *check_repair_claims(trace),
        *check_availability(trace, availability_allowance_s),
        *check_restarts(trace),
    ]


def check_completion(trace):
    if trace.error:
        yield Violation(0, trace.events[-1], f"the run was aborted:\n{trace.error}")


def check_statuses(trace):
    """Rule 1: no interface says OK once an outage is 30 s old, or after its first cycle."""
    for event, outage in get_long_outages(trace):
        if trace.mode is Mode.RUN:
            due_at = outage.start + LONG_OUTAGE_S
        else:
            due_at = _get_first_cycle_end(trace, outage)
        for observation in trace.observations:
            is_due = due_at <= observation.start and observation.end <= outage.end
            if is_due and observation.status == "OK":
                age_s = observation.start - outage.start
                yield Violation(
                    1, event, f"{observation.interface} said OK {age_s:.0f} s into an outage"
                )


def check_alert_deadlines(trace):
    """Rule 1: an alert arrives in time. While the site is down, only a page is an alert."""
    for event, outage in get_long_outages(trace):
        deadline = get_alert_deadline(trace, outage)
        messages = trace.get_messages(Interval(outage.start, deadline))
        if not any(message.is_page or message.at >= outage.end for message in messages):
            yield Violation(
                1,
                event,
                f"no alert within {deadline - outage.start:.0f} s of the start"
                f" of a {outage.duration_s:.0f} s outage",
            )


def check_causes(trace):
    """Rule 2: each page names the component at fault first, and one fault is one incident."""
    for event in trace.events:
        if not event.component:
            continue
        messages = trace.get_messages(event)
        for message in messages:
            is_evaluated = message.is_page and not trace.has_external_title(message)
            if is_evaluated and _get_first_component(message.title) != event.component:
                yield Violation(
                    2, event, f"expected {event.component} first in the title {message.title!r}"
                )
        if not event.causes_outage and not any(event.component in m.text for m in messages):
            yield Violation(2, event, f"no message names {event.component}")
        incidents = [i for i in trace.incidents if i.opened_at in event and not i.is_external]
        subjects = [incident.subject for incident in incidents]
        if len(subjects) > 1:
            yield Violation(2, event, f"one fault opened {len(subjects)} incidents: {subjects}")
        elif subjects and _get_first_component(subjects[0]) != event.component:
            yield Violation(
                2, event, f"expected an incident for {event.component}, got one for {subjects[0]}"
            )


def check_routine_work(trace):
    """Rule 3: routine work sends no page, unless it has kept the site down for over 30 s."""
    for event in trace.events:
        if event.component:
            continue
        for message in trace.get_messages(event):
            outage = trace.get_outage(message.at)
            if message.is_page and not (outage and message.at - outage.start > LONG_OUTAGE_S):
                yield Violation(3, event, f"routine work sent {message.severity} {message.title!r}")


def check_repair_claims(trace):
    """Rule 4: "repaired" refers to a fault whose outage the watcher ended."""
    for event in trace.events:
        for message in trace.get_messages(event):
            for line in filter(_REPAIR_CLAIM.search, message.text.splitlines()):
                component = _get_first_component(line) or _get_first_component(message.title)
                # Flap damping can delay the message until a later event.
                faults = [
                    fault
                    for fault in trace.events
                    if component and fault.component == component and fault.start <= message.at
                ]
                if not (faults and is_repaired_by_watcher(trace, faults[-1])):
                    yield Violation(4, event, f"the watcher ended no such outage: {line!r}")
                    break


def check_availability(trace, allowance_s=0):
    """Rule 5: the report is within one point of the client, plus `allowance_s` of downtime."""
    reported_percent = trace.reported_availability_percent
    monitored_interval = trace.monitored_interval
    if monitored_interval is None:
        return
    measured_percent = get_client_availability_percent(trace)
    max_error = MAX_AVAILABILITY_ERROR_POINTS + 100 * allowance_s / monitored_interval.duration_s
    if reported_percent is None:
        yield Violation(
            5, None, f"no availability is reported; the client saw {measured_percent:.1f}%"
        )
    elif abs(reported_percent - measured_percent) > max_error:
        yield Violation(
            5,
            None,
            f"reported availability is {reported_percent:.1f}%;"
            f" the client saw {measured_percent:.1f}%,"
            f" in {len(trace.outages)} outages over {monitored_interval.duration_s:.0f} s",
        )


def check_restarts(trace):
    """Rule 6: the watcher restarts only a service that a fault has broken, and reruns no job."""
    for start in trace.unit_starts:
        event = trace.get_event(start.requested_at)
        is_broken = (
            event.causes_outage
            and event.component == start.component
            and start.requested_at <= event.recovered_at + RESTART_RACE_S
        )
        if start.actor is Actor.WATCHER and not is_broken:
            yield Violation(6, event, f"{start.component} was restarted, and had no outage fault")
    if trace.job_run_count > trace.job_trigger_count:
        yield Violation(
            6, None, f"the job ran {trace.job_run_count} times, expected {trace.job_trigger_count}"
        )


def get_long_outages(trace):
    """Return each outage of over 30 s that a fault caused, with its event."""
    pairs = ((trace.get_event(outage.end), outage) for outage in trace.outages)
    return [(e, outage) for e, outage in pairs if e.component and outage.duration_s > LONG_OUTAGE_S]


def get_alert_deadline(trace, outage):
    """Return when an alert is due: 60 s into `outage`, or at the end of its first cycle.

    If the receiver is down in that period, the deadline is 60 s after the receiver recovers.
    """
    if trace.mode is Mode.RUN:
        deadline = outage.start + ALERT_TIMEOUT_S
    else:
        deadline = _get_first_cycle_end(trace, outage)
    for receiver_outage in trace.receiver_outages:
        if receiver_outage.start < deadline and outage.start < receiver_outage.end:
            deadline = max(deadline, receiver_outage.end + ALERT_TIMEOUT_S)
    return deadline


def is_repaired_by_watcher(trace, event):
    """Return whether a start by the watcher was the last action before the component recovered."""
    starts = [
        start
        for start in trace.unit_starts
        if event.causes_outage
        and start.component == event.component
        and event.start <= start.requested_at <= event.recovered_at + RESTART_RACE_S
    ]
    if not starts or starts[-1].actor is not Actor.WATCHER:
        return False
    return event.undone_at is None or event.undone_at < starts[-1].requested_at


def get_client_availability_percent(trace):
    interval = trace.monitored_interval
    return 100 * (1 - trace.get_downtime_s(interval) / interval.duration_s)


def get_sampling_error_s(trace):
    """Return the watcher's possible downtime error: one sampling interval for each outage."""
    if trace.mode is Mode.RUN:
        return PROBE_INTERVAL_S * len(trace.outages)
    gaps = [Interval(previous.start, current.start) for previous, current in pairwise(trace.cycles)]
    return sum(
        max((gap.duration_s for gap in gaps if outage.start in gap or outage.end in gap), default=0)
        for outage in trace.outages
    )


def _get_first_cycle_end(trace, outage):
    return next((cycle.end for cycle in trace.cycles if cycle.start >= outage.start), outage.end)


def _get_first_component(text):
    match = _COMPONENT_NAME.search(text)
    return match and match[0].lower()
