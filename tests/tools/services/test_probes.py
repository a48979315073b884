import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config.services import ServiceConfig
from autoops.host.probes import ProbeResult, probe_url
from autoops.model import ActionStatus, Instant
from autoops.tools.services.check import ServicesCheck
from autoops.tools.services.history import ServiceHistory
from autoops.tools.services.probe_evaluator import is_failure_sustained, record_probe_result
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.processes import build_python_command
from tests.tools.services.support import (
    OK_RESPONSE,
    build_service_table,
    execute_first_plan,
    get_pid,
    kill_service,
    list_plans,
    run_services_check,
    serve_reply,
    start_services,
    wait_for_finding,
)

pytestmark = requires_linux("its services are sh and sleep")

SERVER_SOURCE = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with server.accept()[0] as client:
        client.recv(999) and client.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
"""


@pytest.mark.parametrize(
    ("reply", "is_ok", "is_unresponsive"),
    [
        (OK_RESPONSE, True, False),
        (b"HTTP/1.0 404 Not Found\r\n\r\n", True, False),
        (b"HTTP/1.1 503 Busy\r\n\r\n", False, False),
        (b"SSH-2.0-OpenSSH\r\n", False, False),
        (b"", False, True),
    ],
)
def test_http_reply_is_classified(reply, is_ok, is_unresponsive):
    with serve_reply(reply) as port:
        result = probe_url(f"http://localhost:{port}/日本 語?a=b", 30)
    assert (result.is_ok, result.is_unresponsive) == (is_ok, is_unresponsive)


def test_unresponsive_listener_passes_tcp_and_fails_http():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert probe_url(f"tcp://{address}", 30).is_ok
        assert probe_url(f"http://{address}", 0.1).is_unresponsive
    assert probe_url(f"tcp://{address}", 30).is_refused


def test_check_and_http_probe_import_no_large_modules():
    source = f"""
import sys, autoops.tools.services.check, autoops.tools.services.playbook
import autoops.skills.infra_review.command_services
autoops.host.probes.probe_url("http://127.0.0.1:{find_free_port()}/", 5)
print(*{{"ssl", "http.client", "hashlib", "logging", "tempfile", "difflib"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", source]).strip() == b""


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificate_is_verified_and_expiry_is_reported(instance, tmp_path):
    pem_file = tmp_path / "site.pem"
    openssl_command = (
        "openssl req -x509 -newkey ed25519 -nodes -days 5 -subj /CN=localhost -keyout key -out"
    )
    subprocess.run(
        [*openssl_command.split(), pem_file], cwd=tmp_path, check=True, capture_output=True
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(pem_file, tmp_path / "key")
    with serve_reply(OK_RESPONSE, tls_context) as port:
        url = f"https://localhost:{port}/"
        untrusted_result = probe_url(url, 30)
        ctx = start_services(
            instance,
            build_service_table("w", probe=url, probe_ca=str(pem_file), probe_timeout="30s"),
        )
        finding = wait_for_finding(ctx)
    assert "certificate" in untrusted_result.error_message
    assert not untrusted_result.is_unresponsive
    assert (finding.kind, list_plans(ctx, finding)) == ("cert_expiring", [])


@pytest.mark.host
def test_probe_trusts_system_ca(host):
    host.run_shell("""
        cd /usr/local/share/ca-certificates
        openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout /root/key -out a.crt
        update-ca-certificates
    """)
    script = """
        import ssl
        from autoops.host.probes import probe_url
        from tests.tools.services.support import OK_RESPONSE, serve_reply

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("/usr/local/share/ca-certificates/a.crt", "/root/key")
        with serve_reply(OK_RESPONSE, context) as port:
            print(probe_url(f"https://localhost:{port}/", 30).error_message)
    """
    assert host.run_python(script) == ""


def test_server_error_yields_finding_without_restart_plan(instance):
    with serve_reply(b"HTTP/1.1 502 Bad Gateway\r\n\r\n") as port:
        keys = {"probe_failures": 1, "start_timeout": "1ms", "probe_timeout": "30s"}
        ctx = start_services(
            instance, build_service_table("w", probe=f"http://127.0.0.1:{port}/", **keys)
        )
        finding = wait_for_finding(ctx)
    assert (finding.kind, list_plans(ctx, finding)) == ("probe_error", [])


def test_slow_start_is_pending_until_start_timeout(instance, clock):
    url = f"tcp://127.0.0.1:{find_free_port()}"
    ctx = start_services(
        instance, build_service_table("w", probe=url, probe_failures=1), clock=clock
    )
    assert run_services_check(ctx).pending == ("w",)
    clock.step_wall_clock(9999)
    assert run_services_check(ctx).pending == ("w",)
    clock.sleep(91)
    assert wait_for_finding(ctx).kind == "probe_misconfigured"


def test_frozen_service_is_restarted_after_sustained_probe_timeouts(instance, clock):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/"
    service = build_service_table(
        "w",
        build_python_command(SERVER_SOURCE, port),
        probe=url,
        probe_timeout="200ms",
        config=["conf"],
    )
    instance.write_config("")
    (instance.directory / "conf").write_text("a")
    clock.step_wall_clock(2)
    ctx = start_services(instance, service, clock=clock)
    clock.sleep(6)
    wait_until(lambda: not run_services_check(ctx).pending)
    os.kill(get_pid(ctx, "w"), signal.SIGSTOP)
    assert run_services_check(instance.open_context(write=False)).findings[0].kind == "hung"
    assert [run_services_check(ctx).pending for _ in range(3)] == [("w",)] * 3
    clock.sleep(10)
    (finding,) = run_services_check(ctx).findings
    assert finding.evidence["processes"][0]["state"].startswith("T")
    assert not list_plans(ctx, finding)[0].approval_reason
    (instance.directory / "conf").write_text("b")
    assert "configuration changed" in list_plans(ctx, finding)[0].approval_reason
    assert execute_first_plan(ctx, finding).result is ActionStatus.DONE
    wait_until(lambda: probe_url(url, 30).is_ok)


def test_slow_probe_does_not_delay_crash_detection(instance):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/"
        ctx = start_services(
            instance,
            build_service_table("slow", probe=url, probe_timeout="1h"),
            build_service_table("w"),
        )
        with closing(ServicesCheck(ctx)) as check:
            check.subscribe(lambda: None)
            check.run_check()
            kill_service(ctx, "w")
            assert wait_until(lambda: check.run_check().findings)[0].subject == "w"


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 8))))
def test_sustained_failure_requires_three_failures_over_two_intervals(probe_outcomes):
    service, now, failure_times_s = ServiceConfig("w"), Instant(0, "boot", 0), []
    history = ServiceHistory("run", now, has_passed_probe=True)
    for is_ok, delay_s in probe_outcomes:
        now = Instant(0, "boot", now.uptime_s + delay_s)
        failure_times_s = [] if is_ok else [*failure_times_s, now.uptime_s]
        history = record_probe_result(
            service,
            history,
            ProbeResult() if is_ok else ProbeResult("no", is_unresponsive=True),
            now,
        )
        expected = len(failure_times_s) >= 3 and failure_times_s[-1] - failure_times_s[0] >= 9
        assert is_failure_sustained(service, history.failure_streak, now) == expected
