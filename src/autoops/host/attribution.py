"""Attributes a process or an open log file to the systemd units that it belongs to."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.attribution import find_writer_units, get_unit
else:
    from autoops.host.linux.attribution import find_writer_units, get_unit

__all__ = ["find_writer_units", "get_unit"]
