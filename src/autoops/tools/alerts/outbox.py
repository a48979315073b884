"""Queues alerts for their receivers, and writes them to the system log and the desktop."""

import zlib

import msgspec

from autoops.codec import escape_control_characters
from autoops.config import Config
from autoops.config.alerts import ReceiverConfig
from autoops.context import Context
from autoops.host import local_notify
from autoops.model import Alert, AlertTopic, FrozenStruct, Instant, Status
from autoops.store import Store

_KEY_PREFIX = "undelivered:"
_REPEAT_DELAYS_S = (0, 5, 60, 300)
"""The delay before an alert is sent, indexed by its number of unconfirmed sends."""


class AlertReceiver(FrozenStruct, frozen=True):
    key: str
    """Identifies the URL in the store, since the URL itself is a secret."""
    label: str
    settings: ReceiverConfig


class DeliveryFailure(FrozenStruct, frozen=True):
    """The state of a receiver that has been failing since `first_failed_at`."""

    label: str
    first_failed_at: Instant = msgspec.field(name="began")
    last_attempt_at: Instant = msgspec.field(name="tried")
    failure_count: int = msgspec.field(name="failures")
    error: str
    is_partial: bool = False
    """The last message reached only some of its recipients."""
    pending_count: int = msgspec.field(default=0, name="waiting_count")
    rejected_ids: tuple[str, ...] = ()
    unconfirmed_counts: dict[str, int] = {}
    """How often each pending alert has been sent without a response."""

    def is_retry_due(self, now: Instant, pending_count: int) -> bool:
        """Retry at once for a new alert. Otherwise back off up to 10 s, and later 30 s."""
        if pending_count > self.pending_count:
            return True
        if len(self.unconfirmed_counts) >= pending_count:
            return any(self.is_repeat_due(alert_id, now) for alert_id in self.unconfirmed_counts)
        backoff_s = min(2**self.failure_count, 10) if self.failure_count < 60 else 30
        return bool(now.seconds_since(self.last_attempt_at) >= backoff_s)

    def is_repeat_due(self, alert_id: str, now: Instant) -> bool:
        """Return whether to resend an alert. After the last delay, wait for another's success."""
        send_count = self.unconfirmed_counts.get(alert_id, 0)
        if send_count >= len(_REPEAT_DELAYS_S):
            return False
        return (
            not send_count
            or now.seconds_since(self.last_attempt_at) >= _REPEAT_DELAYS_S[send_count]
        )

    def describe_failure(self) -> str:
        problem = "reaches only some of its recipients" if self.is_partial else "accepts no alerts"
        return f"{self.label} {problem}: {self.error}"


def load_failures(store: Store) -> dict[str, DeliveryFailure]:
    return store.key_value.get_by_prefix(_KEY_PREFIX, DeliveryFailure)


def save_failure(store: Store, key: str, failure: DeliveryFailure | None) -> None:
    if failure:
        store.key_value.put(_KEY_PREFIX + key, failure)
    else:
        store.key_value.delete(_KEY_PREFIX + key)


def list_current_failures(ctx: Context) -> list[DeliveryFailure]:
    """Return the failures of the receivers that are still configured."""
    failures = load_failures(ctx.store)
    return [
        failures[receiver.key]
        for receiver in list_receivers(ctx.config)
        if receiver.key in failures
    ]


def list_receivers(config: Config) -> list[AlertReceiver]:
    return [
        AlertReceiver(
            f"{zlib.crc32(settings.url.encode()):08x}",
            f"receiver {number} ({settings.url.partition(':')[0]})",
            settings,
        )
        for number, settings in enumerate(config.notify.receivers, start=1)
    ]


def enqueue_alert(ctx: Context, alert: Alert) -> int:
    """Queue `alert` and return its number of receivers. Queueing it again has no effect."""
    keys = [
        receiver.key
        for receiver in list_receivers(ctx.config)
        if _is_addressed_to(ctx, receiver, alert)
    ]
    ctx.store.outbox.add(alert, keys)
    return len(keys)


def notify_locally(ctx: Context, alert: Alert) -> None:
    if ctx.read_only:
        return
    first_line, *lines = filter(None, map(str.strip, alert.body.splitlines()))
    heading = (alert.title,) if alert.title.endswith(first_line) else (alert.title, first_line)
    local_notify.write_system_log(
        alert.severity, escape_control_characters(" | ".join((*heading, *lines)))[:4000]
    )
    is_problem = alert.severity is not Status.OK and alert.topic is not AlertTopic.DRILL_INCIDENT
    if is_problem and not ctx.config.notify.receivers:
        local_notify.notify_desktop(alert.title, alert.body)


def _is_addressed_to(ctx: Context, receiver: AlertReceiver, alert: Alert) -> bool:
    settings = receiver.settings
    if alert.topic is AlertTopic.DRILL_INCIDENT or (
        alert.topic is AlertTopic.DRILL_SUMMARY and not settings.drills
    ):
        return False
    if settings.min_severity.includes_status(alert.resolved_severity or alert.severity):
        return True
    # The incident may have been worse before its last alert.
    is_resolution = alert.resolved_severity is not None
    return is_resolution and ctx.store.outbox.has_incident(receiver.key, alert.incident_id)
