"""The launch specification of a `command` service, and the record of one run."""

from pathlib import Path

import msgspec

from autoops.host.process_identity import ProcessIdentity
from autoops.model import FrozenStruct


class LaunchSpec(FrozenStruct, frozen=True):
    name: str
    command: tuple[str, ...]
    directory: Path
    env: dict[str, str]
    user: str | None
    output_path: Path = msgspec.field(name="output")
    """The file that the program appends to. It is unique, so it also identifies the processes."""

    def get_quoting_hint(self) -> str:
        """Return a suffix for an error message if `command` is probably an unsplit command line."""
        if len(self.command) == 1 and " " in self.command[0]:
            return '; give each argument its own quotes, as in ["python", "worker.py"]'
        return ""


class DaemonRecord(FrozenStruct, frozen=True):
    leader: ProcessIdentity
    output_path: Path = msgspec.field(name="output")
    group: str = ""
    """The systemd scope or Job Object of the processes. Empty if none could be created."""
