"""`[web]` and `[metrics]`."""

import re
from ipaddress import ip_address
from pathlib import Path

from autoops.config.base import ConfigTable

TEXTFILE_INTERVAL_S = 300.0
"""How often `run` rewrites the textfile while no incident changes."""


class WebConfig(ConfigTable, frozen=True):
    port: int = 8377
    listen: str = "127.0.0.1"
    """One more address to listen on, for Prometheus. Other machines get only `/metrics`."""
    hosts: tuple[str, ...] = ()
    """The host names that Prometheus or a proxy uses for this machine, besides `listen`."""

    def __post_init__(self) -> None:
        if not 0 < self.port < 65536:
            raise ValueError(f"port must be from 1 to 65535, not {self.port}")
        try:
            is_wildcard = ip_address(self.listen).is_unspecified
        except ValueError:
            raise ValueError(
                f'listen takes an IP address such as "10.0.0.5", not "{self.listen}"'
            ) from None
        if is_wildcard and not self.hosts:
            raise ValueError(
                f"to listen on {self.listen}, list in hosts (--host) the names or addresses that"
                " clients use for this machine"
            )
        for name in self.hosts:
            if not re.fullmatch(r"\w[\w.-]*|\[[0-9A-Fa-f:.]+]", name, re.ASCII):
                raise ValueError(
                    f'"{name}" is not a host; write it like "web1.example.org", "10.0.0.5" or'
                    ' "[fd00::5]", in ASCII and without a scheme, port or wildcard'
                )


class MetricsConfig(ConfigTable, frozen=True):
    textfile: Path | None = None
    """A `.prom` file in the directory of node_exporter's textfile collector.

    `run` and `cycle monitoring` update it.
    """

    def __post_init__(self) -> None:
        if self.textfile and self.textfile.suffix != ".prom":
            raise ValueError(
                "textfile must end in .prom, as in autoops.prom; node_exporter reads no other file"
            )
