"""Composes one message from pending alerts, most severe first, within the receiver's size limit."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

from autoops.model import Alert, FrozenStruct, Status
from autoops.units import format_count

type SizeFunction = Callable[[str, str], int]
"""The size of a title and a body, as the receiver counts it."""
type AlertGroup = list[Alert]
"""The pending alerts of one incident, newest first. They are never split between messages."""

MAX_TITLE_LENGTH = 250
"""An upper bound on an alert's title with the count that a digest appends."""
_SEPARATOR = "\n\n----\n\n"
_MAX_DISPLAYED_GROUPS = 100
_MAX_DISPLAYED_ALERTS = 5
_MIN_USEFUL_BODY_LENGTH = 300


class DigestMessage(FrozenStruct, frozen=True):
    title: str
    body: str
    severity: Status
    alert_ids: tuple[str, ...]
    """The alerts that count as delivered when this message is."""


def group_alerts(alerts: Sequence[Alert]) -> list[AlertGroup]:
    """Group `alerts`, which are oldest first. Sort the groups by severity, then newest first."""
    groups: dict[str, AlertGroup] = {}
    for alert in reversed(alerts):
        groups.setdefault(alert.incident_id, []).append(alert)
    return sorted(groups.values(), key=lambda group: -group[0].severity.rank)


def compose_message(
    groups: Sequence[AlertGroup], max_size: int, measure_size: SizeFunction
) -> DigestMessage:
    """Include as many leading `groups` as fit by title. Their bodies use the remaining space."""
    # Hundreds of old resolutions would take dozens of messages, so they are only counted.
    omitted_groups = [
        group for group in groups[_MAX_DISPLAYED_GROUPS:] if group[0].severity is Status.OK
    ]
    omitted_note = f"{format_count(len(omitted_groups), 'older notice')}: autoops incidents"
    suffix = [omitted_note] if omitted_groups else []
    entries = [_format_brief_entry(group) for group in groups[:_MAX_DISPLAYED_GROUPS]]

    def format_title(group_count: int) -> str:
        other_count = len(_get_alert_ids([*groups[:group_count], *omitted_groups])) - 1
        count_suffix = f" (and {format_count(other_count, 'other alert')})" if other_count else ""
        return groups[0][0].title + count_suffix

    def is_within_limit(texts: list[str]) -> bool:
        return measure_size(format_title(len(texts)), _SEPARATOR.join(texts + suffix)) <= max_size

    entries = entries[
        : max(1, find_largest(len(entries), lambda size: is_within_limit(entries[:size])))
    ]
    for index, group in enumerate(groups[: len(entries)]):
        text = _truncate_to_fit(
            group,
            lambda text, entry_index=index: is_within_limit(
                [*entries[:entry_index], text, *entries[entry_index + 1 :]]
            ),
        )
        if not text:
            break
        entries[index] = text

    title, body = format_title(len(entries)), _SEPARATOR.join(entries + suffix)
    if not is_within_limit(entries):  # the limit is very small, as for an SMS
        body = f"Alert {groups[0][0].id}"
        length = find_largest(len(title), lambda size: measure_size(title[:size], body) <= max_size)
        title = title[:length]
    alert_ids = _get_alert_ids([*groups[: len(entries)], *omitted_groups])
    return DigestMessage(title, body, groups[0][0].severity, alert_ids)


def compose_placeholder(group: AlertGroup, host_name: str) -> DigestMessage:
    """Return a message without the alert's text, for a receiver that filters by content."""
    alert = group[0]
    title = f"[{host_name}] {alert.severity}: the receiver refused the text of an alert"
    body = f"Read it with: autoops incidents\nAlert {alert.id}"
    return DigestMessage(title, body, alert.severity, _get_alert_ids([group]))


def _format_brief_entry(group: AlertGroup) -> str:
    ids = ", ".join(alert.id for alert in group[:_MAX_DISPLAYED_ALERTS])
    return f"{group[0].title}\nAlert {ids}"


def _truncate_to_fit(group: AlertGroup, is_within_limit: Callable[..., bool]) -> str:
    """Return the longest prefix of the newest body that fits, with its footer; "" if too short."""
    newest_alert, *older_alerts = group[:_MAX_DISPLAYED_ALERTS]
    text, _, footer = newest_alert.body.rpartition("\n\n")
    footer += "".join(f"\nEarlier, at {a.at}: {a.title} (alert {a.id})" for a in older_alerts)
    if is_within_limit(full_text := f"{text}\n\n{footer}".lstrip()):
        return full_text
    length = find_largest(len(text), lambda size: is_within_limit(f"{text[:size]}…\n\n{footer}"))
    return f"{text[:length]}…\n\n{footer}" if length >= _MIN_USEFUL_BODY_LENGTH else ""


def find_largest(maximum: int, predicate: Callable[[int], bool]) -> int:
    """Return the largest number up to `maximum` that satisfies the monotonic `predicate`, or 0."""
    return bisect_left(range(1, maximum + 1), True, key=lambda number: not predicate(number))


def _get_alert_ids(groups: Iterable[AlertGroup]) -> tuple[str, ...]:
    return tuple(alert.id for group in groups for alert in group)
