"""The entry point of a scheduled task: `pythonw -m autoops.host.windows.task JOB ARGUMENTS`.

pythonw has no standard streams, and the Task Scheduler keeps no output. This module provides the
streams, and writes the last output of a failed run to the Event Log.
"""

import io
import runpy
import sys
from contextlib import suppress

from autoops.host import local_notify
from autoops.host.types.installation import DAEMON_JOB
from autoops.host.windows import paths
from autoops.host.windows.watchdog import WATCHDOG
from autoops.model import Status
from autoops.redact import redact

assert sys.platform == "win32"

_MAX_TAIL_CHARS = 4000


class _TailBuffer(io.StringIO):
    def write(self, text: str) -> int:
        tail = (self.getvalue() + text)[-_MAX_TAIL_CHARS:]
        self.seek(0)
        self.truncate()
        super().write(tail)
        return len(text)


def main() -> None:
    job_name = sys.argv.pop(1)
    sys.stdout = sys.stderr = output = _TailBuffer()
    try:
        if job_name == DAEMON_JOB:  # a cycle has its task's time limit
            _enable_watchdog()
        runpy.run_module("autoops", run_name="__main__")
    except BaseException as error:
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif not error.code:
            return
        local_notify.write_system_log(
            Status.CRITICAL, f"the {job_name} task failed: {redact(output.getvalue())}"
        )
        raise


def _enable_watchdog() -> None:
    directory = paths.get_volatile_root()
    with suppress(OSError):
        paths.create_private_directory(directory)
    if stack_traces := WATCHDOG.enable(directory / "autoops-hang.txt"):
        local_notify.write_system_log(
            Status.CRITICAL, f"the last run hung and was terminated: {stack_traces}"
        )


if __name__ == "__main__":
    main()
