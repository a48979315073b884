"""The `autoops` command."""

import gc
import sys
from pathlib import Path

import click

from autoops import __version__
from autoops.cli.registry import COMMANDS
from autoops.errors import find_close_match
from autoops.host.streams import wrap_output

_COMMANDS_BY_NAME = {
    name: entry for section in COMMANDS.values() for name, entry in section.items()
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return list(_COMMANDS_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS_BY_NAME:
            match = find_close_match(cmd_name, _COMMANDS_BY_NAME)
            hint = f' Did you mean "{match}"?' if match else ""
            ctx.fail(f'There is no command "{cmd_name}".{hint}')
        load_command, summary = _COMMANDS_BY_NAME[cmd_name]
        command = load_command()
        gc.freeze()  # collecting the modules at exit takes a fifth of a quick command's time
        if not (command.help or "").startswith(summary):
            command.help = f"{summary}\n\n{command.help or ''}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", entry[1]) for name, entry in section.items()])


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    envvar="AUTOOPS_HOME",
    show_envvar=True,
    type=click.Path(readable=False, path_type=Path),
    help="The directory for the configuration, state, logs and reports.",
)
@click.version_option(__version__, prog_name="autoops")
@click.pass_context
def autoops(context: click.Context, home: Path | None) -> None:
    """Run a machine unattended: monitor, repair, back up, clean up and report."""
    # `job run` must start its command whatever the state of the home.
    if home and home.is_file() and context.invoked_subcommand != "job":
        raise click.BadParameter(f"{home} is a file, expected a directory", param_hint="--home")
    context.obj = home


def main() -> None:
    sys.stdout, sys.stderr = wrap_output(sys.stdout), wrap_output(sys.stderr)
    autoops(prog_name="autoops", windows_expand_args=False)
