"""Finds each start of a component in systemd's journal, and who caused it."""

import json

from tests.reference.server import UNITS
from tests.reference.trace import Actor, Interval, UnitStart

# From systemd's message catalog.
STOPPING_ID = "de5b426a63be47a7b6ac3eaac82e2f6f"
PROCESS_EXIT_ID = "98e322203f7a4ed290d09fe03c09fe15"
RESTART_SCHEDULED_ID = "5eb03494b6584870a536b337290809b3"

_LOG_DELAY_S = 2


class OperatorAction(Interval, frozen=True):
    started_components: tuple[str, ...]


def read_journal(host):
    """Return the journal entries that systemd itself wrote, from every boot."""
    output = host.get_output("journalctl", "--merge", "--output=json", "_PID=1")
    return [json.loads(line) for line in output.splitlines()]


def find_unit_starts(entries, operator_actions):
    """Return one `UnitStart` for each invocation id, oldest first."""
    starts = [
        start
        for component, unit in UNITS.items()
        for start in _find_component_starts(
            component, [entry for entry in entries if entry.get("UNIT") == unit], operator_actions
        )
    ]
    return sorted(starts, key=lambda start: start.at)


def _find_component_starts(component, entries, operator_actions):
    """Yield each start of `component`, with the actor that caused it.

    The actor is the watcher if neither the operator nor `Restart=` caused the start, and also if
    `Restart=` followed a kill that the operator did not send.
    """
    invocation_ids = set()
    stopped_at, is_automatic = None, False
    for entry in entries:
        # __REALTIME_TIMESTAMP is when journald read the entry, which can be seconds later.
        at = int(entry["_SOURCE_REALTIME_TIMESTAMP"]) / 1e6
        message_id, invocation_id = entry.get("MESSAGE_ID"), entry.get("INVOCATION_ID")
        if message_id == STOPPING_ID:
            stopped_at = stopped_at or at
        elif message_id == PROCESS_EXIT_ID and entry.get("EXIT_CODE") == "killed":
            if not any(a.start <= at <= a.end + _LOG_DELAY_S for a in operator_actions):
                stopped_at = stopped_at or at
        elif message_id == RESTART_SCHEDULED_ID:
            is_automatic = stopped_at is None
        elif entry.get("JOB_TYPE") == "start" and invocation_id not in {None, *invocation_ids}:
            invocation_ids.add(invocation_id)
            if any(at in a and component in a.started_components for a in operator_actions):
                actor = Actor.OPERATOR
            else:
                actor = Actor.SYSTEMD if is_automatic else Actor.WATCHER
            yield UnitStart(stopped_at or at, at, component, actor)
            stopped_at, is_automatic = None, False
        elif entry.get("JOB_RESULT") == "failed":
            is_automatic = False  # the start limit refused the scheduled restart
