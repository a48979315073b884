"""Re-executes the interpreter, and tunes glibc's allocator for low memory use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from autoops.host.linux import abi

assert sys.platform == "linux"

_M_ARENA_MAX = -8


def exec_module(module: str, *arguments: str) -> None:
    """Replace this process with `python -m module`. The pid stays; all imports are discarded."""
    isolation_flag = "-I" if sys.flags.isolated else "-P"
    # `no_debug_ranges` saves memory. Tracebacks retain line numbers, but have no column markers.
    options = (isolation_flag, "-X", "no_debug_ranges")
    os.execv(sys.executable, [sys.executable, *options, "-m", module, *arguments])


def configure_process(name: str) -> None:
    """Set the `name` that `top` and `pgrep` show, and use one malloc arena.

    Call this before the first thread starts.
    """
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)
    # By default each thread gets an arena, which retains its peak size. Under the GIL, threads
    # rarely allocate concurrently, so one shared arena is no slower.
    if hasattr(abi.libc, "mallopt"):  # musl has neither mallopt nor malloc_trim
        abi.libc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return freed memory to the operating system."""
    if hasattr(abi.libc, "malloc_trim"):
        abi.libc.malloc_trim(0)
