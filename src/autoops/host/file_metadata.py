"""File metadata. Changes go through the open handle, so a swapped path cannot redirect them."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import file_metadata as native
else:
    from autoops.host.linux import file_metadata as native

set_metadata = native.set_metadata
"""Set a file's mode and mtime and, where permitted, its owner and extended attributes."""
drop_cache = native.drop_cache
"""Drop a synced file from the page cache if possible, so that the next read uses the disk."""
get_ctime_ns = native.get_ctime_ns
"""Return when a file's content or metadata last changed. `st_ctime` on Windows is the creation."""
get_birth_time_ns = native.get_birth_time_ns
"""Return when a file was created, or None if that is not recorded. A rename preserves it."""
find_data_ranges = native.find_data_ranges
"""Return the start and end offset of each range below `size` that is not a hole."""
sync_filesystem = native.sync_filesystem
"""Flush the filesystem of an open directory to its disk, if `CAN_SYNC_FILESYSTEM`."""
CAN_SYNC_FILESYSTEM = native.CAN_SYNC_FILESYSTEM
