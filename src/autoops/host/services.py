"""The system's service manager: systemd, or the Service Control Manager.

Every call raises `HostError`, with advice, if the service manager is absent or does not respond.
"""

import sys

from autoops.host.types.services import TRANSITIONAL_PHASES, UP_PHASES, ServicePhase, ServiceState

if sys.platform == "win32":
    from autoops.host.windows import services as native
else:
    from autoops.host.linux import services as native

ServiceManager = native.ServiceManager
ServiceWatcher = native.ServiceWatcher
is_shutting_down = native.is_shutting_down
get_protection_reason = native.get_protection_reason
is_same_service = native.is_same_service

__all__ = [
    "TRANSITIONAL_PHASES",
    "UP_PHASES",
    "ServiceManager",
    "ServicePhase",
    "ServiceState",
    "ServiceWatcher",
    "get_protection_reason",
    "is_same_service",
    "is_shutting_down",
]
