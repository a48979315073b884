"""An HTTP client that records the outages of the site."""

import threading
import time
from http.client import HTTPException

from tests.reference.network import fetch_page
from tests.reference.trace import Interval

REQUEST_TIMEOUT_S = 3
SLOW_INTERVAL_S = 0.5
FAST_INTERVAL_S = 0.05
FAST_PERIOD_S = 2


class AvailabilityClient:
    """Requests the page until the context exits.

    An outage lasts from the start of a failed request to the end of the next successful one.
    """

    def __init__(self, machine):
        self.outages = []
        self._machine = machine
        self._down_since = None
        self._last_success_at = self._fast_until = 0
        self._is_closed = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._poll_site, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._is_closed = True
        self._wakeup.set()
        self._thread.join()

    def increase_rate(self):
        """Poll faster for `FAST_PERIOD_S`, to measure an outage shorter than `SLOW_INTERVAL_S`."""
        self._fast_until = time.time() + FAST_PERIOD_S
        self._wakeup.set()

    def get_recovery_time(self, start_time, stable_s):
        """Return when the site came up, if it has been up for `stable_s` since `start_time`."""
        last_success_at = self._last_success_at
        if self._down_since:
            return None
        up_since = max(start_time, self.outages[-1].end) if self.outages else start_time
        return up_since if last_success_at - up_since >= stable_s else None

    def _poll_site(self):
        while not self._is_closed:
            started_at = time.time()
            if not self._is_site_working():
                self._down_since = self._down_since or started_at
            else:
                if self._down_since:
                    self.outages.append(Interval(self._down_since, time.time()))
                self._down_since, self._last_success_at = None, started_at
            is_fast = time.time() < self._fast_until
            self._wakeup.wait(FAST_INTERVAL_S if is_fast else SLOW_INTERVAL_S)
            self._wakeup.clear()

    def _is_site_working(self):
        try:
            status, page = fetch_page(self._machine, 80, REQUEST_TIMEOUT_S)
        except OSError, HTTPException:
            return False
        return status == 200 and "3 products" in page
