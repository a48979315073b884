"""The policy "proven" on a real nginx under systemd, as an outside client sees it."""

import json

import pytest

from tests.hosts.fixtures import boot_linux_host
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML
from tests.support.polling import wait_until

pytestmark = [pytest.mark.host, pytest.mark.timeout(600)]

CONFIG = f"""{RELAXED_THRESHOLDS_TOML}
[drills]
cooldown = "0s"
service_faults = ["kill_service", "hang_service"]
window = {{ start = "* * * * *", for = "1h" }}

[[service]]
name = "nginx"
repair = "proven"
rollback = "proven"
drill = true
config = ["/etc/nginx"]
probe = "http://127.0.0.1/"
probe_interval = "1s"
stable_for = "1s"
"""
CALL_AS_MODEL = """
    import json
    from autoops.agents import registry
    from autoops.agents.tool import Role
    from autoops.claude.tool_dispatcher import ToolDispatcher
    from autoops.context import open_context
    from autoops.host.paths import get_default_home

    ctx, tools = open_context(get_default_home()), registry.get_agent_tools(Role.REDTEAM)
    dispatcher = ToolDispatcher(ctx, tools, caller="mcp", writable_roles=[Role.REDTEAM])
    print(json.dumps(dispatcher.call("random-attack", {})[0]))
"""


def list_incidents(host):
    incidents = host.run_json("status", exit_code=None)["incidents"]
    return [incident for incident in incidents if incident["subject"] == "nginx"]


def is_serving(host):
    command = ("curl", "--silent", "--fail", "--max-time", "2", "127.0.0.1")
    return host.run(*command, exit_code=None).returncode == 0


def kill_nginx(host):
    pid = host.get_unit_property("nginx", "MainPID")
    host.run("kill", "-KILL", pid)
    wait_until(lambda: host.get_unit_property("nginx", "MainPID") != pid)


def wait_for_recovery(host):
    wait_until(lambda: is_serving(host) and not list_incidents(host), 90)


def approve_restart(host):
    """Wait until the restart awaits approval, approve it, and return the incident's text."""
    [incident] = wait_until(
        lambda: [i for i in list_incidents(host) if i["state"] == "awaiting_approval"]
    )
    assert not is_serving(host)
    host.run_cli("approve", incident["id"])
    wait_for_recovery(host)
    return json.dumps(incident)


def test_proven_service_repairs_itself_only_between_drill_and_settings_change():
    with boot_linux_host() as host:
        host.write_config(CONFIG)
        daemon_pid = host.start_process("autoops", "run")
        pattern = "/var/lib/autoops/state/private/configs/*/good/*/version.json"
        wait_until(lambda: host.run_shell(f"ls {pattern} | wc -l") == "1")
        kill_nginx(host)
        assert "autoops drill kill_service --service nginx" in approve_restart(host)

        [first] = host.run_json("cycle", "redteam")["steps"]["random-attack"]["drills"]
        second = json.loads(host.run_python(CALL_AS_MODEL))["result"]
        third = host.run_json("tool", "drill-service", "break_config", "nginx")["result"]
        assert [(r["fault"], r["outcome"]) for r in (first, second, third)] == [
            ("kill_service", "passed"),
            ("hang_service", "passed"),
            ("break_config", "passed"),
        ]
        assert "a rollback is automatic until" in host.run_cli("status", exit_code=None).stdout

        kill_nginx(host)
        wait_for_recovery(host)
        host.run_shell("echo typo >>/etc/nginx/nginx.conf; systemctl restart nginx ||:")
        wait_for_recovery(host)
        assert "typo" not in host.read_file("/etc/nginx/nginx.conf")

        host.write_config(f'{CONFIG}probe_timeout = "4s"\n')
        assert "the settings of nginx changed" in host.run_cli("doctor", exit_code=None).stdout
        wait_until(lambda: "noted: " in host.read_process_output(daemon_pid))
        kill_nginx(host)
        assert "the settings of nginx changed" in approve_restart(host)
