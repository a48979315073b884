"""The policy "proven", from the playbook to the guard, on real `command` services."""

import pytest

from autoops import guard
from autoops.base.playbook import Plan
from autoops.config.drills import DrillScope
from autoops.errors import AutoopsError, ConfigError
from autoops.incidents import lifecycle
from autoops.model import ActionStatus, Finding, IncidentState, Status, Target
from autoops.reporting import metrics
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner
from autoops.state import drill_lease, proofs, proven_repairs
from autoops.state.drill_lease import DrillLease, ServiceDrill
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services import playbook
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from autoops.tools.services.config_versions import ConfigEdit
from autoops.units import DAY
from tests.support.clock import FakeClock
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.tools.services import support

KILL, HANG, BREAK = proofs.SERVICE_FAULTS
SERVICE_TABLE = '[[service]]\nname = "web"\nconfig = ["web.conf"]\n'
PROVEN_TABLE = f'{SERVICE_TABLE}repair = "proven"\ndrill = true\n'


def record_drill(ctx, fault, outcome=DrillOutcome.PASSED):
    result = DrillResult(ctx.now().wall, fault, "host", outcome, service="web")
    proofs.record_proof(ctx, result, proofs.compute_settings_digest(ctx.config.services[0]))


def build_finding(kind):
    evidence = ServiceEvidence(state="crashed" if kind == "crashed" else "running")
    return evidence.add_to_finding(Finding("services", "web", kind, Status.CRITICAL, "web fails"))


def open_crash_incident(instance):
    ctx = support.start_services(
        instance, support.build_service_table("web", repair="proven", drill=True)
    )
    support.kill_service(ctx, "web")
    wait_until(lambda: check_runner.run_checks(ctx, ["services"])[0].findings)
    return ctx, ctx.store.incidents.list_unresolved()[0].id


def respond(ctx, incident_id):
    responder.respond_to_incident(ctx, incident_id)
    return ctx.store.incidents.list_unresolved()[0]


@pytest.mark.parametrize(
    ("passed_faults", "expected_kinds"),
    [
        ((), []),
        ((KILL,), ["crashed"]),
        ((HANG,), ["hung"]),
        ((BREAK,), []),
        ((KILL, HANG, BREAK), ["crashed", "hung"]),
    ],
)
def test_restart_is_automatic_only_for_drilled_failure(instance, passed_faults, expected_kinds):
    kinds = ["crashed", "hung", "probe_error", "memory_limit", "cpu_limit"]
    ctx = instance.open_context(
        '[[service]]\nname = "web"\nrepair = "proven"\n'
        'restart_on = ["crashed", "hung", "probe_error"]'
    )
    for fault in passed_faults:
        record_drill(ctx, fault)

    plans = {kind: support.list_plans(ctx, build_finding(kind))[0] for kind in kinds}

    assert [kind for kind in kinds if not plans[kind].approval_reason] == expected_kinds
    disk_plan = playbook.plan_restart(ctx, ctx.config.services[0], RestartCause.DELETED_FILE)
    assert "no drill tests this repair" in disk_plan.approval_reason


@pytest.mark.parametrize(
    ("repair", "rollback", "passed_faults", "expected_plans"),
    [
        ("proven", "auto", (), ["ask put-config"]),
        ("proven", "auto", (KILL,), ["restart-service", "ask put-config"]),
        ("proven", "auto", (BREAK,), ["restart-service", "put-config"]),
        ("proven", "ask", (KILL, BREAK), ["restart-service", "ask put-config"]),
        ("auto", "proven", (), ["restart-service", "ask put-config"]),
        ("auto", "proven", (BREAK,), ["restart-service", "put-config"]),
        ("ask", "proven", (KILL, BREAK), ["ask put-config"]),
    ],
)
def test_rollback_is_automatic_only_if_both_policies_allow(
    instance, repair, rollback, passed_faults, expected_plans
):
    ctx = instance.open_context(f'{SERVICE_TABLE}repair = "{repair}"\nrollback = "{rollback}"')
    for fault in passed_faults:
        record_drill(ctx, fault)
    edit = ConfigEdit("good", "edited", ("/etc/web.conf",), "+typo")

    *plans, _ = support.list_plans(ctx, edit.mark_as_cause(build_finding("crashed")))

    assert ["ask " * bool(p.approval_reason) + p.action.name for p in plans] == expected_plans
    assert not any(p.action.describe_missing_proof(ctx) for p in plans if not p.approval_reason)


