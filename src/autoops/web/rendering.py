"""Template rendering. Every value except `Markup` is escaped."""

import shlex
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from autoops import __version__
from autoops.base import evidence_format
from autoops.codec import escape_control_characters
from autoops.home import Home
from autoops.host import paths
from autoops.reporting import scorecard
from autoops.state.claude_usage import format_usd
from autoops.units import Duration, Timestamp, format_count

STATIC_DIRECTORY = Path(__file__).with_name("static")


def render_template(template: str, /, **values: object) -> str:
    return _get_environment().get_template(f"{template}.html").render(values)


def format_command_prefix(home: Home) -> str:
    """Return `autoops` with the options that select `home`, for commands that a page shows."""
    # The installed dashboard gets only the data directory, even for the default system home.
    is_system_home = home.data_dir == paths.get_system_home().data_dir
    return shlex.join(["autoops", *([] if is_system_home else home.cli_arguments)])


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "version": __version__,
        "format_evidence": evidence_format.format_evidence,
    }
    environment.filters |= {
        "drill_detail": scorecard.format_detail,
        "count": format_count,
        "dollars": format_usd,
        "duration": Duration,
        "timestamp": Timestamp.parse,
    }
    return environment


def _escape_value(value: object) -> object:
    """Escape what HTML escaping misses: control and bidirectional characters, and invalid UTF-8."""
    return value if isinstance(value, Markup) else escape_control_characters(str(value))
