"""Checks links, the default route, name servers, error rates, targets and listening ports."""

from collections.abc import Callable

from autoops.base.check import Check
from autoops.base.report_builder import ReportBuilder
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.network import NetworkInterfaces
from autoops.model import CheckReport
from autoops.tools.network import connectivity, ports, targets, traffic


class NetworkCheck(Check):
    name = "network"
    config_fields = ("network", "ports", "services", "web")

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._wake: Callable[[], None] | None = None
        self._interfaces = NetworkInterfaces()
        self._connectivity = connectivity.ConnectivityMonitor(ctx)
        self._ports, self._traffic = ports.PortMonitor(ctx), traffic.TrafficMonitor(ctx)
        self._targets = targets.ReachabilityMonitor(ctx.config.network)

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def get_interval_s(self) -> float:
        interval_s = self.ctx.config.checks.interval
        default_interval_s = max(interval_s, min(5 * interval_s, 5.0))
        return min(default_interval_s, self.ctx.config.network.interval)

    def run_check(self) -> CheckReport:
        builder = ReportBuilder(self.name, self.ctx.now(), self._wake)
        self._targets.start_probes(builder)
        for check_component in (self._check_links, self._ports.run_check):
            try:
                check_component(builder)
            except (HostError, OSError) as error:
                # Use the check's name as the subject, so that no unchecked subject counts as
                # healthy.
                if not any(finding.subject == self.name for finding in builder.findings):
                    builder.add_unknown(self.name, error)
        self._targets.run_check(builder)
        return builder.build()

    def close(self) -> None:
        self._interfaces.close()

    def _check_links(self, builder: ReportBuilder) -> None:
        links = self._interfaces.read_links()
        self._connectivity.run_check(builder, self._interfaces, links)
        self._traffic.run_check(builder, links)


def accept_subject(ctx: Context, subject: str) -> str | None:
    """Accept `port 8080/tcp`, `8080`, `ports`, `link eth1`, `default route` or `dns`."""
    return ports.accept_ports(ctx, subject) or connectivity.accept_loss(ctx, subject)
