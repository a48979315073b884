"""Reduces the memory use of the daemon. On Windows these functions do nothing."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import allocator
else:
    from autoops.host.linux import allocator

exec_module = allocator.exec_module
configure_process = allocator.configure_process
trim_heap = allocator.trim_heap
