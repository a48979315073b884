"""Probes against Debian's PostgreSQL, Redis, MariaDB and Postfix, and what those servers log."""

import json
import re

import pytest

from tests.support.polling import wait_until

pytestmark = pytest.mark.host

POSTGRESQL_URL, REDIS_URL, MYSQL_URL = (
    f"{name}://127.0.0.1" for name in ("postgresql", "redis", "mysql")
)
POSTGRESQL_LOG = "/var/log/postgresql/postgresql-15-main.log"
HEALTHY_RESULT = ["", False, False]


def run_probe(host, url, repeat_count=1, timeout_s=30, setup_source=""):
    """Return `error_message`, `is_unresponsive` and `is_starting` of the last probe.

    `setup_source` runs first, in the same process.
    """
    source = f"""
import json, socket
from autoops.host.probes import probe_url
{setup_source}
result = [probe_url({url!r}, {timeout_s}) for _ in range({repeat_count})][-1]
print(json.dumps([result.error_message, result.is_unresponsive, result.is_starting]))
"""
    return json.loads(host.run_python(source))


def assert_unresponsive_while_frozen(host, unit, url):
    pid = host.get_unit_property(unit, "MainPID")
    host.run("kill", "-STOP", pid)
    assert run_probe(host, url, timeout_s=0.3)[1]
    host.run("kill", "-CONT", pid)


def test_postgresql_probe_detects_failures_without_server_log_errors(host):
    host.run_shell("""
        echo 'max_connections = 8' >/etc/postgresql/15/main/conf.d/limits.conf
        systemctl start postgresql@15-main
        runuser -u postgres -- psql -c "create role app login password 'x'"
    """)
    log = host.read_file(POSTGRESQL_LOG)
    assert run_probe(host, POSTGRESQL_URL, 20) == HEALTHY_RESULT
    assert host.read_file(POSTGRESQL_LOG) == log
    assert_unresponsive_while_frozen(host, "postgresql@15-main", POSTGRESQL_URL)

    def open_sessions(session_count, expected_total):
        client_template = (
            "import psycopg2, time; s = [psycopg2.connect('{}') for _ in range({})]; print(1)"
        )
        source = client_template.format("postgresql://app:x@127.0.0.1/postgres", session_count)
        pid = host.start_process("/usr/bin/python3", "-uc", f"{source}; time.sleep(600)")
        wait_until(
            lambda: (
                host.get_output("pgrep", "-cf", "app postgres.*idle", exit_code=None)
                == expected_total
            )
        )
        return pid

    open_sessions(4, "4")
    assert run_probe(host, POSTGRESQL_URL) == HEALTHY_RESULT
    pid = open_sessions(1, "5")
    psql_result = host.run("psql", "postgresql://app:x@127.0.0.1/postgres", "-c", "", exit_code=2)
    assert "reserved" in psql_result.stderr
    error_message, *flags = run_probe(host, POSTGRESQL_URL)
    assert (error_message.startswith("too many clients: 5 of 8"), flags) == (True, [False, False])
    host.run("kill", pid)
    wait_until(lambda: run_probe(host, POSTGRESQL_URL) == HEALTHY_RESULT)

    for method, expected_line_count in (("trust", 0), ("reject", 1)):
        host.run_shell(f"""
            echo 'host all all all {method}' >/etc/postgresql/15/main/pg_hba.conf
            systemctl reload postgresql@15-main
        """)
        wait_until(lambda: host.read_file(POSTGRESQL_LOG).endswith("configuration files\n"))
        log = host.read_file(POSTGRESQL_LOG)
        assert run_probe(host, POSTGRESQL_URL, 20) == HEALTHY_RESULT
        assert host.read_file(POSTGRESQL_LOG).removeprefix(log).count("\n") == expected_line_count

    # After SIGTERM, the server waits for the open sessions to end.
    host.run("kill", "-TERM", host.get_unit_property("postgresql@15-main", "MainPID"))
    assert run_probe(host, POSTGRESQL_URL) == ["the database system is shutting down", False, True]


def test_redis_probe_detects_failures_without_server_log_errors(host):
    host.run("systemctl", "start", "redis-server")
    log = host.read_file("/var/log/redis/redis-server.log")
    assert run_probe(host, REDIS_URL, 20) == HEALTHY_RESULT
    assert host.read_file("/var/log/redis/redis-server.log") == log
    assert_unresponsive_while_frozen(host, "redis-server", REDIS_URL)

    host.run_shell("chmod 500 /var/lib/redis; redis-cli bgsave")
    wait_until(lambda: run_probe(host, REDIS_URL)[0].startswith("MISCONF"))
    host.run_shell("chmod 750 /var/lib/redis; redis-cli save; redis-cli config set requirepass x")
    assert run_probe(host, REDIS_URL) == HEALTHY_RESULT
    host.run_shell("redis-cli -a x config set maxclients 1")
    setup_source = "client = socket.create_connection(('127.0.0.1', 6379))"
    expected = ["ERR max number of clients reached", False, False]
    assert run_probe(host, REDIS_URL, setup_source=setup_source) == expected

    host.run_shell("""
        systemctl restart redis-server
        redis-cli eval "for i = 1, 5000 do redis.call('set', i, i) end" 0
        printf 'key-load-delay 20000\nloading-process-events-interval-bytes 1024\n' \
            >>/etc/redis/redis.conf
        systemctl --no-block restart redis-server
    """)
    expected = ["LOADING Redis is loading the dataset in memory", False, True]
    wait_until(lambda: run_probe(host, REDIS_URL) == expected)


def test_mysql_and_smtp_probes_cause_no_server_log_errors(host):
    host.run_shell("""
        ip address add 192.0.2.1/32 dev lo
        echo '192.0.2.1 client.test' >>/etc/hosts
        printf '[mysqld]\nbind-address=0.0.0.0\nmax_connect_errors=3\nmax_connections=10\n' \
            >/etc/mysql/mariadb.conf.d/99-test.cnf
        systemctl start mariadb postfix
        mariadb -e "create user app@'%' identified by 'x'"
    """)
    assert (
        run_probe(host, MYSQL_URL, 20) == run_probe(host, "smtp://127.0.0.1", 20) == HEALTHY_RESULT
    )
    log = host.get_output("journalctl", "-u", "mariadb", "-u", "postfix@-")
    assert log.count("quit=1 commands=1") >= 19
    assert re.findall(".*(?:Aborted|denied|lost connection).*", log) == []

    assert run_probe(host, "mysql://192.0.2.1", 20) == HEALTHY_RESULT
    host.run("mariadb", "-h", "192.0.2.1", "-uapp", "-px", "-e", "select 1")
    assert_unresponsive_while_frozen(host, "mariadb", MYSQL_URL)

    setup_source = "clients = [socket.create_connection(('127.0.0.1', 3306)) for _ in range({})]"
    wait_until(
        lambda: run_probe(host, MYSQL_URL, setup_source=setup_source.format(9)) == HEALTHY_RESULT
    )
    expected = ["Too many connections", False, False]
    assert run_probe(host, MYSQL_URL, setup_source=setup_source.format(10)) == expected
