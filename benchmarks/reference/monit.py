"""Monit as the watcher of the reference server."""

import time
from pathlib import Path

from tests.reference import receiver

_IDLE_PERIOD_S = 12
"""Longer than two of Monit's cycles."""

_NOTIFY_SCRIPT = f"""\
#!/usr/bin/python3 -IS
import json, os, sys, urllib.request

service, description = os.environ["MONIT_SERVICE"], os.environ.get("MONIT_DESCRIPTION", "")
title = f"{{service}}: {{os.environ.get('MONIT_EVENT')}}"
payload = {{"type": sys.argv[1], "title": title, "message": description[:1000]}}
urllib.request.urlopen("http://127.0.0.1:{receiver.PORT}/", json.dumps(payload).encode(), 5)
"""
# PostgreSQL's stop command waits 60 s for a stopped process, hence SIGCONT first.
_RESTART_SCRIPT = """\
#!/bin/sh
systemctl kill --signal=CONT "$1"
systemctl reset-failed "$1"
systemctl restart "$1" || exit
/opt/monit/notify info >/dev/null 2>&1 &
"""
_UNIT = """\
[Unit]
After=nginx.service shop.service postgresql.service redis-server.service cron.service

[Service]
ExecStart=/usr/bin/monit -I
Restart=always

[Install]
WantedBy=multi-user.target
"""
_SET_UP_SCRIPT = """
monit -t
systemctl daemon-reload
systemctl --quiet enable --now monit
"""


class MonitWatcher:
    """Has the methods of `tests.reference.watcher.AutoopsWatcher`. Only messages are evaluated."""

    def __init__(self, host, trace):
        self._host, self._trace = host, trace

    def install(self):
        host = self._host
        host.write_file(
            "/etc/monit/monitrc", Path(__file__).with_name("monitrc").read_text(), 0o600
        )
        host.write_file("/opt/monit/notify", _NOTIFY_SCRIPT, 0o755)
        host.write_file("/opt/monit/restart", _RESTART_SCRIPT, 0o755)
        host.write_file("/etc/systemd/system/monit.service", _UNIT)
        host.run_shell(_SET_UP_SCRIPT)

    def run_cycle(self):
        """Do nothing: Monit runs as a daemon."""

    def record_statuses(self):
        """Do nothing: Monit's web server is disabled."""

    def is_settled(self, _start_time):
        """Return whether Monit is idle, so that a late page is not attributed to the next event."""
        return all(message.at < time.time() - _IDLE_PERIOD_S for message in self._trace.messages)

    def record_results(self):
        """Do nothing: Monit reports no incidents or availability."""
