"""`autoops mcp`, through the official client, which validates each result's schema."""

import sys

import pytest

from autoops.agents import registry
from tests.claude.scenarios import APP_LOG_CONFIG, WORKER_CONFIG, crash_worker, list_audited_actions
from tests.support.container_engine import NO_ENGINE_ENVIRONMENT
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML, find_drill_residue
from tests.support.instance import build_checks_config

mcp = pytest.importorskip("mcp", reason="needs the claude extra")
anyio = pytest.importorskip("anyio")


def run_mcp_session(instance, options, *calls):
    """Return the server's tool list, and the result of each call."""
    arguments = ["-m", "autoops", "--home", str(instance.directory), "mcp", *options]
    server = mcp.StdioServerParameters(
        command=sys.executable, args=arguments, env=NO_ENGINE_ENVIRONMENT
    )

    async def run_client():
        async with mcp.stdio_client(server) as pipes, mcp.ClientSession(*pipes) as client:
            await client.initialize()
            tools = (await client.list_tools()).tools
            return tools, [
                await client.call_tool(name, tool_arguments) for name, tool_arguments in calls
            ]

    return anyio.run(run_client)


def test_server_default_is_read_only_and_creates_no_files(instance):
    instance.write_config(build_checks_config("logs", "files") + APP_LOG_CONFIG)
    read_only_tools = ("check-host", "list-incidents", "read-history", "list-processes", "read-log")
    invalid_calls = (
        ("backup", {}),
        ("read-log", {"lines": 0}),
        ("read-history", {"until": "soon"}),
    )

    tools, results = run_mcp_session(
        instance, [], *((name, {}) for name in read_only_tools), *invalid_calls
    )

    assert all(tool.annotations.read_only_hint and tool.output_schema for tool in tools)
    expected_errors = [False] * len(read_only_tools) + [True] * len(invalid_calls)
    assert [result.is_error for result in results] == expected_errors
    assert [path.name for path in instance.directory.iterdir()] == ["autoops.toml"]


def test_granted_role_executes_only_offered_plans_and_is_audited(instance):
    instance.write_config(build_checks_config("services") + WORKER_CONFIG)
    crash_worker(instance)
    restart_call = ("restart-service", {"name": "worker"})
    stop_call = ("manage-services", {"action": "stop", "name": "worker"})
    role_options = ["--role", "monitor", "--role", "Incident", "--role", "infra"]

    _, results = run_mcp_session(
        instance,
        role_options,
        restart_call,
        ("check-host", {}),
        restart_call,
        stop_call,
        ("backup", {}),
    )

    assert [result.is_error for result in results] == [True, False, False, True, True]
    assert list_audited_actions(instance)[1:] == [("restart-service", "done", "mcp:incident")]


def test_client_disconnect_reverts_injected_fault(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("logs"))
    role_options = [argument for role in registry.Role for argument in ("--role", role.value)]

    tools, (attack_result,) = run_mcp_session(instance, role_options, ("inject_log_errors", {}))

    assert {tool.name for tool in tools} == {tool.name for tool in registry.list_tools()}
    assert attack_result.structured_content["drill"]
    assert find_drill_residue(instance) == []
