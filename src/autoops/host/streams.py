"""Standard output and error that outlive their reader, as in `autoops check | head -1`.

The command finishes its work and exits with its own code. The unread output is discarded.
"""

import errno
import io
import os
from collections.abc import Buffer
from typing import TextIO

_CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)  # the last on Windows
_ENCODING_ERRORS = "backslashreplace"  # a file name need not be valid in the stream's encoding


class _DiscardingFile(io.FileIO):
    """Raises no error for a closed pipe, and any other only once: not again at the final flush."""

    _has_failed = False

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not self._has_failed and error.errno not in _CLOSED_PIPE_ERRNOS:
                self._has_failed = True
                raise
        return memoryview(data).nbytes


def wrap_output(stream: TextIO | None) -> TextIO:
    """Return the replacement for a standard stream. `stream` is None if it was closed at start."""
    if stream is None:
        return open(os.devnull, "w", errors=_ENCODING_ERRORS)
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if stream.isatty():
        stream.reconfigure(errors=_ENCODING_ERRORS)
        return stream
    file = io.BufferedWriter(_DiscardingFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, _ENCODING_ERRORS, line_buffering=True)
