import json
import time

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host


def write_entries(host, entry_count, text="it broke", priority="err", tag="shop"):
    host.run_shell(f"seq -f '{text} %g' {entry_count} | logger -p daemon.{priority} -t {tag}")
    host.run("journalctl", "--sync")


def count_cycle_matches(host):
    (row,) = host.run_json("cycle", "monitoring")["checks"]["logs"]["sources"]
    return row["matches"]


def test_journal_errors_count_once_across_rotation_vacuum_and_reboot(host):
    host.write_config(f"{build_checks_config('logs')}[[log]]\nwindow = '1h'\nignore = ['noisy']")
    write_entries(host, 5)
    assert count_cycle_matches(host) == 0
    write_entries(host, 1)
    write_entries(host, 9, priority="warning")
    write_entries(host, 9, tag="autoops")
    write_entries(host, 9, tag="noisy")
    write_entries(host, 9, "error: kex_exchange_identification: closed", tag="sshd")
    assert [count_cycle_matches(host), count_cycle_matches(host)] == [1, 1]
    write_entries(host, 2)
    host.run("journalctl", "--rotate")
    write_entries(host, 600, priority="crit")
    assert count_cycle_matches(host) == 603
    host.run_shell("journalctl --rotate; sleep 1; journalctl --vacuum-time=1ms")
    write_entries(host, 4)
    assert count_cycle_matches(host) == 607
    host.reboot()
    write_entries(host, 3, "late")
    count_cycle_matches(host)
    (incident,) = (
        candidate for candidate in host.run_json("incidents") if candidate["subject"] == "journal"
    )
    counts = {group["pattern"]: group["count"] for group in incident["evidence"]["groups"]}
    assert (counts["shop: it broke #"], counts["shop: late #"]) == (607, 3)


def test_journal_pattern_matches_any_priority(host):
    host.write_config(f"{build_checks_config('logs')}[[log]]\nmatch = ['^slow query']")
    assert count_cycle_matches(host) == 0
    write_entries(host, 3, "slow query", priority="info")
    write_entries(host, 3, "quick query", priority="info")
    assert count_cycle_matches(host) == 3


def test_journal_invalid_cursor_starts_from_end(host):
    write_entries(host, 3)
    script = """
        from autoops.host import systemlog
        def read(cursor):
            return systemlog.read_events(cursor, channels=(), errors_only=True, limit=9)
        print([(len(read(bad).events), "s=" in read(bad).cursor) for bad in ("junk", "1 junk")])
    """
    assert host.run_python(script) == "[(0, True), (0, True)]"


def test_daemon_wakes_on_journal_event_and_unmaps_journal(host):
    host.write_config(build_checks_config("logs"))
    assert count_cycle_matches(host) == 0
    pid = host.start_process("autoops", "run")
    # `ls` exits with 1 if a descriptor is closed while it lists them.
    wait_until(lambda: "inotify" in host.run_shell(f"ls -l /proc/{pid}/fd", exit_code=None))
    write_entries(host, 12)
    (incident,) = wait_until(
        lambda: [
            candidate
            for candidate in host.run_json("incidents")
            if candidate["subject"] == "journal"
        ]
    )
    assert incident["evidence"]["groups"][0]["pattern"] == "shop: it broke #"
    wait_until(lambda: ".journal" not in host.read_file(f"/proc/{pid}/maps"))


def test_journal_permission_denied_is_unknown(host):
    host.run("useradd", "--create-home", "ann")
    result = host.run_json("check", user="ann", exit_code=None)
    assert result["checks"]["logs"]["status"] == "UNKNOWN"


def read_recent_lines(host, unit, line_count, since):
    call = f"systemlog.read_recent_lines({unit!r}, {line_count}, {since})"
    script = f"import json; from autoops.host import systemlog; print(json.dumps({call}))"
    return json.loads(host.run_python(script))


