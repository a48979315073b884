"""Detects whether a process uses a file or directory, and deletes files that are unused."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.in_use import OpenFileDetector
else:
    from autoops.host.linux.in_use import OpenFileDetector

__all__ = ["OpenFileDetector"]
