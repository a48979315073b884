"""Probe results for scripted server replies, probe commands and the probe keys."""

import os
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops import config
from autoops.errors import ConfigError
from autoops.host.probes import probe_url
from autoops.host.probes.http import MAX_BODY_BYTES
from autoops.tools.installation import trust
from autoops.tools.services.probe import describe_probe, probe_service
from tests.support.platforms import IS_ROOT, requires_linux

pytestmark = requires_linux("it uses Unix sockets and sh")

EARLY_HINTS_RESPONSE = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
OK_STATUS_LINE = b"HTTP/1.1 200 OK\r\n"
CHUNKED_RESPONSE_HEAD = OK_STATUS_LINE + b"Transfer-Encoding: Chunked\r\n\r\n"


@contextmanager
def serve_reply(reply, *, keep_open=False, path=None, tls_context=None):
    """Send `reply` to each client, and yield the server's `host:port`."""

    def serve_clients():
        while True:
            try:
                client = server.accept()[0]
            except OSError:
                return
            with (
                suppress(OSError),
                tls_context.wrap_socket(client, True) if tls_context else client as stream,
            ):
                stream.sendall(reply)
                if not keep_open:
                    socket.socket.shutdown(stream, socket.SHUT_WR)
                while stream.recv(4096):
                    pass

    family = socket.AF_UNIX if path else socket.AF_INET
    with socket.create_server(str(path) if path else ("127.0.0.1", 0), family=family) as server:
        threading.Thread(target=serve_clients, daemon=True).start()
        yield f"localhost:{server.getsockname()[1]}"
        server.shutdown(socket.SHUT_RDWR)


def build_postgresql_error(code, message):
    body = f"SFATAL\0C{code}\0M{message}\0\0".encode()
    return b"E" + struct.pack("!I", len(body) + 4) + body


def load_service(instance, keys):
    return instance.open_context(f'[[service]]\nname = "app"\n{keys}').config.services[0]


@pytest.mark.parametrize(
    ("scheme", "reply", "error_message", "is_starting"),
    [
        ("http", EARLY_HINTS_RESPONSE + b"HTTP/1.1 503 Busy\r\n\r\n", "HTTP 503", False),
        (
            "http",
            b"HTTP/1.1 100 Continue\n\n" + EARLY_HINTS_RESPONSE * 3 + OK_STATUS_LINE + b"\r\n",
            "",
            False,
        ),
        ("redis", b"+PONG\r\n", "", False),
        ("redis", b"-NOAUTH Authentication required.\r\n", "", False),
        ("redis", b"-LOADING Redis is loading\r\n", "LOADING Redis is loading", True),
        ("redis", b"-MISCONF cannot persist\r\n", "MISCONF cannot persist", False),
        ("smtp", b"220-mail\r\n220 ready\r\n", "", False),
        ("smtp", b"220-mail\r\n421 too busy\r\n", "421 too busy", False),
        ("postgresql", b"R\0\0\0\x08\0\0\0\x03", "", False),
        ("postgresql", build_postgresql_error("28000", "no pg_hba.conf entry"), "", False),
        ("postgresql", build_postgresql_error("57P03", "starting up"), "starting up", True),
        ("postgresql", build_postgresql_error("53300", "too many"), "too many", False),
        ("postgresql", b"Ecould not fork\n\0", "could not fork", False),
        ("mysql", b"\x0b\0\0\0\xff\x10\x04Too many", "Too many", False),
        ("mysql", b"\x07\0\0\0\xff\x6a\x04Host", "", False),
    ],
)
def test_reply_is_classified(scheme, reply, error_message, is_starting):
    with serve_reply(reply) as address:
        result = probe_url(f"{scheme}://{address}", 30)
    assert (result.error_message, result.is_starting) == (error_message, is_starting)
    assert not result.is_unresponsive


@pytest.mark.parametrize("scheme", ["http", "redis", "smtp", "postgresql", "mysql"])
def test_probe_timeout_or_disconnect_is_unresponsive_but_wrong_protocol_is_not(scheme):
    with serve_reply(b"", keep_open=True) as address:
        assert probe_url(f"{scheme}://{address}", 0.05).is_unresponsive
    with serve_reply(b"") as address:
        assert probe_url(f"{scheme}://{address}", 30).is_unresponsive
    with serve_reply(b"SSH-2.0-OpenSSH\r\n") as address:
        result = probe_url(f"{scheme}://{address}", 30)
    assert ("is not" in result.error_message, result.is_unresponsive) == (True, False)


def test_interim_response_only_is_unresponsive():
    with serve_reply(EARLY_HINTS_RESPONSE, keep_open=True) as address:
        assert probe_url(f"http://{address}", 0.1).is_unresponsive


@given(
    st.sampled_from(["http", "redis", "smtp", "postgresql", "mysql"]),
    st.sampled_from(
        [b"", OK_STATUS_LINE, CHUNKED_RESPONSE_HEAD, b"E\0\0\0", b"\x02\0\0\0", b"-", b"220"]
    ),
    st.binary(max_size=40),
)
def test_arbitrary_reply_raises_no_exception(scheme, prefix, data):
    with serve_reply(prefix + data) as address:
        result = probe_url(f"{scheme}://{address}", 0.2, expected_text="ok")
    assert result.error_message.isprintable()


@pytest.mark.parametrize(
    ("status", "error_message"), [(200, ""), (503, ""), (404, "HTTP 404, expected 200 or 503")]
)
def test_expected_statuses_replace_default(status, error_message):
    with serve_reply(b"HTTP/1.1 %d X\r\n\r\n" % status) as address:
        result = probe_url(f"http://{address}", 30, expected_statuses=(200, 503))
    assert result.error_message == error_message


