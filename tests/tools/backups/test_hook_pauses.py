import pytest

from autoops.config.services import ServiceConfig
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import CheckReport
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.state import pauses
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.backups import hook_pauses
from autoops.tools.services.evaluation import create_failure


def build_finding(name, kind, phase, cause, **evidence):
    state = ServiceState(ServicePhase(phase))
    service = ServiceConfig(name)
    return create_failure(service, state, kind, cause, ServiceEvidence(**evidence)).finding


def build_report(*findings):
    return CheckReport("services", "", findings, details={"services": []})


@pytest.fixture
def ctx(job, clock):
    job.configure("".join(f'[[service]]\nname = "{name}"\n' for name in ("app", "proxy", "other")))
    return job.create_context(clock)


@pytest.mark.parametrize(
    ("kind", "phase", "cause", "evidence", "is_spared"),
    [
        ("stopped", "stopped", "was stopped", {}, True),
        ("hung", "running", "is frozen", {"frozen": True}, True),
        ("crashed", "crashed", "was killed by SIGTERM", {}, True),
        ("crashed", "crashed", "exited with code 0", {}, True),
        ("crashed", "crashed", "ended", {}, True),
        ("crashed", "crashed", "exited with code 1", {}, False),
        ("crashed", "crashed", "was killed by SIGKILL", {}, False),
        ("crashed", "crashed", "was killed for lack of memory", {}, False),
        ("crashed", "recovering", "exited with code 0", {"restart_count": 5}, False),
        ("hung", "running", "is running, but requests fail", {}, False),
        ("probe_error", "running", "fails its probe", {}, False),
    ],
)
def test_before_command_spares_only_clean_stop(
    ctx, monkeypatch, kind, phase, cause, evidence, is_spared
):
    report = build_report(build_finding("app", kind, phase, cause, **evidence))
    monkeypatch.setattr(hook_pauses, "_check_services", lambda _: report)
    with hook_pauses.pause_stopped_services(ctx, ctx.config.backups[0]):
        detector = IncidentDetector(ctx.store, "services")
        assert len(detector.update_incidents(ctx, report, ctx.now())) == (not is_spared)
    assert [pause.subject for pause in pauses.list_active(ctx)] == ["app"] * is_spared


def test_after_command_allows_slow_start_but_no_lasting_stop(ctx, clock, monkeypatch):
    stopped = build_finding("app", "stopped", "stopped", "was stopped", affected=["proxy"])
    starting = build_finding("app", "unavailable", "running", "has been unavailable")
    monkeypatch.setattr(hook_pauses, "_check_services", lambda _: build_report(stopped))
    with hook_pauses.pause_stopped_services(ctx, ctx.config.backups[0]):
        pass
    assert {pause.subject for pause in pauses.list_active(ctx)} == {"app", "proxy"}
    hook_pauses.resume_services(ctx, "site")
    clock.sleep(15)
    assert pauses.get_finding_pause_reason(ctx, starting)
    assert not pauses.get_finding_pause_reason(ctx, stopped)
    clock.sleep(ctx.config.services[0].start_timeout)
    assert not pauses.get_finding_pause_reason(ctx, starting)
