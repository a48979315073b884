"""`tool`: each declared tool as a subcommand, with its arguments as options."""

from enum import Enum
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect

from autoops import codec
from autoops.agents import registry
from autoops.cli.base import Invocation, add_home_option, command
from autoops.cli.tool_output import show_tool_result
from autoops.errors import AutoopsError
lazy from autoops.cli import terminal


class _ToolCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return ["list", *(tool_spec.name for tool_spec in registry.list_tools())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name == "list":
            return list_tools
        try:
            return _build_command(registry.get_tool(cmd_name))
        except AutoopsError as error:
            ctx.fail(str(error))


@click.group(cls=_ToolCommandGroup)
@add_home_option
@click.pass_context
def tool(context: click.Context, home: Path | None) -> None:
    context.obj = home or context.obj


@command()
def list_tools(invocation: Invocation) -> None:
    """List every tool."""
    descriptions = [
        {
            "name": tool_spec.name,
            "role": tool_spec.role,
            "changes_host": tool_spec.changes_host,
            "description": tool_spec.description,
            "arguments": [field.name for field in msgspec.structs.fields(tool_spec.arguments_type)],
        }
        for tool_spec in registry.list_tools()
    ]
    invocation.show(descriptions, _show_tools)


def _show_tools(descriptions: list[dict[str, Any]]) -> None:
    rows = [
        (
            terminal.render_text(i["role"], "dim"),
            terminal.render_text(i["name"], "bold"),
            i["description"],
        )
        for i in descriptions
    ]
    terminal.print_blocks(terminal.render_table(rows, "agent", "tool", "description"))


def _build_command(tool_spec: registry.AnyTool) -> click.Command:
    type_info = inspect.type_info(tool_spec.arguments_type)
    assert isinstance(type_info, inspect.StructType)
    fields = type_info.fields

    def run_tool(invocation: Invocation, values: tuple[str, ...] = (), **options: object) -> int:
        raw_arguments = {name: value for name, value in options.items() if value is not None}
        unset_names = [field.name for field in fields if field.name not in raw_arguments]
        if len(values) > len(unset_names):
            raise AutoopsError(
                f"{tool_spec.name} accepts only: {', '.join(f.name for f in fields)}"
            )
        try:
            raw_arguments |= zip(unset_names, values, strict=False)
            arguments = msgspec.convert(raw_arguments, tool_spec.arguments_type, strict=False)
        except msgspec.ValidationError as error:
            message = str(error).replace("Object missing required field", "missing argument")
            raise AutoopsError(f"{tool_spec.name}: {message.replace('$.', '--')}") from None
        with invocation.show_progress(invocation.open_context()) as ctx:
            result = tool_spec.run(ctx, arguments)
        invocation.show(result, show_tool_result)
        return 0 if result.is_complete else 1

    run_tool.__doc__ = tool_spec.description
    click_command = command(dry_run=True)(run_tool)
    click_command.params[:0] = [_build_option(field) for field in fields]
    if fields:
        metavar = " ".join(f.name.upper() if f.required else f"[{f.name.upper()}]" for f in fields)
        click_command.params.append(click.Argument(["values"], nargs=-1, metavar=metavar))
    return click_command


def _build_option(field: inspect.Field) -> click.Option:
    type_info, help_text = field.type, None
    if isinstance(type_info, inspect.Metadata):
        help_text = (type_info.extra_json_schema or {}).get("description")
        type_info = type_info.type
    flag = f"--{field.name.replace('_', '-')}"
    if isinstance(type_info, inspect.BoolType):
        return click.Option([flag], is_flag=True, default=None, help=help_text)
    choices: list[str] = []
    if isinstance(type_info, inspect.LiteralType):
        choices = [str(value) for value in type_info.values]
    elif isinstance(type_info, inspect.EnumType) and issubclass(type_info.cls, Enum):
        choices = codec.to_builtins(list(type_info.cls))
    return click.Option(
        [flag], type=click.Choice(choices, False) if choices else str, help=help_text
    )
