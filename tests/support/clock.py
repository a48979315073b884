import math
import time

from autoops.host.clock import Clock
from autoops.model import Instant
from autoops.units import Timestamp


class FakeClock(Clock):
    """A clock that starts at the real time and advances only through its methods."""

    def __init__(self):
        start = Clock().now()
        uptime_s = float(math.ceil(start.uptime_s))  # an integer, so that sums are exact
        self.wall, self.boot_id, self.uptime_s = round(time.time()), start.boot_id, uptime_s

    def now(self):
        return Instant(Timestamp(self.wall), self.boot_id, self.uptime_s)

    def sleep(self, seconds):
        self.wall += seconds
        self.uptime_s += seconds

    def step_wall_clock(self, seconds):
        """Change only the wall clock, as NTP or an administrator would."""
        self.wall += seconds

    def reboot(self):
        self.wall += 60
        self.boot_id, self.uptime_s = self.boot_id + "+", 10.0
