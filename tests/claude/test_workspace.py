"""`claude init`, `claude key`, and the errors for a missing extra, client or key."""

import json
import shutil
import subprocess
import time

import pytest

from autoops.agents import registry
from autoops.agents.tool import Role
from autoops.base import claude_client
from autoops.claude.lead import lead_cycle
from autoops.errors import AutoopsError, ConfigError
from autoops.host import access
from autoops.model import Cycle
from autoops.state import claude_usage
from tests.claude.stub import OK_REPORT, build_delegation, build_mcp_call, build_text_reply
from tests.support.instance import build_checks_config


def test_init_writes_declared_tools_without_overwriting(instance, tmp_path):
    directory = tmp_path / "claude"
    dry_run_paths = instance.run_json("claude", "init", directory, "--dry-run")["written"]
    assert not directory.exists()
    assert instance.run_json("claude", "init", directory)["written"] == dry_run_paths
    for role in Role:
        text = (directory / f".claude/agents/{role}-agent.md").read_text()
        assert all(f"mcp__autoops__{tool.name}" in text for tool in registry.get_agent_tools(role))
    assert len(list(directory.glob(".claude/skills/*/SKILL.md"))) == 5
    (directory / "CLAUDE.md").write_text("mine")
    (directory / ".mcp.json").unlink()

    assert instance.run_json("claude", "init", directory)["written"] == [".mcp.json"]
    assert (directory / "CLAUDE.md").read_text() == "mine"


def test_client_loads_generated_workspace(instance, api_stub, tmp_path):
    directory, ctx = tmp_path / "claude", instance.open_context(build_checks_config())
    instance.run_cli("claude", "init", directory)

    def build_lead_reply(request):
        """Retry the delegation: on a busy machine the client stops waiting for the MCP server."""
        if request.tool_results and not request.tool_results[-1].is_error:
            return build_text_reply(OK_REPORT)
        time.sleep(min(request.turn, 1))
        return build_delegation("monitor-agent")

    api_stub.script = {
        "lead": [build_lead_reply],
        "monitor-agent": [build_mcp_call("check-host"), build_text_reply(OK_REPORT)],
    }
    command = [claude_client.find_executable(ctx), "-p", "Look.", "--allowedTools", "mcp__autoops"]

    subprocess.run(command, cwd=directory, env=instance.env, input=b"", timeout=120, check=True)

    assert api_stub.get_last_request("lead").tool_names == {"Agent"}
    assert b"Safety rules" in api_stub.get_last_request("lead").raw_body
    monitor_request = api_stub.get_last_request("monitor-agent")
    assert monitor_request.tool_names == {
        tool.name for tool in registry.get_agent_tools(Role.MONITOR)
    }
    assert b"Call `check-host` once" in monitor_request.raw_body
    assert "found nothing wrong" in monitor_request.tool_results[0].text


def test_saved_key_is_private_and_reported_by_doctor(instance, api_stub):
    def run_doctor():
        return json.dumps(instance.run_json("doctor", exit_code=None))

    instance.write_config(build_checks_config() + "[claude]\nenabled = true\n")
    assert "run `autoops claude key`" in run_doctor()  # a scheduled run lacks this shell's key
    del instance.env["ANTHROPIC_API_KEY"]
    instance.run_cli("claude", "key", input="two words\n", exit_code=1)

    output = instance.run_cli("claude", "key", input="\ufeffdummy-typed\r\n").stdout

    assert "dummy-typed" not in output
    assert claude_client.build_environment(instance.home, {})["ANTHROPIC_API_KEY"] == "dummy-typed"
    assert access.get_exposure_reason(claude_client.get_credentials_path(instance.home)) == ""
    assert "a scheduled run can log in" in run_doctor()
    assert api_stub.requests == []
    instance.run_cli("claude", "key", "--forget")
    assert not claude_client.get_credentials_path(instance.home).exists()


def test_client_environment_contains_only_allowlisted_variables(instance):
    private_variables = {"RESTIC_PASSWORD": "a", "AWS_SECRET_ACCESS_KEY": "b", "NODE_OPTIONS": "c"}
    client_variables = {"ANTHROPIC_API_KEY": "d", "https_proxy": "e", "NODE_EXTRA_CA_CERTS": "f"}
    client_variables["DOCKER_HOST"] = "unix:///nonexistent/g"

    environment = claude_client.build_environment(
        instance.home, private_variables | client_variables
    )

    assert client_variables.items() <= environment.items()
    assert not private_variables.keys() & environment.keys()


def test_missing_claude_extra_falls_back_to_rules_with_install_hint(instance, monkeypatch):
    monkeypatch.setattr(claude_client, "find_spec", lambda _: None)
    ctx = instance.open_context(build_checks_config())

    cycle_result = lead_cycle(ctx, Cycle.MONITORING)

    assert (cycle_result.lead, cycle_result.complete) == ("rules", True)
    assert 'pip install ".[claude]"' in cycle_result.note
    with pytest.raises(AutoopsError, match="needs the claude extra"):
        claude_client.require_package("mcp")


@pytest.mark.skipif(not shutil.which("false"), reason="needs a program that only fails")
def test_client_crash_falls_back_to_rules_at_no_cost(instance, api_stub):
    ctx = instance.open_context(
        build_checks_config() + f"[claude]\nclient = '{shutil.which('false')}'\n"
    )

    cycle_result = instance.run_json("cycle", "monitoring", "--lead", "claude")

    assert (cycle_result["lead"], claude_usage.get_last_call(ctx.store).usd) == ("rules", 0)
    assert "the client failed" in cycle_result["note"]


@pytest.mark.parametrize("line", ["budget_per_day = -1", 'lead_model = "a b"', 'deadline = "0s"'])
def test_invalid_claude_setting_error_names_key(instance, line):
    with pytest.raises(ConfigError, match=line.split()[0]):
        instance.open_context(f"[claude]\n{line}")
