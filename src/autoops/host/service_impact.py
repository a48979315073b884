"""Reads what the service manager does when a service fails."""

import sys

from autoops.host.types.service_impact import ServiceImpact

if sys.platform == "win32":
    from autoops.host.windows.service_impact import read_service_impact
else:
    from autoops.host.linux.service_impact import read_service_impact

__all__ = ["ServiceImpact", "read_service_impact"]
