"""Occasional queries of the journal. They run journalctl, so no file is mapped in this process."""

import json
from contextlib import suppress
from typing import NamedTuple

from autoops.errors import HostError
from autoops.host import commands

_TIMEOUT_S = 10


class JournalEntry(NamedTuple):
    timestamp: float
    fields: dict[str, str]

    @property
    def message(self) -> str:
        return self.fields.get("MESSAGE", "")


def query_journal(*arguments: str, limit: int) -> list[JournalEntry]:
    """Return the last `limit` entries that journalctl selects by `arguments`, oldest first.

    The list is empty if there is no journal, or if this user may not read it.
    """
    # Without --reverse, some versions return the first entries after --since.
    command = ["journalctl", "--quiet", "--output=json", "--reverse", f"--lines={limit}"]
    with suppress(HostError, ValueError):
        output = commands.run([*command, *arguments], timeout_s=_TIMEOUT_S).stdout
        return [_parse_entry(line) for line in reversed(output.split("\n")) if line]
    return []


def _parse_entry(line: str) -> JournalEntry:
    fields = {}
    for name, value in json.loads(line).items():
        match value:
            case str():
                fields[name] = value
            case [int(), *_]:  # a value with control characters or invalid UTF-8
                fields[name] = bytes(value).decode(errors="replace")
    return JournalEntry(int(fields["__REALTIME_TIMESTAMP"]) / 1e6, fields)
