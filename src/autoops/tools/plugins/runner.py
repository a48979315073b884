"""Runs the commands of a `[[check]]`, and parses output by the Monitoring Plugins guidelines."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from autoops.base import executables
from autoops.base.evidence_format import elide_middle
from autoops.config.plugins import PluginConfig
from autoops.context import Context
from autoops.errors import HostError, format_error
from autoops.host import commands, paths
from autoops.host.access import get_unsafe_executable_reason
from autoops.model import FrozenStruct, Status
lazy from autoops.redact import redact

MAX_SERIES_COUNT = 20
"""The limit per plugin. Further labels are reported, but get no history."""
_MAX_OUTPUT_BYTES = 65536
_MAX_TEXT_LENGTH = 16_000
"""Applies to the first line, and separately to all further lines together."""
_MAX_SUMMARY_LENGTH = 300
_STATUS_BY_EXIT_CODE = {0: Status.OK, 1: Status.WARNING, 2: Status.CRITICAL, 3: Status.UNKNOWN}
_PERFDATA_PATTERN = re.compile(
    r"(?<!\S)(?:'((?:[^'\n]|'')++)'|([^\s'=]++))=([-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?)"
)


class PluginResult(FrozenStruct, frozen=True):
    status: Status
    first_line: str = msgspec.field(name="line")
    detail: str = ""
    """The lines after the first."""
    perfdata: dict[str, float] = {}

    @property
    def summary(self) -> str:
        """The shortened first line. It is redacted first, since a cut secret is not recognized."""
        if len(self.first_line) <= _MAX_SUMMARY_LENGTH:
            return self.first_line
        return elide_middle(redact(self.first_line), _MAX_SUMMARY_LENGTH)


def run_plugin(ctx: Context, plugin: PluginConfig) -> PluginResult:
    """Run `plugin`. If it cannot start or times out, return UNKNOWN with the reason."""
    try:
        return parse_output(run_command(plugin.command, ctx.home.config_dir, plugin.timeout))
    except (HostError, OSError) as error:
        return PluginResult(Status.UNKNOWN, format_error(error))


def run_command(
    command: Sequence[str], directory: Path, timeout_s: float, *, may_daemonize: bool = False
) -> commands.CommandResult:
    """Run `command` in `directory`, which relative paths start from, if it is trusted."""
    return commands.run(
        resolve_trusted_command(command, directory),
        timeout_s=timeout_s,
        directory=directory,
        max_output_bytes=_MAX_OUTPUT_BYTES,
        may_daemonize=may_daemonize,
    )


def resolve_trusted_command(command: Sequence[str], directory: Path) -> list[str]:
    """Return `command` with the program's full path. Raise `HostError` if it must not be run."""
    program = executables.find_executable(os.path.expanduser(command[0]), directory)
    if program is None:
        has_unsplit_arguments = " " in command[0] and len(command) == 1
        advice = (
            "give each argument its own quotes" if has_unsplit_arguments else "give its full path"
        )
        if (directory / command[0]).is_file():
            advice = (
                "make it executable" if os.path.dirname(command[0]) else f"write ./{command[0]}"
            )
        raise HostError(f"{command[0]} is not a program that can be run; {advice}")
    if paths.is_admin():
        for path in executables.list_code_files(program, command[1:], directory):
            if reason := get_unsafe_executable_reason(path):
                raise HostError(f"{path} is not run with an administrator's rights: {reason}")
    return [str(program), *command[1:]]


def parse_output(process_result: commands.CommandResult) -> PluginResult:
    first_line, _, other_lines = (
        process_result.stdout.removeprefix("\ufeff").strip().partition("\n")
    )
    line, _, perfdata = first_line.partition("|")
    detail, _, extra_perfdata = other_lines.partition("|")
    line = line.strip() or (process_result.error_summary if process_result.stderr.strip() else "")
    line = elide_middle(line, _MAX_TEXT_LENGTH) or "it printed nothing"
    if process_result.exit_code not in _STATUS_BY_EXIT_CODE:
        line = f"it exited with code {process_result.exit_code}, expected 0 to 3: {line}"
    return PluginResult(
        _STATUS_BY_EXIT_CODE.get(process_result.exit_code, Status.UNKNOWN),
        line,
        elide_middle("\n".join(detail.strip().splitlines()), _MAX_TEXT_LENGTH),
        _parse_perfdata(f"{perfdata} {extra_perfdata}"),
    )


def _parse_perfdata(perfdata: str) -> dict[str, float]:
    values: dict[str, float] = {}
    for quoted_label, unquoted_label, number in _PERFDATA_PATTERN.findall(perfdata):
        if math.isfinite(value := float(number.replace(",", "."))):
            values[unquoted_label or quoted_label.replace("''", "'")] = value
    return values
