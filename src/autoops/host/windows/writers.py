"""Opens the file without sharing write access, which fails if another handle has that access."""

import sys

from autoops.host.windows import handles, truncation
from autoops.host.windows.trees import DirectoryHandle

assert sys.platform == "win32"


class WriterDetector:
    def __init__(self, *, remote: bool) -> None:
        """Ignore `remote`: a file server enforces share modes for all of its clients."""
        del remote

    def has_writer(self, directory: DirectoryHandle, name: str) -> bool:
        """Return whether the regular file `name` is open for writing, or open without sharing."""
        try:
            file, _ = directory.open(name)
        except OSError as error:
            if error.winerror != handles.ERROR_SHARING_VIOLATION:
                raise
            return True
        with file:
            return truncation.is_being_written(file, name)