@settings(max_examples=40)
@given(st.lists(st.text("oké1\r\n", min_size=1, max_size=4).map(str.encode), max_size=6))
def test_text_is_searched_in_decoded_chunks(chunks):
    body = b"".join(b"%x;a=ok\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    with serve_reply(CHUNKED_RESPONSE_HEAD + body + b"0\r\n\r\n") as address:
        result = probe_url(f"http://{address}", 30, expected_text="ok")
    assert (result.is_ok, result.is_unresponsive) == (b"ok" in b"".join(chunks), False)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (OK_STATUS_LINE + b"X: ok\r\nContent-Length: 4\r\n\r\ndown", "the body does not contain"),
        (OK_STATUS_LINE + b"\r\n" + b"x" * MAX_BODY_BYTES + b"ok", "the first 1 MB"),
    ],
    ids=["header", "limit"],
)
def test_expected_text_outside_searched_body_is_not_matched(reply, expected):
    with serve_reply(reply, keep_open=True) as address:
        assert expected in probe_url(f"http://{address}", 30, expected_text="ok").error_message


def test_unix_socket_probe_reports_refusal_and_http_status(instance, tmp_path):
    path = tmp_path / "s"
    assert probe_url(f"unix://{path}", 30).is_refused
    with serve_reply(b"HTTP/1.1 502 X\r\n\r\n", path=path):
        assert probe_url(f"unix://{path}", 30).is_ok
        service = load_service(instance, f'probe = "unix://{path}"\nprobe_status = [200]')
        assert probe_service(service, 30).error_message == "HTTP 502, expected 200"
    assert probe_url(f"unix://{path}", 30).is_refused


def test_unix_socket_with_full_backlog_is_unresponsive(tmp_path):
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX, backlog=0):
        results = [probe_url(f"unix://{tmp_path}/s", 0.1) for _ in range(3)]
    assert results[-1].is_unresponsive


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_ca_certificate_without_key_usage_is_accepted(tmp_path):
    script = """
        openssl req -x509 -newkey ed25519 -nodes -keyout ca.key -out ca.pem -subj /CN=CA
        openssl req -newkey ed25519 -nodes -keyout key -subj /CN=localhost |
            openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -out leaf.pem
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(tmp_path / "leaf.pem", tmp_path / "key")
    with serve_reply(OK_STATUS_LINE + b"\r\n", tls_context=tls_context, keep_open=True) as address:
        assert probe_url(f"https://{address}", 30, tmp_path / "ca.pem").error_message == ""
        assert "certificate" in probe_url(f"https://{address}", 30).error_message


@pytest.mark.parametrize(
    ("script", "timeout_s", "error_message", "is_unresponsive"),
    [
        ("echo ready", 30, "", False),
        ("echo busy", 30, 'its output does not contain "ready"', False),
        ("echo no response; exit 2", 30, "exit code 2: no response", False),
        ("sleep 60", 0.1, "no answer in 100 ms", True),
    ],
)
def test_probe_command_runs_in_configuration_directory(
    instance, script, timeout_s, error_message, is_unresponsive
):
    service = load_service(instance, 'probe_command = ["./p", "secret"]\nprobe_contains = "ready"')
    (instance.directory / "p").write_text(f"#!/bin/sh\n{script}\n")
    (instance.directory / "p").chmod(0o755)
    result = probe_service(service, timeout_s)
    assert (result.error_message, result.is_unresponsive) == (error_message, is_unresponsive)
    assert describe_probe(service) == "p"


@pytest.mark.skipif(not IS_ROOT, reason="the trust rules apply to root")
def test_probe_command_of_other_user_is_not_run(instance):
    service = load_service(instance, 'probe_command = ["sh", "p"]')
    (instance.directory / "p").write_text("touch marker")
    os.chown(instance.directory / "p", 12345, 0)
    result = probe_service(service)
    assert "belongs to user 12345" in result.error_message
    assert not result.is_unresponsive
    assert not (instance.directory / "marker").exists()
    assert instance.directory / "p" in trust.iter_privileged_code_paths(instance.open_context())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('probe = "redis://:hunter2@db"', "remove the user and password"),
        ('probe = "postgresql://app:hunter2@db"', "remove the user and password"),
        ('probe = "postgresql:///shop"', "needs a host"),
        ('probe = "unix://run/a.sock"', "absolute path"),
        ('probe = "ftp://db"', "must start with one of"),
        ('probe = "redis://db"\nprobe_status = [200]', "probe_status needs"),
        ('probe = "http://db"\nprobe_status = [2000]', "2000"),
        ('probe_contains = "ok"', "probe_contains needs"),
        ('probe = "http://db"\nprobe_command = ["true"]', "keep one"),
        ('probe_command = [""]', "must be a command"),
    ],
)
def test_invalid_probe_keys_are_rejected(keys, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as exception_info:
        config.parse(f'[[service]]\nname = "a"\n{keys}'.encode(), tmp_path / "autoops.toml")
    assert "hunter2" not in str(exception_info.value)


def test_only_configured_protocol_is_imported(tmp_path):
    source = f"""
import sys
from autoops.host.probes import probe_url
probe_url("unix://{tmp_path}/missing", 5)
print(*sorted(name.rpartition(".")[2] for name in sys.modules if "host.probes." in name))
"""
    output = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert output.split() == ["connection", "model"]
