"""The Task Scheduler's COM interface, for its root folder. Failures raise `HostError`."""

from autoops.errors import HostError
from autoops.host.windows import com, task_files
from autoops.model import FrozenStruct

_CREATE_OR_UPDATE = 6
_LOGON_S4U, _LOGON_SERVICE_ACCOUNT = 2, 5
_RUNNING = 4  # TASK_STATE_RUNNING
_NOT_FOUND = 0x8007_0002
_INFORMATIONAL_CODES = range(0x4_1300, 0x4_1400)  # SCHED_S_ codes, such as "has not run yet"
_ALREADY_RUNNING = (0x8004_131F, 0x8007_10E0)  # a start that IgnoreNew rejected
_WORLD_READABLE_SDDL = "D:(A;;FA;;;SY)(A;;FA;;;BA)(A;;FR;;;AU)"


class ScheduledTask(FrozenStruct, frozen=True):
    xml: str
    enabled: bool
    running: bool
    result: int

    @property
    def failure_code(self) -> int:
        """The error code of the last run, or 0 if that run did not fail."""
        code = self.result & 0xFFFF_FFFF
        return (
            0 if self.running or code in _INFORMATIONAL_CODES or code in _ALREADY_RUNNING else code
        )


class TaskScheduler:
    """A connection to the Task Scheduler, for use by one thread."""

    def __init__(self) -> None:
        try:
            service = com.ComObject.create("Schedule.Service")
            service("Connect")
            self._root_folder: com.ComObject = service("GetFolder", "\\")
        except com.ComError as error:
            raise HostError(f"cannot connect to the Task Scheduler: {error}") from None

    def read_task(self, name: str) -> ScheduledTask | None:
        if not (task := self.find_task(name)):
            return None
        return ScheduledTask(
            task("Xml"), task("Enabled"), task("State") == _RUNNING, task("LastTaskResult")
        )

    def register_task(self, name: str, xml: str) -> None:
        """Register the task and read it back. Raise `HostError` if it differs from `xml`."""
        account = task_files.get_account(xml)
        logon_type = (
            _LOGON_SERVICE_ACCOUNT if task_files.is_service_account(account) else _LOGON_S4U
        )
        self._root_folder(
            "RegisterTask",
            name,
            xml,
            _CREATE_OR_UPDATE,
            account,
            None,
            logon_type,
            _WORLD_READABLE_SDDL,
        )
        task = self.read_task(name)
        if not task or task_files.get_command(task.xml) != task_files.get_command(xml):
            raise HostError(f"the task {name} is missing or altered after its registration")
        if problem := task_files.find_problem(task.xml) if task.enabled else "is disabled":
            raise HostError(f"after its registration, the task {name} {problem}")

    def start_task(self, name: str) -> None:
        self._root_folder("GetTask", name)("Run", None)

    def stop_task(self, name: str) -> None:
        """Disable the task, so that its next trigger cannot start it again, and stop it."""
        if task := self.find_task(name):
            task.set_property("Enabled", False)
            task("Stop", 0)

    def delete_task(self, name: str) -> None:
        """Delete the task, if it exists, and verify that it is gone."""
        if self.find_task(name):
            self._root_folder("DeleteTask", name, 0)
        if self.find_task(name):
            raise HostError(f"the task {name} still exists; delete it in taskschd.msc")

    def find_task(self, name: str) -> com.ComObject | None:
        try:
            task: com.ComObject = self._root_folder("GetTask", name)
        except com.ComError as error:
            if error.code == _NOT_FOUND:
                return None
            raise HostError(f"cannot read the task {name}: {error}") from None
        return task
