"""The lines here are invented in each program's layout, and model-labelled."""

import json

import pytest

from autoops.config.logs import LogConfig
from autoops.host import systemlog
from autoops.host.systemlog import SystemLogBatch, SystemLogEvent
from autoops.tools.logs.causes import extract_message
from autoops.tools.logs.matcher import LineMatcher
from autoops.tools.services import output_log

TIMESTAMP = "2025-03-04 10:11:12"
PYTHON_TRACEBACK = (
    'Traceback (most recent call last):\n  File "a.py", line 1\n    pay()\nKeyError: 7\n'
)
CHAINED_TRACEBACK = (
    f"{PYTHON_TRACEBACK}\nDuring handling of the above exception, another one occurred:\n\n"
    f"{PYTHON_TRACEBACK}"
)
JAVA_STACK_TRACE = (
    "java.io.IOException: ERROR: closed\n\tat a.B.c(B.java:1)\nCaused by: java.lang.Error: x\n"
)
NODE_STACK_TRACE = "RangeError: too long\n    at pay (/a.js:1:1)\n"
NGINX_PREFIX = "2025/03/04 10:11:12 [error] 8#8: *5 "


def count_events(text):
    return len(LineMatcher(LogConfig()).match_lines(text.encode()))


def encode_docker_record(text):
    return json.dumps({"log": text, "stream": "stderr"}) + "\n"


@pytest.mark.parametrize(
    "wrap",
    [str, encode_docker_record, "Mar  4 10:11:12 web shop[812]: {}".format],
    ids=["plain", "docker", "syslog"],
)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PYTHON_TRACEBACK, 1),
        ("terminate called after throwing an instance of 'std::bad_alloc'\n  what():  x\n", 1),
        ("2025/03/04 10:11:12 http: panic serving 192.0.2.1:5: x\npanic({0x1})\n", 1),
        (CHAINED_TRACEBACK, 1),
        (JAVA_STACK_TRACE, 1),
        (NODE_STACK_TRACE, 1),
        ("Error: no route\n", 1),
        (f'Exception in thread "main" {JAVA_STACK_TRACE}', 1),
        (f"Exception in thread Thread-1:\n{PYTHON_TRACEBACK}", 1),
        ("Unhandled exception. System.Exception: x\n   at P.Main()\n", 1),
        ("thread 'main' (7) panicked at a.rs:1:1:\nno route\n", 1),
        ("a.rb:1:in 'pay': no route (RuntimeError)\n\tfrom a.rb:2\n", 1),
        (f"{TIMESTAMP} INFO started\n{PYTHON_TRACEBACK}", 1),
        (f"{TIMESTAMP} INFO started\n{NODE_STACK_TRACE}", 1),
        (f"{TIMESTAMP} INFO started\nERROR: no route\n", 1),
        (f"{TIMESTAMP} ERROR unpaid\n{CHAINED_TRACEBACK}", 1),
        (f"{TIMESTAMP} ERROR unpaid\nfuture: <Task>\n{PYTHON_TRACEBACK}", 1),
        (f"{TIMESTAMP} ERROR unpaid\n{JAVA_STACK_TRACE}", 1),
        (f"{TIMESTAMP} ERROR unpaid\n{NODE_STACK_TRACE}{NODE_STACK_TRACE}", 2),
        (f"{TIMESTAMP} ERROR unpaid\n{PYTHON_TRACEBACK}{PYTHON_TRACEBACK}", 2),
        (f"{TIMESTAMP} WARN retrying\n{JAVA_STACK_TRACE}", 0),
        (f"{TIMESTAMP} WARNING retrying\n{PYTHON_TRACEBACK}", 0),
        (f"{TIMESTAMP} WARN retrying\nERROR: duplicate key\n", 0),
        (f"{TIMESTAMP} INFO the reply was\n\tERROR: none\n    [error] none\n", 0),
    ],
)
def test_multiline_error_event_counts_once(text, expected, wrap):
    assert count_events("".join(map(wrap, text.splitlines(keepends=True))) * 3) == 3 * expected


