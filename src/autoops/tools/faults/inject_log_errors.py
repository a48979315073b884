"""Writes a burst of errors to a log."""

from autoops.config.logs import LogConfig
from autoops.errors import HostError
from autoops.host import systemlog
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.faults.base import DrillSkippedError, Fault, FaultSpec
from autoops.tools.faults.sandbox import ConfigFragment

_ERROR_MESSAGE = "lost the connection to the database"
_ERROR_LIMIT = 10
MAX_LINE_COUNT = 200


class LogErrorsCanaryFault(Fault):
    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            ExpectedResponse("logs", str(self.sandbox.log_path), "error_burst", ("escalate",))
        )

    def prepare(self) -> ConfigFragment:
        self.sandbox.write_file(self.sandbox.log_path)
        return {"log": [self.sandbox.build_log_table(limit=_ERROR_LIMIT)]}

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        lines = [f"ERROR request {index}: {_ERROR_MESSAGE}" for index in range(_ERROR_LIMIT + 2)]
        self.sandbox.append_to_log(lines)
        return (
            ExpectedEvidence("the error", "groups", _ERROR_MESSAGE),
            ExpectedEvidence("one group", "groups", len(lines)),
        )


class LogErrorsHostFault(Fault):
    """Writes to the journal or Event Log. Lines cannot be removed, so each has the marker."""

    def get_spec(self) -> FaultSpec:
        try:
            batch = systemlog.read_events(
                None, channels=LogConfig().channels, errors_only=True, limit=1
            )
        except HostError as error:
            raise DrillSkippedError(str(error)) from None
        if not batch:
            raise DrillSkippedError(f"this host has no {systemlog.LOG_NAME}")
        if (limit := self._get_error_limit()) > MAX_LINE_COUNT:
            raise DrillSkippedError(
                f"the log's limit is {limit} errors, and a drill writes at most {MAX_LINE_COUNT}"
            )
        return FaultSpec(ExpectedResponse("logs", systemlog.LOG_NAME, "error_burst", ("escalate",)))

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        lines = [
            f"{self.sandbox.marker} request {n}: {_ERROR_MESSAGE}"
            for n in range(self._get_error_limit())
        ]
        systemlog.write_errors("redteam-drill", lines)
        return (ExpectedEvidence("the error", "groups", _ERROR_MESSAGE),)

    def _get_error_limit(self) -> int:
        system_log_tables = [
            t
            for t in self.ctx.config.logs
            if not t.match and (not t.path or t.path.name == systemlog.LOG_NAME)
        ]
        return (system_log_tables or [LogConfig()])[0].limit
