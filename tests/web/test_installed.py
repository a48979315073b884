import pytest

from tests.support.polling import wait_until

pytestmark = pytest.mark.host


def test_web_service_works_without_config_and_after_daemon_stops(host):
    def fetch_page(path):
        url = f"http://127.0.0.1:8377{path}"
        return host.get_output("curl", "-sSf", "-H", f"Authorization: Bearer {token}", url)

    host.write_config('[[service]]\nname = "nginx"\nrepair = "ask"')
    host.run_cli("install", "--web")
    token = host.read_file("/var/lib/autoops/state/web-token")
    wait_until(lambda: "1 of 1 service healthy" in fetch_page("/"))
    host.run("systemctl", "kill", "--signal=KILL", "nginx")
    wait_until(lambda: ">autoops approve " in fetch_page("/"))
    for path in ("/incidents", "/proof", "/upkeep", "/audit"):
        assert "Nothing is watching" not in fetch_page(path)
    assert "refresh" in fetch_page("/static/live.js")

    host.run("systemctl", "stop", "autoops")
    assert "Nothing is watching this machine" in fetch_page("/")
    assert token not in host.get_output("journalctl")


def test_custom_unit_does_not_log_token_to_journal(host):
    host.run_shell('systemd-run --unit custom "$(command -v autoops)" web')
    wait_until(
        lambda: "http://127.0.0.1:8377/" in host.get_output("journalctl", "--unit", "custom")
    )
    assert host.read_file("/var/lib/autoops/state/web-token") not in host.get_output("journalctl")


def test_web_unit_denies_network_unless_listen_is_configured(host):
    assert "IPAddressDeny=any" in host.run_cli("install", "--web", "--dry-run").stdout
    host.write_config('web.listen = "192.0.2.5"')
    assert "IPAddressDeny" not in host.run_cli("install", "--web", "--dry-run").stdout
