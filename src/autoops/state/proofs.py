"""The latest scored drill of each service and fault. A current pass proves the repair."""

import json
import zlib

from msgspec.structs import fields

from autoops.codec import to_builtins
from autoops.config.drills import ServiceFaultName
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.state.drill_results import DrillResult
from autoops.units import DAY, Duration

KILL_SERVICE, HANG_SERVICE, BREAK_CONFIG = SERVICE_FAULTS = tuple(ServiceFaultName)
MAX_AGE = Duration(30 * DAY)

_KEY_PREFIX = "drill:proof:"
_IGNORED_SETTINGS = ("repair", "rollback", "drill")


class Proof(FrozenStruct, frozen=True):
    """A scored drill, passed or not. Unlike the history, it is never pruned."""

    result: DrillResult
    settings_digest: str


def compute_settings_digest(service: ServiceConfig) -> str:
    """Return a checksum of the settings that a drill tests, which reveals no secret among them.

    Defaults are omitted, so that a new key in a later release invalidates no proof.
    """
    defaults = ServiceConfig(service.name)
    settings = {
        field.name: value
        for field in fields(service)
        if field.name not in _IGNORED_SETTINGS
        and (value := getattr(service, field.name)) != getattr(defaults, field.name)
    }
    return f"{zlib.crc32(json.dumps(to_builtins(settings), sort_keys=True).encode()):08x}"


def record_proof(ctx: Context, result: DrillResult, settings_digest: str) -> None:
    """Replace the proof of `result.service`, unless the drill was not scored."""
    if result.service and result.is_scored:
        key = _get_key(result.service, result.fault)
        ctx.store.key_value.put(key, Proof(result, settings_digest))


def get_proof(ctx: Context, service_name: str, fault: str) -> Proof | None:
    return ctx.store.key_value.get(_get_key(service_name, fault), Proof)


def list_proofs(ctx: Context) -> list[Proof]:
    return list(ctx.store.key_value.get_by_prefix(_KEY_PREFIX, Proof).values())


def describe_proof_gap(ctx: Context, service: ServiceConfig, fault: str) -> str:
    """Return why `service` has no current proof for `fault`, or "" if it has one."""
    if not (proof := get_proof(ctx, service.name, fault)):
        return f"{fault} was never drilled on {service.name}"
    if proof.result.is_failure:
        return f"the last {fault} drill on {service.name} failed"
    if proof.settings_digest != compute_settings_digest(service):
        return f"the settings of {service.name} changed after its {fault} drill"
    if not is_recent(ctx, proof.result.at):
        return f"the last {fault} drill on {service.name} was not within the last {MAX_AGE}"
    return ""


def is_recent(ctx: Context, tested_at: float) -> bool:
    # A date far in the future means that the clock was wrong, so the age is unknown.
    return -DAY <= ctx.now().wall - tested_at <= MAX_AGE


def _get_key(service_name: str, fault: str) -> str:
    return f"{_KEY_PREFIX}{fault}:{service_name}"
