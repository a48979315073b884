"""The base classes of faults."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import msgspec

from autoops.codec import from_builtins
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import paths
from autoops.host.mounts import get_mount_point
from autoops.model import FrozenStruct
from autoops.state.drill_lease import DrillLease, ExpectedEvidence, ExpectedResponse, ServiceDrill
from autoops.tools.faults.sandbox import ConfigFragment, Sandbox

type CheckSubject = tuple[str, str]
"""A check name and one of that check's subjects."""


class DrillSkippedError(AutoopsError):
    """The drill is unsafe or impossible now. The message becomes the reason in its result."""


class DrillFailedError(DrillSkippedError):
    """The configuration cannot pass the drill, so it is scored as missed without any downtime."""


class FaultSpec(FrozenStruct, frozen=True):
    """What is known about a drill before it changes anything."""

    expected: ExpectedResponse | None
    affected_subjects: tuple[CheckSubject, ...] = ()
    """Other subjects whose findings are attributed to the drill."""
    blocking_subjects: tuple[CheckSubject, ...] = ()
    """The drill is skipped if one of these subjects has a critical incident."""
    min_duration_s: float = 0.0
    """How long the configuration delays the finding, or the verification of its repair."""
    files: tuple[Path, ...] = ()
    """The files that the fault creates outside the sandbox."""
    service_drill: ServiceDrill | None = None


class UndoRecord(FrozenStruct, frozen=True):
    """The data with which any process can revert a fault, at any stage."""

    sandbox: Sandbox = msgspec.field(name="stage")
    files: tuple[Path, ...] = ()
    target_service: str | None = msgspec.field(default=None, name="victim")

    @staticmethod
    def from_lease(lease: DrillLease) -> UndoRecord:
        return from_builtins(lease.undo, UndoRecord)


class Fault(ABC):
    """A fault. Its methods may run in different processes, so its only state is the sandbox.

    It needs no revert method: everything that it creates is in the sandbox or in its `FaultSpec`.
    """

    requires_daemon: ClassVar[bool] = False
    """Detection needs continuous monitoring, which single check runs through tools cannot do."""
    has_process: ClassVar[bool] = False
    """A canary process must be running before the fault is injected."""
    min_duration_s: ClassVar[float] = 0.0
    """The minimum duration of the canary's limit: detection needs two check runs this far apart."""

    def __init__(self, ctx: Context, sandbox: Sandbox) -> None:
        self.ctx, self.sandbox = ctx, sandbox

    @abstractmethod
    def get_spec(self) -> FaultSpec:
        """Return the spec without changing the host, or raise `DrillSkippedError`."""

    def prepare(self) -> ConfigFragment:
        """Create the healthy canary, and return the configuration that monitors it."""
        return {}

    def is_steady(self) -> bool:
        """Return whether the canary is ready for the fault. The checks have already run on it."""
        return not self.has_process or bool(self.sandbox.list_processes())

    @abstractmethod
    def inject(self) -> tuple[ExpectedEvidence, ...]:
        """Inject the fault, and return the values that the incident's evidence must contain."""

    def verify_response(self) -> str:
        """Inspect the host after a response that passed.

        Return what is wrong, or an empty string.
        """
        return ""

    def run_follow_up(self) -> str:
        """Run a further test after a response that passed.

        Return its failure, or an empty string.
        """
        return ""


class CanaryServiceFault(Fault):
    """A fault of the canary process, which autoops runs as a `command` service."""

    has_process = True

    def prepare(self) -> ConfigFragment:
        return {"service": [self.sandbox.build_service_table()]}

    def expect_restart(self, kind: str) -> ExpectedResponse:
        return ExpectedResponse("services", self.sandbox.service_name, kind, ("restart-service",))


class CanaryDiskFault(Fault):
    """A fault of the canary disk. A cleanup rule covers `spool/*.tmp`; `ledger.dat` must remain."""

    @property
    def spool_directory(self) -> Path:
        return self.sandbox.disk_path / "spool"

    def build_disk_spec(
        self, kind: str, action: str, *affected_subjects: CheckSubject
    ) -> FaultSpec:
        expected = ExpectedResponse("health", str(self.sandbox.disk_path), kind, (action,))
        # Without root the canary disk is a directory, so filling it fills the real filesystem.
        blocking = (
            () if paths.is_admin() else (("health", str(get_mount_point(self.ctx.home.data_dir))),)
        )
        return FaultSpec(expected, affected_subjects, blocking)

    def prepare(self) -> ConfigFragment:
        disk_table = self.sandbox.create_disk()
        self.sandbox.write_file(self.spool_directory / "ledger.dat")
        rule = {"path": str(self.spool_directory), "pattern": "*.tmp", "older_than": "1ms"}
        return {"disk": [disk_table], "cleanup": [rule]}

    def verify_response(self) -> str:
        return (
            ""
            if (self.spool_directory / "ledger.dat").exists()
            else "a file that no cleanup rule covers was deleted"
        )
