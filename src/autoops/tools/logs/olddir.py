"""Finds the directories, other than a log's own, that its rotations may be moved to."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

_LOGROTATE_FILE, _LOGROTATE_DIRECTORY = Path("/etc/logrotate.conf"), Path("/etc/logrotate.d")
_ARCHIVE_NAME = re.compile(r"(?i)(?<![a-z])(?:old|archiv|rotat|backup|history)")
_SCRIPT_OR_COMMENT = re.compile(
    r"(?ms)^\s*(?:#[^\n]*|(?:pre|post|first|last)(?:rotate|action|remove)\b.*?endscript)"
)
_LOG_PATH_PATTERN = re.compile(r"\"(/[^\"]*)\"|'(/[^']*)'|(?<!\S)(/\S*)")
_OLDDIR = re.compile(r"(?m)^\s*olddir[ \t=]+(.*\S)")


def find_old_directories(log_path: str) -> set[str]:
    """Return logrotate's `olddir` for `log_path`, and sibling directories such as `old`."""
    parent, name = os.path.split(log_path)
    directories = {
        os.path.normpath(os.path.join(parent, olddir)) for olddir in _read_olddirs(log_path)
    }
    with suppress(OSError):
        for entry in filter(_ARCHIVE_NAME.search, os.listdir(parent)):
            # A directory with a log of the same name holds the rotations of that log.
            if not os.path.lexists(os.path.join(parent, entry, name)):
                directories.add(os.path.join(parent, entry))
    return directories


def _read_olddirs(log_path: str) -> Iterator[str]:
    """Yield the global `olddir`, and that of each section that matches `log_path`."""
    for path in (_LOGROTATE_FILE, *_LOGROTATE_DIRECTORY.glob("*")):
        with suppress(OSError):
            text = _SCRIPT_OR_COMMENT.sub("", path.read_text(errors="replace"))
            for section in text.split("}"):
                header, _, body = section.partition("{")
                yield from _OLDDIR.findall(header) if path == _LOGROTATE_FILE else ()
                if any(
                    PurePath(log_path).full_match("".join(groups))
                    for groups in _LOG_PATH_PATTERN.findall(header)
                ):
                    yield from _OLDDIR.findall(body)
