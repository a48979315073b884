import pytest

from tests.claude.stub import has_client
from tests.hosts.base import REPO
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

API_STUB_SCRIPT = """
import pathlib, time
from tests.claude.stub import ApiStub, build_compliant_script

with ApiStub(build_compliant_script("monitoring")) as stub:
    pathlib.Path("/run/stub").write_text(stub.url)
    time.sleep(600)
"""


@pytest.mark.skipif(not has_client(), reason="needs the client from the claude extra")
@pytest.mark.timeout(600)
def test_scheduled_claude_cycle_restarts_nginx_without_key_in_units(host):
    host.write_config(
        'schedule = { monitoring = "20s" }\n'
        + build_checks_config("services")
        + '[[service]]\nname = "nginx"\n'
    )
    host.start_process("python", "-c", API_STUB_SCRIPT, cwd=REPO)
    url = wait_until(lambda: host.path_exists("/run/stub") and host.read_file("/run/stub"))
    install_command = ("autoops", "install", "--cycles", "--lead", "claude")
    assert "autoops claude key" in host.run(*install_command, exit_code=1).stderr

    host.run("env", "ANTHROPIC_API_KEY=dummy-key", f"ANTHROPIC_BASE_URL={url}", *install_command)
    # Kill nginx while no cycle runs, and start only the monitoring timer: the rules repair an
    # incident that opens in the middle of a cycle.
    host.run("systemctl", "stop", "autoops-*.timer")
    host.run("systemctl", "stop", "autoops-*.service")
    host.run("systemctl", "kill", "--signal=KILL", "nginx")
    wait_until(lambda: host.get_unit_property("nginx", "ActiveState") == "failed")
    host.run("systemctl", "start", "autoops-monitoring.timer")

    def list_restarts():
        return [entry for entry in host.run_json("audit") if entry["action"] == "restart-service"]

    assert wait_until(list_restarts, timeout_s=180)[0]["caller"] == "claude:incident", (
        host.run_shell("cat /var/log/autoops/ops-*.log || true")
    )
    wait_until(lambda: host.get_unit_property("nginx", "ActiveState") == "active")
    assert host.run_shell("grep -rl dummy-key /etc/systemd /etc/autoops || true") == ""
    assert (
        host.get_output("stat", "-c", "%a %U", "/var/lib/autoops/state/private/claude-key.json")
        == "600 root"
    )
    assert "a scheduled run can log in" in host.run_cli("doctor", exit_code=None).stdout


def test_read_log_filters_journal_by_text_level_and_time(host):
    def write_journal_entry(priority, text):
        host.run("logger", "-p", f"daemon.{priority}", "-t", "shop", text)
        host.run("journalctl", "--sync")

    def read_log(*options, **run_options):
        command = ("tool", "read-log", "--source", "journal", "--containing", "shop: ")
        return host.run_json(*command, *options, **run_options)

    def read_messages(*options):
        return [line.partition("shop: ")[2] for line in read_log(*options)["lines"]]

    write_journal_entry("err", "no login with password=tr0ub4dor")
    host.run("journalctl", "--rotate")
    cutoff_time = host.get_output("date", "--iso-8601=ns").replace(",", ".")
    write_journal_entry("info", "open again")

    error = "no login with password=[redacted]"
    assert read_messages() == [error, "open again"]
    assert read_messages("--lines", "1") == ["open again"]
    assert read_messages("--errors-only") == read_messages("--until", cutoff_time) == [error]
    assert read_messages("--until", "2001-01-01T00:00:00Z") == []
    host.run("useradd", "--create-home", "ann")
    assert "denied" in read_log(user="ann", exit_code=None)["error"].lower()
