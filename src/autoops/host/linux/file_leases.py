"""Detects whether a file is open elsewhere, by trying to take a lease on it."""

import fcntl
import signal
import sys

assert sys.platform == "linux"


def has_lease_conflict(descriptor: int, lease_type: int) -> bool | None:
    """Try to take a lease. A writer conflicts with `F_RDLCK`, and any open file with `F_WRLCK`.

    Return None for another user's file, and on a filesystem without leases. A lease that was taken
    lasts until `descriptor` is closed.
    """
    # Opening the file during the lease sends this process a signal. The default, SIGIO, is fatal.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, lease_type)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
