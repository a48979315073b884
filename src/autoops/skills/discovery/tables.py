"""Formats discovered services as TOML tables."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.host import paths
from autoops.skills.discovery.probe_selection import ProbeSelection
from autoops.skills.discovery.servers import DiscoveredServer
from autoops.tools.services import config_files

_SMTP_PROBE_INTERVAL = "15s"  # a mail server logs two lines for each connection


def build_service_keys(
    home: Home,
    server: DiscoveredServer,
    selection: ProbeSelection,
    dependencies: Sequence[str] = (),
) -> dict[str, object]:
    can_repair = paths.is_admin() and not server.is_protected
    keys = {
        "name": server.name,
        "repair": "" if can_repair else "never",
        **build_probe_keys(selection.url),
        "probe_status": selection.expected_statuses,
        "depends_on": dependencies,
        "config": list(map(str, _filter_savable(home, server.config.paths))),
    }
    return {key: value for key, value in keys.items() if value}


def build_probe_keys(url: str) -> dict[str, object]:
    if url.startswith("smtp:"):
        return {"probe": url, "probe_interval": _SMTP_PROBE_INTERVAL}
    return {"probe": url} if url else {}


def format_table(name: str, keys: Mapping[str, object]) -> str:
    lines = (f"{key} = {format_value(value)}\n" for key, value in keys.items())
    return f"[[{name}]]\n{''.join(lines)}"


def format_value(value: object) -> str:
    """Return `value` as TOML. JSON strings and lists are valid TOML, apart from DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _filter_savable(home: Home, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Return `paths`, or none if they are unreadable or too large, which would cause UNKNOWN."""
    try:
        config_files.read_version(home, paths)
    except AutoopsError, OSError:
        return ()
    return paths
