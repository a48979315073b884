"""Keeps autoops from reading the memory or the handles of LSASS.

Security software reports any such access as credential theft.
"""

import psutil


def open_unless_lsass(pid: int) -> psutil.Process:
    """Return the process `pid`. Raise `PermissionError` for LSASS, and pass on `psutil.Error`."""
    process = psutil.Process(pid)
    if process.name().casefold() == "lsass.exe":
        raise PermissionError(f"process {pid} is LSASS, which holds this machine's credentials")
    return process
