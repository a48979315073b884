"""Builds the XML of autoops's scheduled tasks, and validates it when it is read back."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from subprocess import list2cmdline
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from autoops.errors import HostError
from autoops.host.types.installation import BACKUPS_JOB, DAEMON_JOB, DASHBOARD_JOB, SystemJob
from autoops.host.windows import task_triggers
from autoops.host.windows.task_triggers import build_element, format_duration
from autoops.model import Cycle

SYSTEM, LOCAL_SERVICE = "S-1-5-18", "S-1-5-19"
ENTRY_MODULE = "autoops.host.windows.task"
TASK_NAMES = {
    DAEMON_JOB: "AutoOps",
    DASHBOARD_JOB: "AutoOps-Web",
    BACKUPS_JOB: "AutoOps-Backups",
    Cycle.MONITORING: "AutoOps-Monitor",
    Cycle.DAILY_OPS: "AutoOps-DailyOps",
    Cycle.INFRA: "AutoOps-Infra",
    Cycle.REDTEAM: "AutoOps-RedTeam",
}

_SOURCE = "autoops"
_NAMESPACE = "http://schemas.microsoft.com/windows/2004/02/mit/task"
_NORMAL_PRIORITY = "4"  # the default also slows disk access, and `command` services inherit it
# Each of these defaults to the opposite value, which silently prevents runs.
_REQUIRED_SETTINGS = {
    "DisallowStartIfOnBatteries": ("false", "does not start on battery"),
    "StopIfGoingOnBatteries": ("false", "is stopped on battery"),
    "StartWhenAvailable": ("true", "does not catch up on a missed run"),
}


def render_job(job: SystemJob, python: PurePath, installer_sid: str) -> str:
    """Return the XML of the job's task.

    A cycle that Claude leads runs as `installer_sid`, whose profile contains Claude's key or login.
    """
    account = SYSTEM
    if job.name == DASHBOARD_JOB:
        account = LOCAL_SERVICE
    elif ("--lead", "claude") in zip(job.arguments, job.arguments[1:], strict=False):
        account = installer_sid
    # With -I, neither the environment nor the working directory can add code.
    command = (
        str(python.with_name("pythonw.exe")),
        "-I",
        "-m",
        ENTRY_MODULE,
        job.name,
        *job.arguments,
    )
    triggers = (
        task_triggers.build_schedule_triggers(job.timing)
        if job.timing
        else task_triggers.build_keep_alive_triggers()
    )
    description = (
        f"autoops {job.name}, {job.timing or 'always'}. `autoops install` replaces this task."
    )
    return build_task_xml(description, account, triggers, command, job.timeout_s)


def build_task_xml(
    description: str,
    account: str,
    triggers: Sequence[Element],
    command: Sequence[str],
    timeout_s: float,
    *settings: Element,
) -> str:
    """Return the XML of a task that shows no window. A `timeout_s` of 0 means no time limit."""
    for argument in command:
        if re.search(r"%.+%|\$\(|[\x00-\x1f\ud800-\udfff]", argument):
            raise HostError(f"the Task Scheduler would alter {argument!a}; choose another name")
    principal = build_element("Principal", build_element("UserId", account))
    if not is_service_account(account):
        principal.append(
            build_element("LogonType", "S4U")
        )  # S4U runs without a logon session or a stored password
    if account != LOCAL_SERVICE:
        principal.append(build_element("RunLevel", "HighestAvailable"))
    program = build_element(
        "Exec",
        build_element("Command", command[0]),
        build_element("Arguments", list2cmdline(command[1:])),
    )
    actions = build_element("Actions", program)
    principal.set("id", "account")
    actions.set("Context", "account")
    root = build_element(
        "Task",
        build_element(
            "RegistrationInfo",
            build_element("Source", _SOURCE),
            build_element("Description", description),
        ),
        build_element("Triggers", *triggers),
        build_element("Principals", principal),
        build_element(
            "Settings",
            *(build_element(name, value) for name, (value, _) in _REQUIRED_SETTINGS.items()),
            build_element("MultipleInstancesPolicy", "IgnoreNew"),
            build_element("ExecutionTimeLimit", format_duration(timeout_s)),
            build_element(
                "RestartOnFailure", build_element("Interval", "PT1M"), build_element("Count", "3")
            ),
            build_element("Priority", _NORMAL_PRIORITY),
            *settings,
        ),
        actions,
    )
    root.attrib = {"version": "1.3", "xmlns": _NAMESPACE}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def is_service_account(account: str) -> bool:
    return account in (SYSTEM, LOCAL_SERVICE)


def is_managed_task(xml: str) -> bool:
    return _find_text(xml, "RegistrationInfo/Source") == _SOURCE


def get_account(xml: str) -> str:
    return _find_text(xml, "Principals/Principal/UserId")


def get_command(xml: str) -> tuple[str, str]:
    return _find_text(xml, "Actions/Exec/Command"), _find_text(xml, "Actions/Exec/Arguments")


def find_problem(xml: str) -> str:
    """Return a problem that would silently stop the task, or an empty string.

    Windows omits default values from the XML.
    """
    for name, (value, problem) in _REQUIRED_SETTINGS.items():
        if _find_text(xml, f"Settings/{name}") != value:
            return problem
    if _find_text(xml, "Settings/ExecutionTimeLimit") in ("", "PT72H", "P3D"):
        return "is stopped after 72 hours"
    triggers = ElementTree.fromstring(xml).iterfind("{*}Triggers/*")
    if all(trigger.findtext("{*}Enabled") == "false" for trigger in triggers):
        return "has no trigger"
    return ""


def _find_text(xml: str, path: str) -> str:
    try:
        return ElementTree.fromstring(xml).findtext("{*}" + path.replace("/", "/{*}"), "")
    except ElementTree.ParseError:
        return ""
