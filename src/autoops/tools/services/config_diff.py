"""Shows how two versions of a service's configuration differ."""

from collections.abc import Mapping
lazy from difflib import unified_diff

from autoops.codec import escape_control_characters
from autoops.host.trees import FileType
from autoops.redact import redact
from autoops.tools.services.config_files import ConfigItem, ConfigVersion

_MAX_DIFF_LINES = 200
_MAX_FILE_LINES = 5000  # difflib takes quadratic time


def format_diff(
    previous_versions: Mapping[str, ConfigVersion], edited_version: ConfigVersion
) -> str:
    """Return a bounded, redacted unified diff of each path against its previous version."""
    lines: list[str] = []
    for path, previous_version in previous_versions.items():
        if len(lines) > _MAX_DIFF_LINES:
            break
        lines += _diff_item(path, previous_version.items.get(path), edited_version.items.get(path))
    output_lines = [
        escape_control_characters(redact(line[:500]).expandtabs(4))
        for line in lines[:_MAX_DIFF_LINES]
    ]
    return "\n".join(output_lines + ["..."] * (len(lines) > _MAX_DIFF_LINES))


def _diff_item(path: str, old_item: ConfigItem | None, new_item: ConfigItem | None) -> list[str]:
    if any(item and item.kind is FileType.SPECIAL for item in (old_item, new_item)):
        return [f"{path}: this link target changed; autoops does not read or revert it"]
    old_data, new_data = (item.data if item else b"" for item in (old_item, new_item))
    if old_data == new_data:
        return [f"{path}: {_format_metadata(old_item)} -> {_format_metadata(new_item)}"]
    combined_data = old_data + new_data
    if (
        b"\0" in combined_data
        or b"PRIVATE KEY" in combined_data
        or combined_data.count(b"\n") > 2 * _MAX_FILE_LINES
    ):
        return [f"{path}: its content changed"]
    old_lines, new_lines = (
        data.decode(errors="replace").split("\n") if data else [] for data in (old_data, new_data)
    )
    return list(unified_diff(old_lines, new_lines, f"{path} (last good)", path, n=2, lineterm=""))


def _format_metadata(item: ConfigItem | None) -> str:
    return f"{item.kind} {item.mode:04o} {item.owner[0]}:{item.owner[1]}" if item else "absent"
