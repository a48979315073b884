"""`import`."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import click

from autoops.admin.monit.converter import ImportResult, convert_control_file, format_listed_lines
from autoops.cli.base import Invocation, add_home_option, command
from autoops.redact import redact


@click.group("import")
@add_home_option
@click.pass_context
def import_config(context: click.Context, home: Path | None) -> None:
    context.obj = home or context.obj


@command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
def monit(invocation: Invocation, file: Path) -> None:
    """Print the equivalent of the Monit control file FILE and its includes.

    Each statement that has no exact equivalent is listed on standard error. Nothing is changed.
    """
    result = convert_control_file(file)
    if redact(result.config) != result.config:
        _make_output_private()
    invocation.show(result, _show_import_result)


def _make_output_private() -> None:
    """Give mode 600 to the file that standard output is redirected to, if there is one."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(1).st_mode):
            os.fchmod(1, 0o600)


def _show_import_result(result: ImportResult) -> None:
    click.echo(result.config.encode(), nl=False)  # the loader needs UTF-8, in any locale
    click.echo("\n".join([*format_listed_lines(result.statements), result.summary]), err=True)


import_config.add_command(monit)
