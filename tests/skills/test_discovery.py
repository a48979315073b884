"""Tests the services that `init` discovers, and the diagnostics of `doctor` for them."""

import tomllib
from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.skills.discovery.dependencies import build_acyclic_graph
from tests.hosts.guest import CONFIG_FILE
from tests.support.platforms import IS_WINDOWS, requires_linux
from tests.support.polling import wait_until

if not IS_WINDOWS:
    from autoops.host.linux.server_configs import parse_upstreams

APPLICATION_SCRIPT = """
import http.server, socket, socketserver, sys
mode, address = sys.argv[1:]
if mode == "shop":
    import psycopg2, redis
if mode == "pooled":
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("/run/redis/redis.sock")

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if mode == "shop":
            psycopg2.connect("user=root dbname=postgres").close()
            with redis.Redis() as cache:
                cache.ping()
        status = {"broken": 500, "api": 200 if self.path == "/health" else 404}.get(mode, 200)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass

class Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello\\n")
        open("/root/received", "ab").write(self.request.recv(99))

if address.startswith("/"):
    server = socketserver.UnixStreamServer(address, Handler)
else:
    socketserver.TCPServer.allow_reuse_address = True
    handler = Greeter if mode == "greeter" else Handler
    server = socketserver.TCPServer(("127.0.0.1", int(address)), handler)
server.serve_forever()
"""
INIT_SCRIPT = """#!/bin/sh
### BEGIN INIT INFO
# Provides: legacy
# Default-Start: 2 3 4 5
### END INIT INFO
sleep 600 &
"""
NGINX_SITE_CONFIG = """
upstream shop { server 127.0.0.1:8000; }
server {
    listen 8080;
    location / { proxy_pass http://shop; }
    location /pooled { proxy_pass http://unix:/run/pooled.sock:/; }
    # location /old { proxy_pass http://127.0.0.1:8001; }
}
"""


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde"))))
def test_graph_is_acyclic_and_keeps_first_edge(edges):
    graph = build_acyclic_graph(edges)
    TopologicalSorter(graph).prepare()
    for source, target in [edge for edge in edges if edge[0] != edge[1]][:1]:
        assert target in graph[source]


@requires_linux("only Linux reads a proxy's configuration")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("location / { proxy_pass http://localhost:8000/api; }", [(8000, True)]),
        ("upstream a { server [::1]:81 weight=2; server db:82; }", [(81, True), (None, True)]),
        ("fastcgi_pass unix:/srv/php.sock;", [("/srv/php.sock", False)]),
        ("proxy_pass https://example.org/;", [(None, True)]),
        ("proxy_pass http://127.0.0.1:8000;", [(8000, True)]),
        ("ProxyPass / http://127.0.0.1:3000/", [(3000, True)]),
        ('SetHandler "proxy:unix:/srv/php.sock|fcgi://localhost"', [("/srv/php.sock", False)]),
        ("server web1 127.0.0.1:9000 check", [(9000, True)]),
        ("reverse_proxy :8080", [(8080, True)]),
        ("server { listen 127.0.0.1:80; server_name a.example; }", []),
    ],
)
def test_upstreams_are_parsed(text, expected):
    assert [(upstream.endpoint, upstream.is_http) for upstream in parse_upstreams(text)] == expected


def start_servers(host):
    host.write_file("/srv/app.py", APPLICATION_SCRIPT)
    host.write_file("/etc/nginx/conf.d/shop.conf", NGINX_SITE_CONFIG)
    for name, arguments, unit_keys in (
        ("shop", "shop 8000", "After=nginx.service cron.service"),
        ("pooled", "pooled /run/pooled.sock", ""),
        ("api", "api 8001", "After=postgresql.service"),
        ("broken", "broken 8002", ""),
        ("greeter", "greeter 8003", ""),
        ("ephemeral", "plain 0", ""),
    ):
        command = f"/usr/bin/python3 /srv/app.py {arguments}"
        unit = f"[Unit]\n{unit_keys}\n[Service]\nExecStart={command}\n"
        host.write_file(f"/etc/systemd/system/{name}.service", unit)
    host.write_file("/etc/systemd/system/job.service", "[Service]\nExecStart=sleep 600\n")
    host.write_file("/etc/systemd/system/job.timer", "[Timer]\nOnActiveSec=0\nAccuracySec=1ms\n")
    host.write_file("/etc/init.d/legacy", INIT_SCRIPT, 0o755)
    host.run_shell("""
        systemctl daemon-reload
        echo 'unixsocket /run/redis/redis.sock' >>/etc/redis/redis.conf
        systemctl enable --now postgresql cron ssh
        systemctl start redis-server mariadb postfix job.timer
        runuser -u postgres -- createuser root
        systemctl start shop pooled api broken greeter ephemeral legacy
        systemctl restart nginx
        systemd-run --unit transient sleep 600
    """)
    wait_until(lambda: host.get_output("ss", "-Hltxp").count('"python3"') == 6)


def get_problems(host, section, exit_code):
    diagnostics = host.run_json("doctor", exit_code=exit_code)["probes"][section]
    return {
        diagnostic["summary"]: diagnostic["advice"]
        for diagnostic in diagnostics
        if diagnostic["severity"] != "OK"
    }


