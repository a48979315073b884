"""Serves a `ToolDispatcher` over MCP: in process for Claude Code, or on stdio for any client."""

from collections.abc import Collection
from pathlib import PurePath
from typing import Any

import anyio
import anyio.to_thread
import msgspec
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from autoops import __version__
from autoops.agents import registry
from autoops.agents.tool import Role
from autoops.claude.output_filter import encode_json
from autoops.claude.tool_dispatcher import SERVER_NAME, ToolDispatcher, is_read_only
from autoops.context import Context
from autoops.host.process_identity import get_own_identity
from autoops.state import drill_lease
from autoops.units import Timestamp


def serve_stdio(ctx: Context, roles: Collection[Role]) -> None:
    """Serve the read-only tools and all tools of `roles` until the client disconnects."""
    tools = [tool for tool in registry.list_tools() if is_read_only(tool) or tool.role in roles]
    dispatcher = ToolDispatcher(ctx, tools, caller="mcp", writable_roles=roles)
    server = create_server(dispatcher)

    async def run_server() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    try:
        anyio.run(run_server)
    finally:
        if (lease := drill_lease.get_lease(ctx)) and lease.owner == get_own_identity():
            dispatcher.call("cleanup-attack", {})
        dispatcher.close()


def create_server(dispatcher: ToolDispatcher) -> Server[Any]:
    tool_list = types.ListToolsResult(
        tools=[_build_tool_declaration(tool) for tool in dispatcher.tools.values()]
    )

    async def list_tools(_: object, _params: object) -> types.ListToolsResult:
        return tool_list

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        output, is_error = await anyio.to_thread.run_sync(
            dispatcher.call, params.name, params.arguments or {}
        )
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=encode_json(output))],
            structured_content=None if is_error else output,
            is_error=is_error,
        )

    return Server(
        SERVER_NAME, version=__version__, on_list_tools=list_tools, on_call_tool=call_tool
    )


def build_schema(value_type: type) -> dict[str, Any]:
    """Return the JSON schema of `value_type` with an object at its root, as MCP and the API
    require.
    """
    (reference,), components = msgspec.json.schema_components(
        [value_type], schema_hook=_build_scalar_schema
    )
    root_schema = components.pop(reference["$ref"].rpartition("/")[2])
    schema = {
        key: value for key, value in root_schema.items() if key not in ("title", "description")
    }
    return {**schema, "$defs": components} if components else schema


def _build_tool_declaration(tool: registry.AnyTool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=build_schema(tool.arguments_type),
        output_schema=build_schema(tool.result_type),
        annotations=types.ToolAnnotations(
            read_only_hint=is_read_only(tool),
            destructive_hint=tool.changes_host,
            open_world_hint=False,
        ),
    )


def _build_scalar_schema(value_type: type) -> dict[str, Any]:
    return {"type": "string" if issubclass(value_type, Timestamp | str | PurePath) else "number"}
