"""`[notify]`."""

from typing import Self

from autoops.config.base import ConfigChoice, ConfigTable
from autoops.model import Status
from autoops.units import HOUR, Duration


class AlertSeverity(ConfigChoice):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        """Accept the names of the statuses too."""
        aliases = {"ok": "info", "unknown": "warning"}
        return super()._missing_(aliases.get(str(value).lower(), value))

    def includes_status(self, status: Status) -> bool:
        """Return whether `status` is at least this severe.

        UNKNOWN counts as a warning, because it may hide an outage.
        """
        if self is AlertSeverity.CRITICAL:
            return status is Status.CRITICAL
        return self is AlertSeverity.INFO or status is not Status.OK


class ReceiverConfig(ConfigTable, frozen=True):
    url: str
    """An Apprise URL."""
    min_severity: AlertSeverity = AlertSeverity.INFO
    """Less severe alerts are not sent. If an alert was sent, its resolution is always sent too."""
    drills: bool = True
    """Send the summary of each drill run to this receiver."""

    def __post_init__(self) -> None:
        _validate_url("url", self.url)


class NotifyConfig(ConfigTable, frozen=True):
    urls: tuple[str, ...] = ()
    """Apprise URLs."""
    receiver: tuple[ReceiverConfig, ...] = ()
    """Receivers that get only some of the alerts."""
    remind_after: Duration = Duration(4 * HOUR)
    """The delay before the first reminder. It doubles with each reminder, up to a week."""
    diffs: bool = False
    """Include redacted configuration diffs in alerts."""
    heartbeat: str | None = None
    """An HTTP URL that is fetched while autoops is alive."""
    heartbeat_interval: Duration = Duration(300)

    def __post_init__(self) -> None:
        for number, url in enumerate(self.urls, start=1):
            _validate_url(f"url {number}", url)
        urls = [*dict.fromkeys(self.urls)]
        for number, receiver in enumerate(self.receiver, start=1):
            if receiver.url in urls:
                raise ValueError(f"receiver {number} repeats a URL; list each URL once")
            urls.append(receiver.url)
        if self.heartbeat and not self.heartbeat.lower().startswith(("http://", "https://")):
            raise ValueError("heartbeat must be an http:// or https:// URL")
        if min(self.remind_after, self.heartbeat_interval) < 1:
            raise ValueError('remind_after and heartbeat_interval must be at least "1s"')

    @property
    def receivers(self) -> tuple[ReceiverConfig, ...]:
        """The receivers from `urls`, followed by the `[[notify.receiver]]` tables."""
        return (*map(ReceiverConfig, dict.fromkeys(self.urls)), *self.receiver)


def _validate_url(key: str, url: str) -> None:
    """Raise `ValueError` if `url` is invalid. The message omits `url`, which is a secret."""
    if "://" not in url:
        raise ValueError(f"{key} is not an Apprise URL, such as json://host/path")
    if url.lower().startswith("http://"):
        raise ValueError(f"{key}: for a webhook write json:// in place of http://")
