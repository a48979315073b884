"""The input and the result of a probe."""

from pathlib import Path
from urllib.parse import SplitResult

from autoops.codec import escape_control_characters
from autoops.model import FrozenStruct
from autoops.units import Timestamp

_MAX_MESSAGE_LENGTH = 300


class ProbeRequest(FrozenStruct, frozen=True):
    url: SplitResult
    ca_file: Path | None
    expected_statuses: tuple[int, ...]
    """If empty, any HTTP status under 500 passes."""
    expected_text: str | None


class ProbeResult(FrozenStruct, frozen=True):
    error_message: str = ""
    """Empty if the probe passed. A request for authentication counts as a pass."""
    is_unresponsive: bool = False
    """The server refused, closed the connection or timed out. A restart may fix only these."""
    is_refused: bool = False
    """Nothing listens at the address."""
    http_status: int | None = None
    cert_expires_at: Timestamp | None = None
    duration_s: float = 0.0
    is_starting: bool = False
    """The server reports startup, recovery or shutdown, which a restart would interrupt."""

    @property
    def is_ok(self) -> bool:
        return not self.error_message


def decode_message(message: bytes) -> str:
    """Return a server's error message as one bounded, printable line."""
    text = " ".join(message.rstrip(b"\0").decode(errors="replace").split())
    return escape_control_characters(text[:_MAX_MESSAGE_LENGTH]) or "an error without a message"
