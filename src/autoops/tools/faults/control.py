"""The control drill: harmless activity that resembles several faults, and must raise no alarm."""

import os

from autoops.state.drill_lease import ExpectedEvidence
from autoops.tools.faults.base import CanaryServiceFault, FaultSpec
from autoops.tools.faults.canary import AllocateMemory
from autoops.tools.faults.sandbox import DISK_BYTES, ConfigFragment


class ControlFault(CanaryServiceFault):
    def get_spec(self) -> FaultSpec:
        sandbox = self.sandbox
        subjects = (
            ("services", sandbox.service_name),
            ("health", str(sandbox.disk_path)),
            ("logs", str(sandbox.log_path)),
            ("files", str(sandbox.watched_directory)),
        )
        return FaultSpec(None, affected_subjects=subjects)

    def prepare(self) -> ConfigFragment:
        sandbox = self.sandbox
        sandbox.write_file(sandbox.log_path)
        sandbox.write_file(sandbox.watched_directory / "settings.ini", "answer = 42\n")
        return {
            "service": [sandbox.build_service_table(max_memory="100MB", limit_for="0")],
            "disk": [sandbox.create_disk()],
            "log": [sandbox.build_log_table(limit=5)],
            "watch": [{"path": str(sandbox.watched_directory)}],
        }

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        sandbox = self.sandbox
        sandbox.send_command(AllocateMemory(10_000_000))
        sandbox.write_file(sandbox.disk_path / "within-limits", size_bytes=DISK_BYTES // 4)
        sandbox.append_to_log(["INFO 0 errors, 0 failures"] * 20 + ["ERROR one is no burst"])
        os.utime(sandbox.watched_directory / "settings.ini")
        return ()