def test_stack_trace_split_across_reads_counts_once(log_fixture):
    log_fixture.configure_log()
    log_fixture.run_check()
    for line in f"{TIMESTAMP} ERROR unpaid\n{CHAINED_TRACEBACK}".splitlines(keepends=True):
        log_fixture.append_data(line)
        assert log_fixture.count_matches() == 1


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (['{"level":50,"body":"', "ERROR: quoted", '"}\n'], 1),
        (['{"body":"', '","level":"error"}\n'], 1),
        (["INFO the reply was ", "ERROR: none\n"], 0),
    ],
)
def test_line_split_by_docker_counts_once(parts, expected):
    assert count_events("".join(map(encode_docker_record, parts))) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Mar  4 10:11:12 web sshd[8]: error: Protocol major versions differ: 2 vs. 1", 0),
        ("Mar  4 10:11:12 web sshd-session[8]: fatal: Timeout before authentication for ::1", 0),
        ("Mar  4 10:11:12 web sshd[8]: fatal: Cannot bind any address.", 1),
        (f'{NGINX_PREFIX}open() "/www/.env" failed (2: No such file or directory), client: ::1', 0),
        (f'{NGINX_PREFIX}open() "/www/a" failed (24: Too many open files), client: ::1', 1),
        (f"{NGINX_PREFIX}SSL_do_handshake() failed (SSL: x) while SSL handshaking, client: ::1", 0),
        (
            NGINX_PREFIX
            + "SSL_do_handshake() failed (SSL: x) while SSL handshaking to upstream, c",
            1,
        ),
        (
            NGINX_PREFIX
            + "connect() failed (111: Connection refused) while connecting to upstream",
            1,
        ),
        (f"{TIMESTAMP} UTC [8] a@b FATAL:  terminating connection due to administrator command", 0),
        (f"{TIMESTAMP} UTC [8] a@b FATAL:  the database system is starting up", 0),
        (f"{TIMESTAMP} UTC [8] a@b FATAL:  sorry, too many clients already", 1),
    ],
)
def test_scanners_and_routine_restarts_are_not_counted(line, expected):
    assert count_events(f"{line}\n") == expected


@pytest.mark.parametrize(
    "line",
    [
        f"{NGINX_PREFIX}no route",
        f"{TIMESTAMP},345 ERROR [main] com.shop.Cart - no route",
        f"{TIMESTAMP} ERROR 812 --- [shop] [  main] c.s.Cart : no route",
        f"{TIMESTAMP} UTC [812] shop@orders FATAL:  no route",
        f"{TIMESTAMP} | ERROR    | shop:pay:12 - no route",
        "E0304 10:11:12.345678     812 pay.go:12] no route",
        "Mar  4 10:11:12 web shop[812]: error: no route",
        f'time="{TIMESTAMP}" level=error msg="no route" id=7',
        '{"level":50,"time":1741083072,"msg":"no route"}',
        encode_docker_record(f"{TIMESTAMP}\tERROR\tno route\n"),
        f"[{TIMESTAMP}] no route",
        f'{TIMESTAMP} UTC,"a","b",8,"c",e,1,"",,3/2,0,ERROR,42P01,"no route",,,"psql"',
    ],
)
def test_extract_cause_strips_timestamp_and_prefix(line):
    assert extract_message(line) == "no route"


def test_configured_unit_output_is_classified_by_text(log_fixture, monkeypatch):
    lines = (f"{TIMESTAMP} INFO no error\n{PYTHON_TRACEBACK}" * 10).splitlines()
    events = tuple(
        SystemLogEvent("shop", line, "shop.service", is_below_error=True) for line in lines
    )
    monkeypatch.setattr(systemlog, "read_events", lambda *_, **__: SystemLogBatch(events, "end"))
    (finding,) = log_fixture.run_check().findings
    assert (
        finding.summary
        == f"shop: KeyError: 7 (10 error lines in {systemlog.LOG_NAME} within 1 min)"
    )


@pytest.mark.parametrize(("ignore", "expected"), [(None, [["shop"]]), ("job", [])])
def test_command_service_output_is_read_unless_log_table_covers_it(log_fixture, ignore, expected):
    path = output_log.get_path(log_fixture.instance.home, "shop")
    table = f"[[log]]\npath = '{path}'\nignore = ['{ignore}']" if ignore else ""
    log_fixture.instance.write_config(f"[[service]]\nname = 'shop'\ncommand = ['shop']\n{table}")
    assert bool(log_fixture.run_check().findings) == bool(table)  # only a `[[log]]` path must exist
    path.parent.mkdir(parents=True, exist_ok=True)
    log_fixture.append_errors(10, path)
    assert [finding.evidence["units"] for finding in log_fixture.run_check().findings] == expected
