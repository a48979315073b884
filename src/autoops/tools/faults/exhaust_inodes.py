"""Uses up the inodes of a disk that has free space."""

from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryDiskFault, FaultSpec
from autoops.tools.faults.sandbox import FILL_FILE_COUNT


class ExhaustInodesCanaryFault(CanaryDiskFault):
    def get_spec(self) -> FaultSpec:
        return self.build_disk_spec("inodes_full", "free-disk-space")

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        for index in range(FILL_FILE_COUNT):
            self.sandbox.write_file(self.spool_directory / f"session-{index}.tmp")
        return (ExpectedEvidence("the directory", "folders", str(self.spool_directory)),)
