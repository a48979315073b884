"""`[network]` and `[[port]]`."""

from autoops.config.addresses import validate_address
from autoops.config.base import ConfigTable
from autoops.units import DAY, Duration

MAX_TARGET_COUNT = 100


class NetworkConfig(ConfigTable, frozen=True):
    targets: tuple[str, ...] = ()
    """`tcp://host:port` or HTTP URLs that must be reachable. Nothing else is ever contacted."""
    interval: Duration = Duration(30)
    """The time from one probe of a target to the next."""
    timeout: Duration = Duration(3)
    """The timeout of one probe. A target is unreachable after three consecutive failures."""

    def __post_init__(self) -> None:
        if len(self.targets) > MAX_TARGET_COUNT:
            raise ValueError(f"targets has more than the limit of {MAX_TARGET_COUNT} addresses")
        for number, target in enumerate(self.targets, start=1):
            validate_address(f"target {number}", target)
        if not 0.1 <= self.interval <= DAY:
            raise ValueError('interval must be between "100ms" and "1d"')
        if not 0.01 <= self.timeout <= 8:
            raise ValueError('timeout must be between "10ms" and "8s"')


class PortConfig(ConfigTable, frozen=True):
    number: int
    """A TCP or UDP port."""
    grace: Duration
    """How long a new listener on it may stay open before it is a finding."""

    def __post_init__(self) -> None:
        if not 0 < self.number < 65536:
            raise ValueError(f"number must be from 1 to 65535, not {self.number}")
