"""The limit on open file descriptors, RLIMIT_NOFILE."""

import os
import resource
import sys
from contextlib import suppress

from autoops.host.types.resources import DescriptorUsage

assert sys.platform == "linux"

_MAX_SOFT_LIMIT = 524_288
_RESERVED_FRACTION = 0.15
_initial_limits = resource.getrlimit(resource.RLIMIT_NOFILE)


def raise_limit() -> None:
    """Raise the soft limit, usually 1,024, towards the hard limit."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, _MAX_SOFT_LIMIT))
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def restore_limit(pid: int) -> None:
    """Give child `pid` the limit that autoops was started with: select(2) fails above 1,024."""
    with suppress(OSError):
        resource.prlimit(pid, resource.RLIMIT_NOFILE, _initial_limits)


def is_reserved(descriptor: int) -> bool:
    """Return whether a new `descriptor` is in the range reserved for repairs and alerts."""
    return descriptor >= _get_soft_limit() * (1 - _RESERVED_FRACTION)


def get_usage() -> DescriptorUsage | None:
    return DescriptorUsage(len(os.listdir("/proc/self/fd")), _get_soft_limit())


def _get_soft_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
