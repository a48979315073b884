"""This process's limit on open file descriptors. Windows has no comparable limit."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.descriptors import get_usage, raise_limit
else:
    from autoops.host.linux.descriptors import get_usage, raise_limit

__all__ = ["get_usage", "raise_limit"]
