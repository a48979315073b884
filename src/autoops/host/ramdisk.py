"""A small in-memory filesystem, which a drill can fill without affecting a real one."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.ramdisk import mount, unmount
else:
    from autoops.host.linux.ramdisk import mount, unmount

__all__ = ["mount", "unmount"]
