import pytest
from msgspec.structs import replace

from autoops.config.base import RepairPolicy
from autoops.config.services import ServiceConfig
from autoops.state import proofs
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.units import DAY, Duration
from tests.support.clock import FakeClock

SERVICE = ServiceConfig("shop", probe="http://127.0.0.1:8000/", drill=True)


def has_current_proof(ctx, service, fault):
    return not proofs.describe_proof_gap(ctx, service, fault)


@pytest.fixture
def ctx(instance):
    ctx = instance.open_context("", clock=FakeClock())
    record_drill(ctx, DrillOutcome.PASSED)
    return ctx


def record_drill(ctx, outcome):
    result = DrillResult(ctx.now().wall, "kill_service", "host", outcome, service="shop")
    proofs.record_proof(ctx, result, proofs.compute_settings_digest(SERVICE))


def test_proof_after_30_days_expires(ctx):
    ctx.clock.sleep(30 * DAY)
    assert has_current_proof(ctx, SERVICE, "kill_service")
    assert not has_current_proof(ctx, SERVICE, "hang_service")

    ctx.clock.sleep(1)
    assert not has_current_proof(ctx, SERVICE, "kill_service")


@pytest.mark.parametrize(
    ("changes", "is_current"),
    [
        ({"repair": RepairPolicy.ASK, "drill": False}, True),
        ({"probe": None}, False),
        ({"stop_timeout": Duration(11)}, False),
    ],
)
def test_proof_after_settings_change_is_current_only_for_policy_keys(ctx, changes, is_current):
    assert has_current_proof(ctx, replace(SERVICE, **changes), "kill_service") is is_current


@pytest.mark.parametrize("outcome", DrillOutcome)
def test_proof_after_later_drill_is_revoked_only_by_failure(ctx, outcome):
    record_drill(ctx, outcome)

    is_failure = outcome in (DrillOutcome.MISSED, DrillOutcome.UNREPAIRED)
    assert has_current_proof(ctx, SERVICE, "kill_service") is not is_failure
