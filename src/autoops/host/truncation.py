"""Frees all but the end of a file that is still being written. This needs no free space."""

import sys

if sys.platform == "win32":
    from autoops.host.windows.truncation import (
        get_allocated_bytes,
        is_being_written,
        release_freed_blocks,
        trim_to_tail,
    )
else:
    from autoops.host.linux.truncation import (
        get_allocated_bytes,
        is_being_written,
        release_freed_blocks,
        trim_to_tail,
    )

__all__ = ["get_allocated_bytes", "is_being_written", "release_freed_blocks", "trim_to_tail"]
