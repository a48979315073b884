"""The child process that sends one message: `DeliveryRequest` in, `DeliveryReceipt` out."""

import socket
import sys
from collections.abc import Iterator

from autoops.codec import decode, encode
from autoops.errors import HostError
from autoops.model import Alert, FrozenStruct
lazy from autoops.host.notifier import WEBHOOK_MAX_BYTES, DeliveryOutcome, Notifier
lazy from autoops.incidents import alert_digest

_MIN_MESSAGE_BYTES = 140
_MIN_DIGEST_BYTES = 500


class DeliveryRequest(FrozenStruct, frozen=True):
    url: str
    alerts: list[Alert]
    """Oldest first."""
    max_bytes: int | None = None
    rejected_ids: tuple[str, ...] = ()
    """Alerts that were rejected in every form, the latest last. They are tried after the others."""
    shrink_on_failure: bool = False
    """Also try smaller messages after an error that may be unrelated to size, such as HTTP 500."""
    use_preflight: bool = False


class DeliveryReceipt(FrozenStruct, frozen=True):
    delivered_ids: tuple[str, ...] = ()
    unconfirmed_ids: tuple[str, ...] = ()
    rejected_ids: tuple[str, ...] = ()
    error: str = ""
    """Set together with `delivered_ids` if only some of the recipients have the message."""
    max_bytes: int | None = None
    """The size limit for the rest of this backlog."""


def send_next_message(request: DeliveryRequest) -> DeliveryReceipt:
    """Send the most severe alerts, in smaller and smaller forms until the receiver accepts one."""
    notifier = Notifier(request.url, use_preflight=request.use_preflight)
    max_bytes = request.max_bytes
    for message in _generate_candidates(request, notifier):
        outcome, error = notifier.send_message(message.title, message.body, message.severity)
        if outcome in (DeliveryOutcome.DELIVERED, DeliveryOutcome.PARTIAL):
            return DeliveryReceipt(
                delivered_ids=message.alert_ids, error=error, max_bytes=max_bytes
            )
        if outcome is DeliveryOutcome.UNCONFIRMED:
            return DeliveryReceipt(unconfirmed_ids=message.alert_ids, error=error)
        if outcome is DeliveryOutcome.UNREACHABLE or (
            outcome is DeliveryOutcome.FAILED and not request.shrink_on_failure
        ):
            return DeliveryReceipt(error=error)
        size_bytes = notifier.measure_message(message.title, message.body)
        max_bytes = max(size_bytes // 2, _MIN_DIGEST_BYTES)
    return DeliveryReceipt(rejected_ids=message.alert_ids, error=error)


def _generate_candidates(
    request: DeliveryRequest, notifier: Notifier
) -> Iterator[alert_digest.DigestMessage]:
    """Yield a digest, then one incident at half the size each time, then its placeholder."""
    groups, measure_size = alert_digest.group_alerts(request.alerts), notifier.measure_message
    max_bytes = min(request.max_bytes or notifier.max_bytes, notifier.max_bytes)
    if len(groups) > 1:
        yield alert_digest.compose_message(groups, max_bytes, measure_size)
    ranks = {alert_id: rank for rank, alert_id in enumerate(request.rejected_ids)}
    group = min(groups, key=lambda group: ranks.get(group[0].id, -1))
    while True:
        yield (message := alert_digest.compose_message([group], max_bytes, measure_size))
        if max_bytes <= _MIN_MESSAGE_BYTES:
            break
        half_size = min(measure_size(message.title, message.body), max_bytes) // 2
        max_bytes = max(min(half_size, WEBHOOK_MAX_BYTES), _MIN_MESSAGE_BYTES)
    yield alert_digest.compose_placeholder(group, socket.gethostname())


if __name__ == "__main__":
    try:
        _receipt = send_next_message(decode(sys.stdin.buffer.read(), DeliveryRequest))
    except HostError as _error:
        _receipt = DeliveryReceipt(error=str(_error))
    sys.stdout.write(encode(_receipt))
