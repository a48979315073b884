"""Fills a disk with a deleted file that a configured service keeps open."""

from autoops.host import process_tree
from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryDiskFault, DrillSkippedError, FaultSpec
from autoops.tools.faults.canary import HoldFile
from autoops.tools.faults.sandbox import FILL_BYTES, ConfigFragment


class HoldDeletedFileCanaryFault(CanaryDiskFault):
    has_process = True

    def get_spec(self) -> FaultSpec:
        if not process_tree.CAN_DETECT_DELETED_FILES:
            raise DrillSkippedError("this system does not show deleted files that are still open")
        return self.build_disk_spec(
            "disk_full", "restart-service", ("services", self.sandbox.service_name)
        )

    def prepare(self) -> ConfigFragment:
        return {**super().prepare(), "service": [self.sandbox.build_service_table()]}

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        process = self.sandbox.wait_for_process()
        self.sandbox.send_command(
            HoldFile(self.spool_directory / "gone", FILL_BYTES, is_deleted=True)
        )
        return (ExpectedEvidence("the process", "deleted_open", process.pid),)
