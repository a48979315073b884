"""Executes a model's tool calls, one at a time and never as an interactive caller."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from autoops.agents import registry
from autoops.agents.tool import Role
from autoops.claude.output_filter import OutputFilter
from autoops.config.root import OperatingMode
from autoops.context import Context, open_store
from autoops.daemon.config_reloader import ConfigReloader
from autoops.errors import AutoopsError, format_error
from autoops.model import Caller, Status

SERVER_NAME = "autoops"


def get_mcp_tool_name(tool_name: str) -> str:
    """Return the name by which Claude Code refers to an autoops tool."""
    return f"mcp__{SERVER_NAME}__{tool_name}"


def is_read_only(tool: registry.AnyTool) -> bool:
    """Return whether `tool` only reads.

    The ops report does not change the host, but writes a file.
    """
    return not tool.changes_host and tool.role is not Role.OPS


def list_read_only_tools() -> list[registry.AnyTool]:
    return [tool for tool in registry.list_tools() if is_read_only(tool)]


class ToolDispatcher:
    def __init__(
        self,
        ctx: Context,
        tools: Iterable[registry.AnyTool],
        *,
        caller: str,
        writable_roles: Iterable[Role] = (),
        max_call_count: int | None = None,
    ) -> None:
        """A tool whose role is not in `writable_roles` gets a read-only store."""
        self.tools = {tool.name: tool for tool in tools}
        self.is_closed = False
        self._ctx, self._caller, self._writable_roles = ctx, caller, frozenset(writable_roles)
        self._remaining_call_count = max_call_count
        self._call_lock = threading.Lock()
        self._tool_duration_s, self._call_started_at = 0.0, 0.0

    @property
    def tool_duration_s(self) -> float:
        """The total time spent in tools, including the running call."""
        started_at = self._call_started_at
        return self._tool_duration_s + (time.monotonic() - started_at if started_at else 0.0)

    def call(self, name: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """Return the tool's filtered output, and whether it is an error. Never raise."""
        with self._call_lock:
            self._call_started_at = time.monotonic()
            try:
                return self._run_tool(name, arguments), False
            except Exception as error:  # noqa: BLE001 - unexpected errors need redaction too
                summary = OutputFilter(self._ctx.config).filter_text(format_error(error), 1000)
                return {"status": Status.UNKNOWN.value, "summary": summary}, True
            finally:
                self._tool_duration_s, self._call_started_at = self.tool_duration_s, 0.0

    def close(self) -> None:
        """Reject further calls, and wait for the running one so that no action is interrupted."""
        self.is_closed = True
        with self._call_lock:
            pass

    def _run_tool(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if self.is_closed or self._remaining_call_count == 0:
            raise AutoopsError("no more tools may be called; give your answer")
        if self._remaining_call_count:
            self._remaining_call_count -= 1
        if not (tool := self.tools.get(name)):
            raise AutoopsError(f'"{name}" is not a tool that this server was started with')
        try:
            parsed_arguments = msgspec.convert(arguments, tool.arguments_type, strict=False)
        except msgspec.ValidationError as error:
            raise AutoopsError(f"{name}: {error}") from None
        with self._open_context(tool.role) as ctx:
            return OutputFilter(ctx.config).filter_value(tool.run(ctx, parsed_arguments))

    @contextmanager
    def _open_context(self, role: Role) -> Iterator[Context]:
        ctx = replace(reload_config(self._ctx), caller=Caller(f"{self._caller}:{role}"))
        if role in self._writable_roles:
            yield ctx
            return
        with closing(open_store(ctx.home, write=False)) as store:
            yield replace(ctx, store=store)


def reload_config(ctx: Context) -> Context:
    """Return `ctx` with the current configuration, which a drill extends. Keep watch-only mode."""
    is_watch_only = ctx.config.mode is OperatingMode.WATCH
    return replace(
        ctx, config=ConfigReloader(ctx.home, last_good=True, watch_only=is_watch_only).config
    )
