"""Hides a drill from the investigator, so that its fault looks like a real one."""

import dataclasses
import re
from functools import partial
from pathlib import Path
from typing import Any

from autoops import codec
from autoops.agents.registry import AnyTool
from autoops.agents.tool import ToolArguments, ToolResult
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.tools.faults import canary
from autoops.tools.faults.sandbox import Sandbox
from autoops.units import format_count

_DRILL_PATTERN = re.compile(r"drill|canary|redteam", re.IGNORECASE)


class DrillMask:
    """Gives the canary neutral names, and omits every other trace of this or an earlier drill."""

    def __init__(self, ctx: Context, sandbox: Sandbox) -> None:
        self.service_name = f"app-{sandbox.id}"
        self.directory = Path(sandbox.directory.anchor, "srv", f"site-{sandbox.id}")
        self._home, self._marker = str(ctx.home.data_dir), sandbox.marker
        self._aliases = {
            str(sandbox.directory): str(self.directory),
            sandbox.service_name: self.service_name,
        }

    def wrap_tool(self, tool: AnyTool) -> AnyTool:
        """Return `tool` with a masked result. Its arguments take the neutral names."""
        return dataclasses.replace(tool, result_type=ToolResult, run=partial(self._run_tool, tool))

    def mask_text(self, text: str) -> str:
        for name, alias in self._aliases.items():
            text = text.replace(name, alias)
        text = text.replace(f" {self._marker}", "").replace(self._marker, "")
        return text.replace(canary.__name__, "app")

    def _run_tool(self, tool: AnyTool, ctx: Context, arguments: ToolArguments) -> dict[str, Any]:
        values = {
            name: self._unmask_text(value) if isinstance(value, str) else value
            for name, value in codec.to_builtins(arguments).items()
        }
        try:
            result = tool.run(ctx, codec.from_builtins(values, tool.arguments_type))
        except (AutoopsError, OSError) as error:
            raise AutoopsError(self._mask_value(format_error(error))) from None
        output: dict[str, Any] = self._mask_value(codec.to_builtins(result))
        if "changes" in output:  # the count would reveal the omitted entries
            period = output["summary"].partition(", ")[2]
            output["summary"] = f"{format_count(len(output['changes']), 'change')}, {period}"
        return output

    def _unmask_text(self, text: str) -> str:
        for name, alias in self._aliases.items():
            text = text.replace(alias, name)
        return text

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.mask_text(key): self._mask_value(item)
                for key, item in value.items()
                if not self._reveals_drill(key)
            }
        if isinstance(value, list | tuple):
            return [self._mask_value(item) for item in value if not self._reveals_drill(item)]
        if isinstance(value, str):
            words = self.mask_text(value).split(" ")
            return " ".join("…" if self._reveals_drill(word) else word for word in words)
        return value

    def _reveals_drill(self, value: Any) -> bool:
        """Return whether a text, or a text field of an object, mentions a drill after masking."""
        fields = value.values() if isinstance(value, dict) else [value]
        return any(
            _DRILL_PATTERN.search(self.mask_text(field).replace(self._home, ""))
            for field in fields
            if isinstance(field, str)
        )
