"""The daemon loop while the wall clock is stepped forward and backward."""

from msgspec.structs import replace

from autoops.daemon import runner
from autoops.host.clock import Clock
from autoops.model import IncidentState
from autoops.units import DAY, Timestamp
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.system.survival.workload import WorkloadFixture, count_lines


class SteppedClock(Clock):
    offset_s = 0

    def now(self):
        instant = super().now()
        return replace(instant, wall=Timestamp(instant.wall + self.offset_s))


def test_clock_step_during_incident_does_not_affect_repair(instance, receiver):
    workload = WorkloadFixture(instance, receiver, build_checks_config("services"))
    clock = SteppedClock()

    def get_incident_states():
        return [incident.state for incident in instance.list_incidents("worker")]

    with runner.ensure_loop_running(instance.open_context(clock=clock)):
        for incident_count, offset_days in enumerate((400, -4000), start=1):
            wait_until(workload.list_workers)
            workload.kill_worker()
            wait_until(lambda: len(get_incident_states()) == incident_count)  # noqa: B023
            clock.offset_s = offset_days * DAY
            wait_until(lambda: set(get_incident_states()) == {IncidentState.RESOLVED})

    assert count_lines(workload.start_log) == 3
    alert_text = "".join(message["message"] for message in receiver.messages)
    assert all(incident.id in alert_text for incident in instance.list_incidents("worker"))
