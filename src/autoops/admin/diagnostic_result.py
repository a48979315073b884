"""One line of the output of `doctor`."""

from autoops.model import FrozenStruct, Status


class Diagnostic(FrozenStruct, frozen=True):
    severity: Status
    summary: str
    advice: str = ""
