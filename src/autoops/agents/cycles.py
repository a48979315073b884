"""The ordered steps of the four cycles, for both the rule-based Lead and Claude."""

from typing import NamedTuple

from autoops.agents.tool import Role
from autoops.model import Cycle


class CycleStep(NamedTuple):
    role: Role
    tools: tuple[str, ...]
    purpose: str


_CHECK_STEP = CycleStep(Role.MONITOR, ("check-host",), "check the host")
_RESPOND_STEP = CycleStep(
    Role.INCIDENT, ("respond",), "apply the allowed repairs, and escalate the rest"
)

CYCLE_STEPS = {
    Cycle.MONITORING: (_CHECK_STEP, _RESPOND_STEP),
    Cycle.DAILY_OPS: (
        CycleStep(
            Role.OPS,
            ("backup", "cleanup-logs", "cleanup-temp", "generate-report"),
            "back up first, then clean, then report",
        ),
    ),
    Cycle.INFRA: (
        CycleStep(
            Role.INFRA,
            ("manage-services", "check-updates", "check-firewall"),
            "review services, updates and the firewall",
        ),
        _RESPOND_STEP,
    ),
    Cycle.REDTEAM: (
        CycleStep(Role.REDTEAM, ("random-attack",), "inject one fault"),
        _CHECK_STEP,
        _RESPOND_STEP,
        CycleStep(Role.REDTEAM, ("cleanup-attack",), "remove the fault and score the drill"),
    ),
}
