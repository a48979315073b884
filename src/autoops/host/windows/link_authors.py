"""Windows has no numeric user ids, so a link's author is either trusted or unknown (-1)."""

import sys
from pathlib import Path

from autoops.host.windows import links

assert sys.platform == "win32"


def read_link_with_authors(path: Path) -> tuple[str, frozenset[int]] | None:
    if not (target := links.read_link_target(path)):
        return None
    try:
        links.resolve_trusted_path(path)
    except PermissionError:
        return str(target), frozenset({-1})
    return str(target), frozenset()


def is_runtime_data(path: Path) -> bool:
    """Return False: Windows has no fixed directories for such data."""
    del path
    return False
