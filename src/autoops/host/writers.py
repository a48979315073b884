"""Detects whether any process has a file open for writing."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.writers import WriterDetector
else:
    from autoops.host.linux.writers import WriterDetector

__all__ = ["WriterDetector"]
