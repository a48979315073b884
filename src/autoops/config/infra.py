"""`[updates]` and `[firewall]`."""

from autoops.config.base import ConfigTable
from autoops.units import DAY, HOUR, Duration


class UpdatesConfig(ConfigTable, frozen=True):
    stale_after: Duration = Duration(7 * DAY)
    """Package lists older than this are too stale to show which updates are pending."""

    def __post_init__(self) -> None:
        if self.stale_after < HOUR:
            raise ValueError('stale_after must be at least "1h"')


class FirewallConfig(ConfigTable, frozen=True):
    required: bool = False
    """Report a finding if there is no firewall, or its inbound policy accepts everything."""
