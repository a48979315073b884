"""The order of unattended drills, and the limits on a model's drill of a service."""

from contextlib import nullcontext

import pytest

from autoops.agents import redteam
from autoops.claude import lead
from autoops.config.drills import DrillScope, ServiceFaultName
from autoops.model import Cycle
from autoops.skills.drills import runner, selection, setup
from autoops.state import proofs
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.faults.base import DrillSkippedError
from autoops.tools.faults.registry import FAULTS
from autoops.units import DAY, HOUR
from tests.support.clock import FakeClock

KILL = "kill_service"


def build_config(start="* * * * *", service_keys=""):
    tables = (f'[[service]]\nname = "{name}"\ndrill = true\n' for name in ("web", "db"))
    return (
        f'[drills]\nservice_faults = ["{KILL}"]\nwindow = {{ start = "{start}", for = "1h" }}\n'
        f'[[service]]\nname = "mail"\n{"".join(tables)}{service_keys}'
    )


@pytest.fixture
def ctx(instance, monkeypatch):
    """Return a context in which every drill is safe, which needs a service manager otherwise."""
    monkeypatch.setattr(setup, "plan_drill", lambda *_, **__: None)
    return instance.open_context(build_config(), clock=FakeClock())


def record_drill(ctx, name, outcome=DrillOutcome.PASSED):
    result = DrillResult(ctx.now().wall, KILL, "host", outcome, id="a1", service=name)
    ctx.store.records.add(result)
    proofs.record_proof(ctx, result, proofs.compute_settings_digest(ctx.config.find_service(name)))
    ctx.clock.sleep(HOUR)


def test_choose_fault_rotates_from_oldest(ctx):
    faults = []

    for _ in range(2 * len(FAULTS)):
        faults.append(selection.choose_fault(ctx, DrillScope.CANARY))
        ctx.store.records.add(
            DrillResult(ctx.now().wall, faults[-1], "canary", DrillOutcome.MISSED)
        )
        ctx.clock.sleep(HOUR)

    assert sorted(faults[: len(FAULTS)]) == sorted(FAULTS)
    assert faults[: len(FAULTS)] == faults[len(FAULTS) :]


def test_choose_service_drill_prefers_missing_then_oldest_proof(instance, ctx):
    record_drill(ctx, "web")
    assert selection.choose_service_drill(ctx) == (KILL, "db")
    record_drill(ctx, "db")
    assert selection.choose_service_drill(ctx) == (KILL, "web")

    ctx = instance.open_context(build_config(service_keys='backoff = "2s"'), clock=ctx.clock)

    assert selection.choose_service_drill(ctx) == (KILL, "db")


@pytest.mark.parametrize(
    "outcome", [DrillOutcome.UNREPAIRED, DrillOutcome.ABORTED, DrillOutcome.SKIPPED]
)
def test_choose_service_drill_without_pass_retries_daily(ctx, outcome):
    names = []

    for _ in range(2 * DAY // HOUR):
        names.append(name := selection.choose_service_drill(ctx)[1])
        record_drill(ctx, name, outcome if name == "web" else DrillOutcome.PASSED)

    assert [index for index, name in enumerate(names) if name == "web"] == [0, 24]


def test_claude_cycle_with_due_service_drill_runs_it_by_rules(ctx, monkeypatch):
    def run_drills(ctx, faults, scope, service_name):
        return [
            DrillResult(ctx.now().wall, faults[0], scope, DrillOutcome.PASSED, service=service_name)
        ]

    monkeypatch.setattr(lead, "ensure_loop_running", nullcontext)
    monkeypatch.setattr(lead, "_run_lead_session", lambda *_: pytest.fail("Claude was called"))
    monkeypatch.setattr(runner, "_wait_for_daemon", lambda _: None)
    monkeypatch.setattr(runner, "run_drills", run_drills)
    record_drill(ctx, "web")

    result = lead.lead_cycle(ctx, Cycle.REDTEAM)

    assert result.lead == "rules"
    assert [drill.title for drill in result.steps["random-attack"].drills] == [f"{KILL} on db"]


@pytest.mark.parametrize(
    ("start", "fault", "expected_error"),
    [
        ("0 0 29 2 *", KILL, r"only within drills\.window"),
        ("* * * * *", "hang_service", "service_faults does not list hang_service"),
        ("* * * * *", KILL, "needs continuous monitoring"),
    ],
)
def test_drill_service_by_model_outside_limits_is_refused(instance, start, fault, expected_error):
    arguments = redteam.DrillServiceArguments(ServiceFaultName(fault), "web")

    with pytest.raises(DrillSkippedError, match=expected_error):
        redteam.drill_service.run(instance.open_context(build_config(start)), arguments)
