import pytest

from autoops.host.services import ServicePhase, ServiceState
from autoops.model import ActionEffect, ActionStatus, AuditEntry, Target
from autoops.tools.services.history import ServiceHistory, find_external_restart


@pytest.mark.parametrize(
    ("result", "duration_s", "is_external"),
    [(ActionStatus.STARTED, 0, False), (ActionStatus.DONE, 7, False), (ActionStatus.DONE, 2, True)],
)
def test_find_external_restart_omits_second_start_within_one_action(
    instance, clock, result, duration_s, is_external
):
    ctx = instance.open_context("", clock=clock)
    fields = ("cli", "start", ActionEffect.DISRUPTIVE, (Target.for_service("shop"),), "", "")
    ctx.store.audit_log.add(AuditEntry("a", ctx.now(), *fields, result, duration_s=duration_s))
    clock.sleep(1)
    history = ServiceHistory("db", ctx.now())
    clock.sleep(5)
    state = ServiceState(ServicePhase.RUNNING, run_id="web", started_at=ctx.now().wall)
    assert bool(find_external_restart(ctx, "shop", history, state, state)) is is_external