def test_recent_lines_returns_tail_of_one_unit(host):
    host.run("systemd-run", "--unit=talker", "sh", "-c", "seq 5; sleep 100")
    wait_until(lambda: read_recent_lines(host, "talker", 2, since=0) == ["4", "5"])
    assert read_recent_lines(host, "absent", 2, since=0) == []


def test_recent_lines_excludes_previous_invocation(host):
    for word in ("first", "second"):
        host.run("systemd-run", "--unit=twice", "sh", "-c", f"echo {word}; sleep 100")
        wait_until(lambda word=word: read_recent_lines(host, "twice", 5, since=0) == [word])
        host.run("systemctl", "stop", "twice")
    assert read_recent_lines(host, "twice", 5, since=time.time() + 5) == []


def test_configured_service_errors_count_at_any_priority(host):
    names = ("shop", "isolated", "my-pool")
    tables = "".join(f"[[service]]\nname = '{name}'\n" for name in names)
    host.write_config(f"{build_checks_config('logs')}{tables}[[log]]\nwindow = '1h'")
    assert count_cycle_matches(host) == 0
    script = "seq -f 'ERROR order %g failed' 5; echo 'INFO no error'; sleep 100"
    for options in ("shop", "isolated -p LogNamespace=private", "my-pool@a", "unconfigured"):
        host.run("systemd-run", "--unit", *options.split(), "sh", "-c", script)
    wait_until(lambda: count_cycle_matches(host) == 15)
    (incident,) = (
        candidate for candidate in host.run_json("incidents") if candidate["subject"] == "journal"
    )
    expected_units = ["isolated.service", "my-pool@a.service", "shop.service"]
    assert (incident["evidence"]["units"], count_cycle_matches(host)) == (expected_units, 15)


def test_scanners_and_routine_restarts_yield_no_finding(host):
    units = ("nginx", "postgresql", "redis-server", "cron", "ssh", "postfix")
    host.run("systemctl", "start", *units)
    tables = "".join(f"[[service]]\nname = '{unit}'\n" for unit in units)
    for path in ("journal", "/var/log/nginx/error.log", "/var/log/postgresql/*.log"):
        tables += f"[[log]]\npath = '{path}'\nlimit = 1\n"
    host.write_config(build_checks_config("logs", "network") + tables)
    host.run_cli("cycle", "monitoring")
    host.run_python(r"""
        import contextlib, socket
        for port in (22, 25, 80):
            for data in (b"GET /.env HTTP/1.0\r\n\r\n", b"SSH-1.5-a\r\n", b"SSH-9\r\n", b"\x16\3"):
                with socket.create_connection(("127.0.0.1", port), 9) as client:
                    client.sendall(data)
                    with contextlib.suppress(OSError):
                        client.shutdown(socket.SHUT_WR)
                        client.makefile("rb").read()
    """)
    host.start_process("psql", "-c", "select pg_sleep(60)", user="postgres")
    wait_until(lambda: "SELECT" in host.get_output("ps", "-u", "postgres", "-o", "args"))
    host.run("systemctl", "restart", "postgresql@15-main", *units)
    host.run_shell(
        "systemctl reload nginx ssh; logrotate -f /etc/logrotate.conf; journalctl --sync"
    )
    assert "administrator command" in host.run_shell("cat /var/log/postgresql/*")
    checks = host.run_json("cycle", "monitoring", exit_code=None)["checks"]
    assert [checks[name]["status"] for name in ("logs", "network")] == ["OK", "OK"], checks


def test_journal_stderr_of_container_is_not_counted(host):
    host.write_config(f"{build_checks_config('logs')}[[log]]\nwindow = '1h'")
    assert count_cycle_matches(host) == 0
    entry = "PRIORITY=3\nMESSAGE=ERROR query failed\n"
    host.run("logger", "--journald", input=f"{entry}CONTAINER_ID=4f2a9c01d7e3\n")
    host.run("logger", "--journald", input=entry)
    host.run("journalctl", "--sync")
    assert count_cycle_matches(host) == 1