@pytest.mark.host
def test_init_covers_machine_and_doctor_finds_gaps(host):
    start_servers(host)
    text = host.run_json("init")["text"]
    services = {table.pop("name"): table for table in tomllib.loads(text)["service"]}
    postgresql = "postgresql@15-main"
    assert services == {
        "api": {"probe": "http://127.0.0.1:8001/health", "depends_on": [postgresql]},
        "broken": {},
        "cron": {},
        "ephemeral": {},
        "greeter": {},
        "legacy": {},
        "mariadb": {"probe": "mysql://127.0.0.1", "config": ["/etc/mysql"]},
        "nginx": {
            "probe": "http://127.0.0.1:8080/",
            "depends_on": ["pooled", "shop"],
            "config": ["/etc/nginx"],
        },
        "pooled": {
            "probe": "unix:///run/pooled.sock",
            "probe_status": [200],
            "depends_on": ["redis-server"],
        },
        "postfix@-": {
            "probe": "smtp://127.0.0.1",
            "probe_interval": "15s",
            "config": ["/etc/postfix"],
        },
        postgresql: {"probe": "postgresql://127.0.0.1", "config": ["/etc/postgresql/15/main"]},
        "redis-server": {"probe": "redis://127.0.0.1", "config": ["/etc/redis"]},
        "shop": {"probe": "http://127.0.0.1:8000/", "depends_on": [postgresql, "redis-server"]},
        "ssh": {"repair": "never"},
    }
    assert "http://127.0.0.1:8002/: HTTP 500" in text
    assert host.read_file("/root/received") == ""
    sections = host.run_json("doctor")["probes"]
    assert {diagnostic["severity"] for diagnostic in sections["coverage"] + sections["probes"]} == {
        "OK"
    }
    assert sections["coverage"][0]["advice"].endswith('# probe = "http://127.0.0.1:8002/"')

    host.run_cli("cycle", "monitoring", exit_code=None)
    host.run_shell("""
        for i in $(seq 12); do psql -d postgres -c 'select pg_sleep(60)' >/dev/null 2>&1 & done
        until [ "$(pgrep -cf 'root postgres.*SELEC[T]')" = 12 ]; do sleep 0.1; done
        systemctl stop shop
        curl --silent 'http://127.0.0.1:8080/[1-30]'
        systemctl restart postgresql@15-main shop
        curl --silent --fail --retry 30 --retry-delay 1 http://127.0.0.1:8080/
    """)
    checks = host.run_json("check", exit_code=None)["checks"]
    assert [checks[name]["status"] for name in ("services", "logs")] == ["OK", "OK"], checks

    wrong_port_config = text.replace("127.0.0.1:8080", "127.0.0.1:8081")
    host.write_config(wrong_port_config.replace('[[service]]\nname = "cron"\n', ""))
    host.start_process("/usr/bin/python3", "/srv/app.py", "plain", "8004")
    wait_until(lambda: "8004" in host.get_output("ss", "-ltn"))
    assert get_problems(host, "probes", 1) == {
        "nginx fails its probe, http://127.0.0.1:8081/: connection refused": (
            "check the probe's address: nginx listens on port 80, 8080"
        )
    }
    (cron, cron_advice), (listener, _) = get_problems(host, "coverage", 1).items()
    assert cron == "cron is running, but is not watched"
    assert cron_advice == f'add to {CONFIG_FILE}:\n[[service]]\nname = "cron"'
    assert "listens on port 8004" in listener


@pytest.mark.host
def test_doctor_recognizes_configured_unit_with_escaped_name(host):
    host.run_shell(r"""
        printf '[Service]\nExecStart=/bin/sleep 600\n' >'/etc/systemd/system/my\x2dapp.service'
        systemctl start 'my\x2dapp'
    """)
    host.run_cli("init", "--force")
    assert "x2dapp" in host.read_file(CONFIG_FILE)
    assert not get_problems(host, "coverage", 0)


@pytest.mark.host
def test_doctor_reports_unusable_backup_destinations(host):
    host.run_shell("""
        mkdir /srv/archives /srv/new /srv/locked /srv/read-only
        echo right >/root/right; echo wrong >/root/wrong
        restic -q -r /srv/locked -p /root/right init
        mount -t tmpfs -o ro tmpfs /srv/read-only
    """)
    jobs = {
        "archives": 'destination = "/srv/archives"',
        "new": 'restic = "/srv/new"\npassword_file = "/root/right"',
        "right": 'restic = "/srv/locked"\npassword_file = "/root/right"',
        "wrong": 'restic = "/srv/locked"\npassword_file = "/root/wrong"',
        "missing": 'destination = "/srv/missing"',
        "read-only": 'destination = "/srv/read-only"',
        "unreachable": 'restic = "sftp:127.0.0.1:/srv"\npassword_file = "/root/right"',
    }
    table = '[[backup]]\nname = "{}"\nsources = ["/etc/nginx"]\n{}\n'
    host.write_config("".join(table.format(*job) for job in jobs.items()))
    failed_jobs = [summary.partition(":")[0] for summary in get_problems(host, "backups", 1)]
    assert failed_jobs == ["wrong", "missing", "read-only", "unreachable"]
    assert host.get_output("find", "/srv/archives", "/srv/new", "-mindepth", "1") == ""
