"""The idle priority class, and a Job Object. Neither needs a privilege."""

import os
import sys

import psutil

from autoops.host.windows.jobs import JobObject

assert sys.platform == "win32"


def set_idle_priority() -> None:
    """Make this process run only on an idle core, and use only the memory that is free now.

    Windows has no out-of-memory killer, so the memory limit replaces Linux's OOM score.
    """
    process = psutil.Process()
    process.nice(psutil.IDLE_PRIORITY_CLASS)
    max_memory_bytes = process.memory_info().vms + psutil.virtual_memory().available
    with JobObject.create(
        memory_limit_bytes=max_memory_bytes
    ) as job:  # the job exists as long as it contains a process
        job.assign_process(os.getpid())
