"""A bug in a check, an action or a thread is reported at once."""

import pytest

from autoops.daemon import runner
from autoops.model import IncidentState, Status
from autoops.skills.infra_review import command_services
from autoops.skills.monitoring import check_runner
from autoops.state import internal_errors
from autoops.tools.self_check.check import SelfCheck
from autoops.tools.services.actions.start_command import StartCommand
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until


def raise_attribute_error(*_):
    raise AttributeError("module 'os' has no attribute 'example'")


def test_bug_in_check_opens_incident_without_delay(instance, clock, monkeypatch):
    ctx = instance.open_context(build_checks_config(), clock=clock)
    monkeypatch.setattr(SelfCheck, "_check_store", raise_attribute_error)
    check_runner.run_checks(ctx, ["self"])
    [incident] = instance.list_incidents()
    assert (incident.finding.kind, incident.finding.severity) == ("internal_error", Status.UNKNOWN)
    assert incident.finding.evidence["origin"].startswith("autoops.tools.self_check.check:")


def test_intermittent_bug_in_check_is_one_incident(instance, clock, monkeypatch):
    ctx = instance.open_context(build_checks_config(), clock=clock)
    for _ in range(3):
        with monkeypatch.context() as patch:
            patch.setattr(SelfCheck, "_check_store", raise_attribute_error)
            check_runner.run_checks(ctx, ["self"])
        clock.sleep(5)
        check_runner.run_checks(ctx, ["self"])
    assert [incident.state is IncidentState.RESOLVED for incident in instance.list_incidents()] == [
        False
    ]


@pytest.mark.parametrize(
    ("owner", "name"), [(StartCommand, "apply"), (command_services, "start_commands")]
)
def test_bug_in_action_or_task_reaches_receiver(instance, receiver, monkeypatch, owner, name):
    service = '[[service]]\nname = "worker"\ncommand = ["worker"]\n'
    ctx = instance.open_context(
        f'{build_checks_config()}{service}[notify]\nurls = ["{receiver.url}"]\n'
    )
    monkeypatch.setattr(StartCommand, "check_preconditions", lambda *_: None)
    monkeypatch.setattr(owner, name, raise_attribute_error)
    with runner.ensure_loop_running(ctx):
        [message] = wait_until(lambda: receiver.messages)
    assert "internal error: AttributeError" in message["message"]
    assert instance.run_json("status")["status"] != "OK"


def test_internal_error_finding_expires_after_report_duration(instance, clock):
    ctx = instance.open_context(build_checks_config(), clock=clock)
    internal_errors.record_if_internal(ctx, "start worker", OSError("the disk failed"))
    assert SelfCheck(ctx).run_check().status is Status.OK
    internal_errors.record_if_internal(ctx, "start worker", KeyError("pid"))
    assert SelfCheck(ctx).run_check().status is Status.WARNING
    clock.sleep(internal_errors.REPORT_DURATION_S)
    assert SelfCheck(ctx).run_check().status is Status.OK
