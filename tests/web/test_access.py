import os
import socket
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from autoops.admin.installation import _build_dashboard_job
from autoops.config.web import WebConfig
from autoops.web.tokens import SESSION_LIFETIME_S, DashboardToken
from tests.support.ports import find_free_port
from tests.web.support import add_incident, send_request

PAGES = ("/", "/incidents", "/drills", "/coverage", "/proof", "/upkeep", "/audit", "/metrics")


def test_every_page_requires_token(instance, dashboard):
    incident_path = f"/incidents/{add_incident(instance.open_context(), 'a private line').id}"
    for path in (*PAGES, incident_path):
        for headers in ({}, {"Authorization": "Bearer wröng"}, {"Authorization": "Bearer"}):
            response = send_request(dashboard.port, path, **headers)
            assert response.status == 401
            assert "a private line" not in response.text
        assert dashboard.get(path).status == 200
    assert send_request(dashboard.port, "/?token=%ff").status == 401
    assert send_request(dashboard.port, "/static/../templates/home.html").status == 404


def test_session_requires_cookie_and_path_prefix(dashboard):
    response = send_request(dashboard.port, f"/?span=7d&token={dashboard.token.text}")
    path, _, query = response.headers["Location"].partition("?")
    assert (response.status, query) == (303, "span=7d")
    cookie, *attributes = response.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax", f"Path={path}"} <= set(attributes)
    assert dashboard.token.text not in cookie + path
    for page in PAGES:
        assert send_request(dashboard.port, path + page[1:], Cookie=cookie).status == 200
        assert send_request(dashboard.port, page, Cookie=cookie).status == 401
    assert send_request(dashboard.port, path).status == 401
    assert send_request(dashboard.port, path, Cookie=cookie.replace("=1", "=9")).status == 401
    assert f'href="{path}"' in send_request(dashboard.port, f"{path}absent", Cookie=cookie).text


def test_login_has_no_open_redirect(dashboard):
    response = send_request(dashboard.port, f"//example.invalid/?token={dashboard.token.text}")
    assert response.headers["Location"].startswith("/s/")


def test_session_is_invalid_after_expiry_or_token_change():
    token = DashboardToken("a" * 16)
    session = token.create_session(1000)
    assert token.is_valid_session(session, 1000 + SESSION_LIFETIME_S - 1)
    assert not token.is_valid_session(session, 1000 + SESSION_LIFETIME_S)
    assert not DashboardToken("b" * 16).is_valid_session(session, 1000)


def test_metrics_token_authorizes_only_metrics(instance, dashboard):
    token = instance.run_cli("web", "--metrics-token").stdout.strip()
    statuses = {
        p: send_request(dashboard.port, p, Authorization=f"Bearer {token}").status for p in PAGES
    }
    assert statuses == dict.fromkeys(PAGES, 401) | {"/metrics": 200}
    assert send_request(dashboard.port, f"/metrics?token={token}").status == 401


def test_host_header_must_be_allowed_name_on_any_port(dashboard):
    for name in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8377", "[::1]"):
        assert dashboard.get("/audit", Host=name).status == 200
    for name in ("example.invalid", "localhost.example.invalid:8377", "0.0.0.0", ""):
        response = dashboard.get("/audit", Host=name)
        assert response.status == 400
        assert "[web] hosts" in response.text


def test_remote_client_can_access_only_metrics(dashboard):
    dashboard.client_address = ("192.0.2.7", 40000)
    assert dashboard.get("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert send_request(dashboard.port, "/metrics").status == 401
    assert dashboard.get("/incidents").status == 403


def test_dashboard_rejects_post_and_modifies_no_file(instance, dashboard):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in instance.directory.rglob("*")}

    original_mtimes = get_mtimes()
    for path in PAGES:
        assert "default-src 'none'" in dashboard.get(path).headers["Content-Security-Policy"]
        assert dashboard.get(path, method="POST").status == 405
    assert get_mtimes() == original_mtimes


def start_dashboard(instance, *options):
    process = instance.start_cli(
        "web", *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    return process, urlsplit(process.stdout.readline().strip())


def get_listen_addresses(process):
    sockets = psutil.Process(process.pid).net_connections()
    return {
        connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN
    }


def test_web_command_listens_on_loopback_and_prints_token_once(instance):
    instance.write_config("this is not TOML")
    process, url = start_dashboard(instance, "--port", find_free_port())
    assert get_listen_addresses(process) == {"127.0.0.1"}
    assert send_request(url.port, f"/?{url.query}").status == 303
    token = instance.home.state_dir / "web-token"
    assert url.query == f"token={token.read_text()}"
    assert send_request(url.port, "/", Authorization=f"Bearer {token.read_text()}").status == 200
    assert os.name != "posix" or stat.S_IMODE(token.stat().st_mode) == 0o600
    process.terminate()
    assert process.communicate() == ("", "")


def test_install_forwards_listen_address_and_allowed_hosts(instance):
    settings = f'port = {find_free_port()}\nlisten = "127.0.0.2"\nhosts = ["Web1.example.org"]'
    job = _build_dashboard_job(instance.open_context(f"[web]\n{settings}"))
    instance.home.config_file.unlink()
    process, url = start_dashboard(instance, *job.arguments[3:])
    assert get_listen_addresses(process) == {"127.0.0.1", "127.0.0.2"}
    assert send_request(url.port, "/metrics", address="127.0.0.2").status == 401
    assert send_request(url.port, "/metrics", Host="web1.example.org").status == 401
    assert send_request(url.port, "/metrics", Host="web2.example.org").status == 400


def test_port_in_use_error_names_port_and_option(instance):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        stderr = instance.run_cli("web", "--port", port, exit_code=1).stderr
    assert f"port {port}" in stderr
    assert "--port" in stderr


def test_token_file_accepts_bom_and_crlf_and_rejects_short_token(instance):
    instance.open_context()
    path = instance.home.state_dir / "web-token"
    path.write_bytes(b"\xef\xbb\xbf0123456789abcdef\r\n")
    assert DashboardToken.load_or_create(instance.home).text == "0123456789abcdef"
    path.write_text("\n")
    assert "delete it" in instance.run_cli("web", "--port", find_free_port(), exit_code=1).stderr


@pytest.mark.parametrize(
    ("settings", "expected_hint"),
    [
        ({"port": 0}, "from 1 to 65535"),
        ({"listen": "web1"}, "IP address"),
        ({"listen": "0.0.0.0"}, "list in hosts"),
        ({"hosts": ("*",)}, "wildcard"),
        ({"hosts": ("https://web1:8377",)}, "without a scheme"),
    ],
)
def test_invalid_web_setting_error_includes_hint(settings, expected_hint):
    with pytest.raises(ValueError, match=expected_hint):
        WebConfig(**settings)


def test_missing_web_extra_fails_dashboard_but_not_html_report(instance):
    def run_without_extra(*arguments):
        block_imports = "import sys; sys.modules.update(starlette=None, uvicorn=None)"
        command = [sys.executable, "-c", f"{block_imports}; from autoops.cli import main; main()"]
        return subprocess.run(
            [*command, *arguments], env=instance.env, capture_output=True, text=True
        )

    assert 'pip install ".[web]"' in run_without_extra("web").stderr
    assert run_without_extra("report", "--html", "--weekly").returncode == 0
    assert len(list(instance.home.reports_dir.glob("weekly-*.html"))) == 1
