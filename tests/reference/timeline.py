"""Formats traces and violations for diagnosis."""

import textwrap

from tests.reference.rules import get_client_availability_percent


def format_event(trace, event, *, include_bodies=True):
    """Format everything recorded during `event`, with times in seconds from its start."""
    entries = sorted(e for e in _get_entries(trace, include_bodies) if e[0] in event)
    if event.undone_at:
        entries = sorted([*entries, (event.undone_at, "the operator undoes the fault")])
    suffix = "" if event.is_settled else ", not settled"
    heading = f"#{trace.events.index(event)} {event.name} ({event.duration_s:.0f} s{suffix})"
    return "\n".join([heading, *(f"  {at - event.start:6.1f}  {text}" for at, text in entries)])


def format_trace(trace, *, include_bodies=True):
    sections = [format_event(trace, e, include_bodies=include_bodies) for e in trace.events]
    if trace.monitored_interval:
        sections.append(
            f"availability: reported {trace.reported_availability_percent},"
            f" client {get_client_availability_percent(trace):.1f}"
        )
    return "\n".join(sections)


def format_violation(trace, violation):
    event = violation.event
    location = f"#{trace.events.index(event)} {event.name}" if event else "whole run"
    return f"RULE {violation.rule}, {location}: {violation.description}"


def format_failure(trace, violations):
    """Format `violations`, the timelines of their events, and the command that repeats the run."""
    events = dict.fromkeys(violation.event for violation in violations if violation.event)
    return "\n".join(
        [
            *(format_violation(trace, violation) for violation in violations),
            *(format_event(trace, event) for event in events),
            (
                f"To repeat: python -m tests.reference --seed {trace.seed} --mode {trace.mode}"
                f" --events {','.join(event.name for event in trace.events[1:])}"
            ),
        ]
    )


def _get_entries(trace, include_bodies):
    for outage in trace.outages:
        yield outage.start, "SITE DOWN"
        yield outage.end, f"SITE UP after {outage.duration_s:.1f} s"
    for outage in trace.receiver_outages:
        yield outage.start, f"receiver down for {outage.duration_s:.0f} s"
    for cycle in trace.cycles:
        yield cycle.start, f"cycle ({cycle.duration_s:.1f} s)"
    for observation in trace.observations:
        yield observation.start, f"{observation.interface}: {observation.status}"
    for start in trace.unit_starts:
        yield start.at, f"{start.component} started by {start.actor}"
    for incident in trace.incidents:
        label = "external incident" if incident.is_external else "incident"
        yield incident.opened_at, f"{label} {incident.id} [{incident.subject}] {incident.summary}"
    for message in trace.messages:
        label = "MESSAGE" if message.is_accepted else "REFUSED MESSAGE"
        body = textwrap.indent(f"\n{message.body}", " " * 12) if include_bodies else ""
        yield message.at, f"{label} ({message.severity}) {message.title}{body.rstrip()}"
