"""The units that systemd reports as failed. Windows has no such state, and so reports none."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.failed_units import UnitScanner
else:
    from autoops.host.linux.failed_units import UnitScanner

__all__ = ["UnitScanner"]
