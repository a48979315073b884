"""Fills a disk with one log file that its writer keeps open."""

from pathlib import Path

from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryDiskFault, FaultSpec
from autoops.tools.faults.canary import WriteLog
from autoops.tools.faults.sandbox import FILL_BYTES, ConfigFragment

_WRITER_ROLE = "writer"
_LAST_LINE = "INFO this line must outlive the trim"


class RunawayLogCanaryFault(CanaryDiskFault):
    has_process = True

    def get_spec(self) -> FaultSpec:
        return self.build_disk_spec("disk_full", "trim-log")

    def prepare(self) -> ConfigFragment:
        fragment = super().prepare()
        fragment["cleanup"] = [
            {
                "path": str(self.spool_directory),
                "older_than": "1d",
                "trim": True,
                "keep_tail": "100kB",
            }
        ]
        self.sandbox.start_process(_WRITER_ROLE)
        return fragment

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        writer = self.sandbox.wait_for_process(_WRITER_ROLE)
        self.sandbox.send_command(WriteLog(self._log_path, FILL_BYTES, _LAST_LINE), _WRITER_ROLE)
        return (ExpectedEvidence("the writer", "open_files", writer.pid),)

    def verify_response(self) -> str:
        if not self.sandbox.list_processes():
            return "the writer was stopped, although it is not a configured service"
        if not self._log_path.exists() or _LAST_LINE.encode() not in self._log_path.read_bytes():
            return "the log's last line was not kept"
        return super().verify_response()

    @property
    def _log_path(self) -> Path:
        return self.spool_directory / "debug.log"
