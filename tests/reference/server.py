"""Sets up the reference server in a disposable host: nginx, the app, both databases and a job."""

import json
from pathlib import Path

UNITS = {
    "nginx": "nginx.service",
    "shop": "shop.service",
    "postgresql": "postgresql@15-main.service",
    "redis": "redis-server.service",
    "cron": "cron.service",
    "ssh": "ssh.service",
    "nightly-export": "nightly-export.service",
}
"""The systemd unit of each component."""
SPOOL_DIRECTORY = "/mnt/small"
NGINX_SITE_FILE = "/etc/nginx/sites-available/default"
POSTGRESQL_DIRECTORY = "/etc/postgresql/15/main"
JOB_INPUT_FILE = "/opt/shop/export.sql"
JOB_QUERY = "SELECT * FROM products"
RELEASE = {"title": "Shop", "port": 8000}

NGINX_SITE = """\
server {
    listen 80 default_server;
    location / {
        proxy_pass http://127.0.0.1:8000;
    }
}
"""
_APP_UNIT = """\
[Unit]
Description=Shop
After=network.target postgresql.service redis-server.service
Wants=postgresql.service redis-server.service

[Service]
User=shop
ExecStart=/usr/bin/python3 /opt/shop/app.py
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
"""
_JOB_UNIT = f"""\
[Unit]
Description=Nightly export

[Service]
Type=oneshot
User=shop
StateDirectory=export
ExecStart=/bin/sh -c 'echo run >>/var/lib/export/runs'
ExecStart=/usr/bin/psql -v ON_ERROR_STOP=1 -f {JOB_INPUT_FILE} -o /var/lib/export/products.txt
"""
# The timer does not elapse during a run, so `run_job` counts every expected run.
_JOB_TIMER = """\
[Timer]
OnActiveSec=1d
OnUnitActiveSec=1d

[Install]
WantedBy=timers.target
"""
_SET_UP_SCRIPT = f"""
useradd --system shop
echo 'max_connections = 30' >{POSTGRESQL_DIRECTORY}/conf.d/connections.conf
echo 'maxclients 64' >>/etc/redis/redis.conf
systemctl --quiet enable --now postgresql redis-server cron ssh logrotate.timer
runuser -u postgres -- psql -qc 'CREATE USER shop' -c 'CREATE DATABASE shop OWNER shop'
runuser -u shop -- psql -qc 'CREATE TABLE products AS SELECT generate_series(1, 3) AS id'
systemctl --quiet enable --now shop nightly-export.timer
systemctl restart nginx
"""


class ReferenceServer:
    """The operations that an administrator, a deployment or a timer performs on the host."""

    def __init__(self, host):
        self.host = host
        self.job_trigger_count = 0

    def set_up(self):
        for name in ("app.py", "connection_leak.py"):
            self.host.write_file(f"/opt/shop/{name}", Path(__file__).with_name(name).read_text())
        self.write_release(RELEASE)
        self.host.write_file(JOB_INPUT_FILE, JOB_QUERY)
        self.host.write_file(NGINX_SITE_FILE, NGINX_SITE)
        self.host.write_file("/etc/systemd/system/shop.service", _APP_UNIT)
        self.host.write_file("/etc/systemd/system/nightly-export.service", _JOB_UNIT)
        self.host.write_file("/etc/systemd/system/nightly-export.timer", _JOB_TIMER)
        self.host.run_shell(_SET_UP_SCRIPT)
        self.run_job()

    def write_release(self, release):
        self.host.write_file("/opt/shop/release.json", json.dumps(release))

    def control_unit(self, verb, component, *options, exit_code=0):
        self.host.run("systemctl", verb, *options, UNITS[component], exit_code=exit_code)

    def ensure_running(self, component):
        """Resume or start `component`. A running component is not affected."""
        if self.host.get_unit_property(UNITS[component], "ActiveState") == "failed":
            self.control_unit("reset-failed", component)
        self.control_unit("kill", component, "--signal=CONT", exit_code=None)
        # The start can fail because a watcher's systemd job replaces this one.
        self.control_unit("start", component, exit_code=None)

    def run_job(self, exit_code=0):
        """Start the job's unit, as its timer would."""
        self.job_trigger_count += 1
        self.control_unit("start", "nightly-export", exit_code=exit_code)

    def get_job_run_count(self):
        return len(self.host.read_file("/var/lib/export/runs").splitlines())
