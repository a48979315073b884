"""What every command shares: `--home`, `--json`, `--dry-run`, and errors without a traceback."""

import functools
import getpass
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from autoops import codec
from autoops.config import Config
from autoops.context import Context, open_store
from autoops.daemon.config_reloader import ConfigReloader
from autoops.errors import AutoopsError, ConfigError, format_error
from autoops.home import Home
from autoops.host import paths
from autoops.model import Caller
from autoops.units import Duration
lazy from autoops.cli.terminal import LiveProgress
lazy from autoops.daemon import crash_recovery
lazy from autoops.host.installation import get_installed_home

_SYSTEM_INSTANCE_HINT = "this shows your own autoops, not the one that is set up system-wide"

add_home_option = click.option(
    "--home", type=click.Path(file_okay=False, readable=False, path_type=Path), hidden=True
)


@dataclass(frozen=True)
class Invocation:
    """The options that all commands share. Each command receives it as its first argument."""

    home: Home
    as_json: bool = False
    dry_run: bool = False

    def open_context(self, *, write: bool = True, last_good: bool = True) -> Context:
        """Open an interactive context, which is read-only in a dry run.

        With `last_good=False`, an invalid configuration raises `ConfigError`.
        """
        return self._create_context(self.create_config_reloader(last_good=last_good), write=write)

    def open_unattended_context(
        self, *, last_good: bool, watch_only: bool = False, write: bool = True
    ) -> Context:
        """Open a non-interactive context, to which all rules of the guard apply."""
        reloader = self.create_config_reloader(last_good=last_good, watch_only=watch_only)
        return crash_recovery.open_recovered_context(
            self.home, reloader, write=write and not self.dry_run
        )

    def create_config_reloader(
        self, *, last_good: bool = True, watch_only: bool = False
    ) -> ConfigReloader:
        """Load the configuration, and warn on standard error if the last good copy is used."""
        reloader = ConfigReloader(self.home, last_good=last_good, watch_only=watch_only)
        if error := reloader.startup_error:
            _print_diagnostic("warning", "yellow", f"using the last good configuration: {error}")
        return reloader

    def _create_context(self, reloader: ConfigReloader, *, write: bool) -> Context:
        store = open_store(self.home, write=write and not self.dry_run)
        ctx = Context(self.home, reloader.config, store, get_operator_caller())
        if ctx.read_only:
            return ctx
        if crash_recovery.recover_from_crash(ctx):
            reloader.refresh()
        reloader.save_last_good(ctx)
        return replace(ctx, config=reloader.config)

    def open_context_with_fallback(self, *, write: bool = False) -> Context:
        """Open a context, with the default configuration if no configuration can be loaded."""
        try:
            return self._create_context(ConfigReloader(self.home, last_good=True), write=write)
        except ConfigError:
            store = open_store(self.home, write=write and not self.dry_run)
            return Context(self.home, Config(), store, get_operator_caller())

    def resolve_readable_home(self) -> tuple[Invocation, str]:
        """Return the invocation to read state with, and a hint for the user or "".

        A user who has no state is switched to the system-wide home, if that is readable. Otherwise
        the hint says that the system-wide home exists.
        """
        if self.home != paths.get_default_home():
            return self, ""
        system_home = get_installed_home() or paths.get_system_home()
        if system_home == self.home or not os.path.exists(system_home.data_dir):
            return self, ""
        if not os.access(system_home.state_dir, os.R_OK):
            return (
                self,
                f"{_SYSTEM_INSTANCE_HINT}: run as an administrator, or join the autoops group",
            )
        if self.home.state_dir.exists():
            return self, f"{_SYSTEM_INSTANCE_HINT}: run as an administrator"
        return replace(self, home=system_home), ""

    @contextmanager
    def show_progress(self, ctx: Context) -> Iterator[Context]:
        """Yield a copy of `ctx` that shows progress on standard error."""
        with LiveProgress() as listener:
            yield replace(ctx, listener=listener)

    def show[T](self, value: T, render: Callable[[T], None]) -> None:
        if self.as_json:
            click.echo(codec.encode(value, indent=2))
        else:
            render(value)


def command(
    *, json: bool = True, dry_run: bool = False, error_code: int = 1
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Make a click command of a function that takes an `Invocation` and returns an exit code.

    None means 0. `error_code` is the exit code after an `AutoopsError` or `OSError`.
    """

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def invoke(
            home: Path | None, as_json: bool = False, dry_run: bool = False, **options: Any
        ) -> None:
            directory = home or click.get_current_context().obj
            try:
                resolved_home = (
                    Home.from_directory(directory) if directory else paths.get_default_home()
                )
                paths.verify_home_ownership(resolved_home, write=False)
                exit_code = function(Invocation(resolved_home, as_json, dry_run), **options)
                sys.stdout.flush()  # report a full disk here, and not as a traceback at exit
            except (AutoopsError, OSError) as error:
                message = _print_diagnostic("error", "red", format_error(error))
                if as_json:
                    click.echo(codec.encode({"status": "UNKNOWN", "error": message}))
                exit_code = error_code
            sys.exit(exit_code or 0)

        click_command = click.command()(invoke)
        if dry_run:
            click.option(
                "--dry-run", is_flag=True, help="Show what would be done, and change nothing."
            )(click_command)
        if json:
            click.option("--json", "as_json", is_flag=True, help="Print only JSON.")(click_command)
        return add_home_option(click_command)

    return decorate


class DurationType(click.ParamType[Duration]):
    name = "duration"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> Duration:
        try:
            return value if isinstance(value, Duration) else Duration.parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _print_diagnostic(level: str, color: str, text: str) -> str:
    """Print `text` on standard error, and return it with control characters escaped."""
    message = "\n".join(map(codec.escape_control_characters, text.splitlines()))
    click.echo(click.style(f"{level}: ", fg=color, bold=True) + message, err=True)
    return message


def get_operator_caller() -> Caller:
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError, ImportError:  # a user id with no name, as in a container
        name = "unnamed"
    return Caller(f"cli:{name}", interactive=True)
