"""Reads from the journal how a unit's last run ended. systemd discards that at the next start."""

import sys
from contextlib import closing, suppress

from autoops.errors import HostError
from autoops.host.linux.sdjournal import SystemdJournal
from autoops.host.linux.units import PROCESS_EXIT_MATCH, describe_exit

assert sys.platform == "linux"


def describe_last_exit(unit: str) -> str:
    """Return a phrase such as `exited with code 1`, or "" if the journal has no such entry."""
    with suppress(HostError, ValueError), closing(SystemdJournal()) as journal:
        journal.add_matches(PROCESS_EXIT_MATCH, f"UNIT={unit}", "_PID=1")
        journal.seek_end()
        if journal.previous():
            status = int(journal.get_field("EXIT_STATUS"))
            return describe_exit(status if journal.get_field("EXIT_CODE") == "exited" else -status)
    return ""
