"""The Service Control Manager has no failed state, so this scanner reports nothing."""

from collections.abc import Callable

from autoops.host.types.failed_units import UnitStatus


class UnitScanner:
    def __init__(self, is_ignored: Callable[[str], bool]) -> None:
        del is_ignored

    def subscribe(self, on_change: Callable[[], None]) -> None:
        del on_change

    def scan(self) -> list[UnitStatus]:
        return []

    def close(self) -> None:
        pass
