"""Finds tools by name or by agent. An agent may use only its own tools."""

from collections.abc import Callable
from typing import Any

from autoops.agents.tool import Role, Tool
from autoops.errors import AutoopsError, find_close_match
lazy from autoops.agents import incident, infra, monitor, ops, redteam

type AnyTool = Tool[Any, Any]

# The lambdas defer the lazy imports, so that a process loads only the agents that it uses.
_TOOL_LOADERS: dict[Role, Callable[[], tuple[AnyTool, ...]]] = {
    Role.MONITOR: lambda: monitor.TOOLS,
    Role.OPS: lambda: ops.TOOLS,
    Role.INFRA: lambda: infra.TOOLS,
    Role.INCIDENT: lambda: incident.TOOLS,
    Role.REDTEAM: lambda: redteam.TOOLS,
}


def get_agent_tools(role: Role) -> tuple[AnyTool, ...]:
    return _TOOL_LOADERS[role]()


def list_tools() -> list[AnyTool]:
    return [tool for role in Role for tool in get_agent_tools(role)]


def get_tool(name: str, role: Role | None = None) -> AnyTool:
    normalized_name = name.lower().replace("_", "-")
    for candidate_role in [role] if role else Role:
        for tool in get_agent_tools(candidate_role):
            if tool.name.replace("_", "-") == normalized_name:
                return tool
    match = find_close_match(name, [tool.name for tool in list_tools()])
    hint = f'did you mean "{match}"?' if match else "`autoops tool list` lists the tools"
    raise AutoopsError(f'there is no tool "{name}"; {hint}')
