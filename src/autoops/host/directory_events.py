"""Kernel notifications of changes in a directory.

An event only triggers an earlier check run. Decisions depend on what the check finds, so a missed
event only delays detection.
"""

import sys

if sys.platform == "win32":
    from autoops.host.windows.directory_events import DirectoryWatcher
else:
    from autoops.host.linux.directory_events import DirectoryWatcher

__all__ = ["DirectoryWatcher"]
