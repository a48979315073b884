"""The source of time. Code that measures time takes a `Clock`, so that tests can replace it."""

import sys
import time

from autoops.model import Instant
from autoops.units import Timestamp

if sys.platform == "win32":
    from autoops.host.windows import clock as native
else:
    from autoops.host.linux import clock as native


class Clock:
    def now(self) -> Instant:
        return Instant(Timestamp(time.time()), native.get_boot_id(), native.get_uptime_s())

    def get_suspended_s(self) -> float:
        """Return how long the machine has slept since its boot."""
        return native.get_suspended_s()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
