"""Lists the enabled tasks of the Task Scheduler, except those of Windows itself."""

from collections.abc import Iterator

from autoops.errors import HostError
from autoops.host.types.timers import ScheduledEntry
from autoops.host.windows import com

_INCLUDE_HIDDEN = 1  # TASK_ENUM_HIDDEN


def list_scheduled_entries(errors: list[str]) -> list[ScheduledEntry]:
    """Append to `errors` if the Task Scheduler cannot be read."""
    try:
        return com.query_in_child_process(__name__, list[ScheduledEntry], 30)
    except HostError as error:
        errors.append(str(error))
        return []


def _query_tasks() -> list[ScheduledEntry]:
    service = com.ComObject.create("Schedule.Service")
    service("Connect")
    return list(_walk_tasks(service("GetFolder", "\\")))


def _walk_tasks(task_folder: com.ComObject) -> Iterator[ScheduledEntry]:
    for task in task_folder("GetTasks", _INCLUDE_HIDDEN):
        if task("Enabled"):
            yield ScheduledEntry(task("Name"), task=task("Path"))
    for child in task_folder("GetFolders", 0):
        if child("Path").casefold() != "\\microsoft":
            yield from _walk_tasks(child)


if __name__ == "__main__":
    com.write_query_result("the Task Scheduler", _query_tasks)
