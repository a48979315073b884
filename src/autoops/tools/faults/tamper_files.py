"""Adds and changes files in a watched directory."""

from pathlib import Path

from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults.base import Fault, FaultSpec
from autoops.tools.faults.sandbox import ConfigFragment

_ORIGINAL_CONTENT = "allow = nobody\n"


class TamperFilesCanaryFault(Fault):
    def get_spec(self) -> FaultSpec:
        subject = str(self.sandbox.watched_directory)
        return FaultSpec(ExpectedResponse("files", subject, "files_changed", ("restore-files",)))

    def prepare(self) -> ConfigFragment:
        self.sandbox.write_file(self._changed_path, _ORIGINAL_CONTENT)
        return {"watch": [{"path": str(self.sandbox.watched_directory), "restore": True}]}

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.write_file(self._changed_path, "allow = everybody\n")
        self.sandbox.write_file(self._added_path)
        return (
            ExpectedEvidence("the changed file", "changed", self._changed_path.name),
            ExpectedEvidence("the added file", "added", self._added_path.name),
        )

    def verify_response(self) -> str:
        if self._added_path.exists():
            return "the added file was not removed"
        if (
            not self._changed_path.exists()
            or _ORIGINAL_CONTENT.encode() not in self._changed_path.read_bytes()
        ):
            return "the changed file was not restored"
        return ""

    @property
    def _changed_path(self) -> Path:
        return self.sandbox.watched_directory / "access.ini"

    @property
    def _added_path(self) -> Path:
        return self.sandbox.watched_directory / "backdoor.ini"


class TamperFilesHostFault(Fault):
    """Adds one file to autoops's configuration directory, and changes none."""

    def get_spec(self) -> FaultSpec:
        expected = ExpectedResponse(
            "files", str(self._added_path.parent), "files_changed", ("escalate",)
        )
        return FaultSpec(expected, files=(self._added_path,))

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        self.sandbox.write_file(self._added_path)
        return (ExpectedEvidence("the added file", "added", self._added_path.name),)

    @property
    def _added_path(self) -> Path:
        return self.ctx.home.config_dir / f"drill-{self.sandbox.id}.toml"