def test_proof_over_30_days_warns_and_then_expires(instance):
    ctx = instance.open_context(f'{PROVEN_TABLE}restart_on = ["crashed"]', clock=FakeClock())
    record_drill(ctx, KILL)
    states = []

    for day_count in (22, 2, 7):
        ctx.clock.sleep(day_count * DAY)
        [repair] = proven_repairs.list_proven_repairs(ctx)
        [plan] = support.list_plans(ctx, build_finding("crashed"))
        states.append((bool(repair.advice), bool(repair.expires_at), bool(plan.approval_reason)))

    assert states == [(False, True, False), (True, True, False), (True, False, True)]
    assert "run `autoops drill kill_service --service web`" in plan.approval_reason
    assert "autoops_unproven_repairs 1.0" in metrics.render(ctx)


def test_status_without_drill_consent_names_missing_keys(instance):
    instance.write_config(f'{SERVICE_TABLE}repair = "Proven"')

    repairs = instance.run_json("status", exit_code=None)["proven_repairs"]

    assert [repair["advice"] for repair in repairs] == [
        "set drill = true, then run `autoops drill kill_service --service web`",
        "set drill = true and a probe, then run `autoops drill hang_service --service web`",
    ]


@pytest.mark.parametrize(
    ("toml", "expected_error"),
    [
        ('[[check]]\nname = "raid"\ncommand = ["x"]\nrepair = "proven"', "applies only to a"),
        ('[[service]]\nname = "web"\nrollback = "proven"', "rollback needs the files"),
    ],
)
def test_proven_without_possible_drill_is_rejected(instance, toml, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        instance.open_context(toml)


@requires_linux("it runs sleep and sends SIGKILL")
def test_pending_plan_after_proof_becomes_current_is_applied(instance):
    ctx, incident_id = open_crash_incident(instance)
    incident = respond(ctx, incident_id)
    assert incident.state is IncidentState.AWAITING_APPROVAL
    with pytest.raises(AutoopsError, match="never drilled"):
        responder.execute_plan(ctx, incident_id, incident.pending_plan.id)
    assert respond(ctx, incident_id).state_changed_at == incident.state_changed_at

    record_drill(ctx, KILL)

    assert respond(ctx, incident_id).state is IncidentState.VERIFYING
    assert support.get_pid(ctx, "web")


@requires_linux("it runs sleep and sends SIGKILL")
def test_guard_after_proof_is_revoked_rejects_planned_restart(instance):
    ctx, incident_id = open_crash_incident(instance)
    [incident] = ctx.store.incidents.list_unresolved()
    record_drill(ctx, KILL)
    [plan] = support.list_plans(ctx, incident.finding)
    assert plan == Plan(RestartService("web", RestartCause.DOWN))

    record_drill(ctx, KILL, DrillOutcome.UNREPAIRED)

    assert guard.execute_action(ctx, plan.action, "", incident).result is ActionStatus.DEFERRED
    assert guard.execute_action(ctx, RestartService("web"), "").result is ActionStatus.REFUSED
    assert "drill on web failed" in respond(ctx, incident_id).note
    assert responder.approve_plan(support.as_operator(ctx), incident_id).result is ActionStatus.DONE


def test_drill_approves_unproven_restart_only_of_own_targets(instance):
    policies = {"db": "proven", "app": "proven", "mail": "ask", "other": "proven"}
    ctx = instance.open_context(
        "".join(f'[[service]]\nname = "{n}"\nrepair = "{p}"\n' for n, p in policies.items())
    )
    lease = DrillLease(
        "a123456789",
        KILL,
        DrillScope.HOST,
        ctx.now(),
        600,
        None,
        targets=tuple(map(Target.for_service, ("db", "app", "mail"))),
        service_drill=ServiceDrill("db", "", ("app", "mail")),
    )
    drill_lease.save_lease(ctx, lease)
    incident = lifecycle.open_incident(build_finding("crashed"), ctx.now(), lease.id)

    approved_names = [
        name
        for name in policies
        if guard.is_approved_by_drill(ctx, RestartService(name, RestartCause.DOWN), incident)
    ]

    assert approved_names == ["db", "app"]
