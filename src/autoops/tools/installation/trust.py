"""Detects whether another user could control what a privileged autoops executes."""

import os
from collections.abc import Iterator
from pathlib import Path

from autoops.base import executables
from autoops.context import Context
from autoops.host import access


def get_unsafe_reason(ctx: Context) -> str:
    """Return how another user could modify the home or the code that it runs, and the fix."""
    if reason := access.get_untrusted_reason(ctx.home.config_file):
        return reason
    if reason := access.get_untrusted_reason(ctx.home.state_dir, recursive=True):
        return reason
    paths = (ctx.home.drills_dir, *iter_privileged_code_paths(ctx))
    return next(filter(None, map(access.get_untrusted_reason, paths)), "")


def iter_privileged_code_paths(ctx: Context) -> Iterator[Path]:
    """Yield the configured programs and scripts that run with autoops's own privileges."""
    config_directory = ctx.home.config_dir
    for plugin in ctx.config.plugins:
        for name, *arguments in filter(None, (plugin.command, plugin.repair_command)):
            yield from _list_code_files(os.path.expanduser(name), arguments, config_directory)
    for job in ctx.config.backups:
        for name, *arguments in job.hooks.values():
            yield from _list_code_files(os.path.expanduser(name), arguments, config_directory)
    for service in ctx.config.services:
        if service.probe_command:
            name, *arguments = service.probe_command
            directory = service.probe_directory or config_directory
            yield from _list_code_files(os.path.expanduser(name), arguments, directory)
        if service.command and service.user in (None, "root", "0"):
            name, *arguments = service.command
            directory = service.directory or config_directory
            yield from _list_code_files(name, arguments, directory, service.env.get("PATH"))


def _list_code_files(
    name: str, arguments: list[str], directory: Path, search_path: str | None = None
) -> list[Path]:
    program = executables.find_executable(name, directory, search_path)
    return list(executables.list_code_files(program, arguments, directory)) if program else []
