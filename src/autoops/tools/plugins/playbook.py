"""Plans the repair command of a plugin that reports CRITICAL."""

from collections.abc import Iterator

from autoops.base.playbook import NoAction, Plan
from autoops.config.base import RepairPolicy
from autoops.context import Context
from autoops.model import Finding, Status
from autoops.tools.plugins.actions import RunRepairCommand


def generate_plans(ctx: Context, finding: Finding) -> Iterator[Plan | NoAction]:
    plugin = next((p for p in ctx.config.plugins if p.name == finding.subject), None)
    if not plugin or not plugin.repair_command:
        yield NoAction("it has no repair_command")
    elif plugin.repair is RepairPolicy.NEVER:
        yield NoAction('it has repair = "never"')
    elif finding.severity is not Status.CRITICAL:
        yield NoAction("its repair command is run only when it reports CRITICAL")
    else:
        approval_reason = 'it has repair = "ask"' if plugin.repair is RepairPolicy.ASK else ""
        yield Plan(RunRepairCommand(plugin.name), approval_reason)
