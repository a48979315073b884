"""Finds the paths that a symbolic link in a service's configuration depends on."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from autoops.host import protected
from autoops.host.link_authors import is_runtime_data, read_link_with_authors
from autoops.host.types.trees import MAX_LINK_COUNT

type LinkAuthors = tuple[int, ...]
"""The unprivileged users who could have directed a link to a path. Empty if there are none."""

_RUNTIME_NAME_PATTERN = re.compile(r"(?i)logs?|.*\.(log|pid)")


def trace_link(link: Path, authors: LinkAuthors) -> Iterator[tuple[Path, LinkAuthors]]:
    """Yield each link that resolving `link` passes through, then its target, which may be absent.

    No yielded path has a link among its parents. A loop has no target. The result may be outdated
    at once, so the caller must open the paths without following links.
    """
    resolved_path, pending_names, link_count = link.parent, [link.name], 0
    while pending_names:
        name = pending_names.pop()
        # The anchor of an absolute target replaces `resolved_path`.
        next_path = resolved_path.parent if name == ".." else resolved_path / name
        if not (link_details := read_link_with_authors(next_path)):
            resolved_path = next_path
            continue
        if (link_count := link_count + 1) > MAX_LINK_COUNT:
            return
        yield next_path, authors
        target, link_authors = link_details
        authors = tuple(sorted({*authors, *link_authors}))
        pending_names += reversed(Path(target).parts)
    yield resolved_path, authors


def is_configuration(path: Path) -> bool:
    """Return False for system files, logs and program state, which no rollback may change."""
    if _RUNTIME_NAME_PATTERN.fullmatch(path.name) or is_runtime_data(path):
        return False
    # `get_protection_reason` follows links, so test a sibling path to judge a link's own location.
    location = path.with_name(f"{path.name}~") if os.path.islink(path) else path
    return not protected.get_protection_reason(location)


def is_owned_by_authors(owner_id: int, authors: LinkAuthors) -> bool:
    """Return whether following a link to a file of `owner_id` gives `authors` no new access."""
    return all(author == owner_id for author in authors)
