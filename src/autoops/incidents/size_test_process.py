"""The child process that sends a receiver its largest messages, and never shortens them.

No single message is the largest by every measure. ASCII text has the most characters. Two-byte
characters give the longest request, because JSON and form encoding triple their size.
"""

import socket
import sys

from autoops.codec import decode, encode
from autoops.errors import HostError
from autoops.incidents.alert_digest import MAX_TITLE_LENGTH, find_largest
from autoops.model import FrozenStruct, Status
lazy from autoops.host.notifier import DeliveryOutcome, Notifier

_NOTICE = "This is a test by autoops. Nothing is wrong. The rest is padding."
_ASCII_PADDING, _MULTIBYTE_PADDING = "x", "é"
_MAX_LINE_LENGTH = 200


class SizeTestRequest(FrozenStruct, frozen=True):
    url: str
    dry_run: bool = False


class SizeTestReceipt(FrozenStruct, frozen=True):
    max_bytes: int = 0
    error: str = ""
    refused_message: str = ""
    """Describes the message that failed. Set only if the receiver accepts a different message."""


def send_largest_messages(request: SizeTestRequest) -> SizeTestReceipt:
    """Send both messages as informational, and stop at the first that is not delivered."""
    notifier = Notifier(request.url)
    max_bytes, title = notifier.max_bytes, f"[DRILL] [{socket.gethostname()}] Test"
    if request.dry_run:
        return SizeTestReceipt(max_bytes)
    long_title = f"{title} ".ljust(MAX_TITLE_LENGTH, _MULTIBYTE_PADDING)
    for padding, full_title in ((_ASCII_PADDING, title), (_MULTIBYTE_PADDING, long_title)):
        message = _pad_message(notifier, full_title, padding)
        outcome, error = notifier.send_message(*message, Status.OK)
        if outcome is DeliveryOutcome.DELIVERED:
            continue
        # A short message distinguishes a size limit from a receiver that refuses everything.
        is_size_error = outcome in (DeliveryOutcome.REJECTED, DeliveryOutcome.FAILED) and (
            notifier.send_message(title, _NOTICE, Status.OK)[0] is DeliveryOutcome.DELIVERED
        )
        description = (
            f"{'ASCII' if padding.isascii() else 'multi-byte'} text with"
            f" {len(message[0]):,} characters in the title and {len(message[1]):,} in the body"
        )
        return SizeTestReceipt(max_bytes, error, description if is_size_error else "")
    return SizeTestReceipt(max_bytes)


def _pad_message(notifier: Notifier, title: str, padding: str) -> tuple[str, str]:
    """Return the longest title and body within the receiver's limit. The title has priority."""
    max_bytes = notifier.max_bytes

    def is_within_limit(title: str, body: str) -> bool:
        return notifier.measure_message(title, body) <= max_bytes

    title = title[: find_largest(len(title), lambda size: is_within_limit(title[:size], _NOTICE))]
    body = _NOTICE + f"\n{padding * _MAX_LINE_LENGTH}" * (max_bytes // _MAX_LINE_LENGTH + 1)
    return title, body[: find_largest(len(body), lambda size: is_within_limit(title, body[:size]))]


if __name__ == "__main__":
    try:
        _receipt = send_largest_messages(decode(sys.stdin.buffer.read(), SizeTestRequest))
    except HostError as _error:
        _receipt = SizeTestReceipt(error=str(_error))
    sys.stdout.write(encode(_receipt))
