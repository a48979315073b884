"""The policy `"proven"`: a repair is automatic while its drill has a current pass."""

from autoops.config.base import RepairPolicy
from autoops.config.services import RestartTrigger, ServiceConfig
from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.state import proofs
from autoops.units import DAY, Timestamp

EXPIRY_WARNING_S = 7 * DAY

_REPAIR_BY_FAULT: dict[str, str] = {
    proofs.KILL_SERVICE: "restart after a crash",
    proofs.HANG_SERVICE: "restart after a hang",
    proofs.BREAK_CONFIG: "rollback",
}
_AUTOMATIC_POLICIES = {RepairPolicy.AUTO, RepairPolicy.PROVEN}


class ProvenRepair(FrozenStruct, frozen=True):
    """A repair whose automation depends on a proof."""

    service: str
    fault: str
    summary: str
    expires_at: Timestamp | None
    """None if there is no current proof, so that the repair needs approval."""
    advice: str
    """How to get or renew the proof. Empty while it lasts for more than `EXPIRY_WARNING_S`."""


def describe_missing_proof(ctx: Context, service: ServiceConfig, fault: str | None) -> str:
    """Return why `"proven"` requires approval for the repair that `fault` tests, or "".

    `fault` is None for a repair that no drill tests.
    """
    if not (key := _find_proven_key(service, fault)):
        return ""
    policy = f'{service.name} has {key} = "proven"'
    if not fault:
        return f"{policy}, and no drill tests this repair"
    if not (gap := proofs.describe_proof_gap(ctx, service, fault)):
        return ""
    return f"{policy}, and {gap}; once it works again, {_format_advice(service, fault)}"


def is_automatic(ctx: Context, service: ServiceConfig, fault: str) -> bool:
    """Return whether the policies of `service` now allow the repair of `fault` without approval."""
    return allows_automation(service, fault) and not describe_missing_proof(ctx, service, fault)


def allows_automation(service: ServiceConfig, fault: str) -> bool:
    """Return whether the repair of `fault` is automatic, or would be with a current proof."""
    return set(_get_policies(service, fault).values()) <= _AUTOMATIC_POLICIES


def list_proven_repairs(ctx: Context) -> list[ProvenRepair]:
    return [
        _build_proven_repair(ctx, service, fault)
        for service in ctx.config.services
        for fault in proofs.SERVICE_FAULTS
        if _find_proven_key(service, fault)
        and allows_automation(service, fault)
        and _is_repair_enabled(service, fault)
    ]


def _get_policies(service: ServiceConfig, fault: str | None) -> dict[str, RepairPolicy]:
    """Return, by key, the policies that apply to the repair of `fault`."""
    if fault == proofs.BREAK_CONFIG:
        return {"rollback": service.rollback, "repair": service.repair}
    return {"repair": service.repair}


def _find_proven_key(service: ServiceConfig, fault: str | None) -> str | None:
    policies = _get_policies(service, fault)
    return next((key for key, policy in policies.items() if policy is RepairPolicy.PROVEN), None)


def _is_repair_enabled(service: ServiceConfig, fault: str) -> bool:
    if fault == proofs.KILL_SERVICE:
        return RestartTrigger.CRASHED in service.restart_on or service.restart_stopped
    return fault == proofs.BREAK_CONFIG or RestartTrigger.HUNG in service.restart_on


def _build_proven_repair(ctx: Context, service: ServiceConfig, fault: str) -> ProvenRepair:
    repair = f"{service.name}: a {_REPAIR_BY_FAULT[fault]}"
    advice = _format_advice(service, fault)
    if gap := proofs.describe_proof_gap(ctx, service, fault):
        summary = f"{repair} needs approval, because {gap}"
        return ProvenRepair(service.name, fault, summary, None, advice)
    proof = proofs.get_proof(ctx, service.name, fault)
    assert proof
    expires_at = Timestamp(proof.result.at + proofs.MAX_AGE)
    summary = f"{repair} is automatic until {expires_at.to_local_datetime():%Y-%m-%d %H:%M}"
    is_expiring = expires_at - ctx.now().wall <= EXPIRY_WARNING_S
    return ProvenRepair(service.name, fault, summary, expires_at, advice if is_expiring else "")


def _format_advice(service: ServiceConfig, fault: str) -> str:
    missing_keys = [] if service.drill else ["drill = true"]
    if fault == proofs.HANG_SERVICE and not service.has_probe:
        missing_keys.append("a probe")
    prerequisite = f"set {' and '.join(missing_keys)}, then " if missing_keys else ""
    name = f'"{service.name}"' if " " in service.name else service.name
    return f"{prerequisite}run `autoops drill {fault} --service {name}`"
