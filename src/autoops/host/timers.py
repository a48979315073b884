"""Reads systemd timers and Windows tasks. A failure raises `HostError`."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import timers as native
else:
    from autoops.host.linux import timers as native

read_timer = native.read_timer
read_last_lines = native.read_last_lines
get_next_calendar_time = native.get_next_calendar_time
list_local_timers = native.list_local_timers
