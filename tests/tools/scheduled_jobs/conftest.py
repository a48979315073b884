import time

import pytest


@pytest.fixture
def berlin_time(monkeypatch):
    if not hasattr(time, "tzset"):
        pytest.skip("needs Linux: sets the time zone")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
