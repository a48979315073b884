"""Real services in the Service Control Manager."""

from contextlib import closing

import psutil
import pytest

from autoops.errors import HostError
from autoops.host import services
from autoops.host.services import ServiceManager, ServicePhase, ServiceWatcher
from autoops.model import IncidentState
from tests.host.windows.service_support import modifies_host
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_windows
from tests.support.polling import wait_until

pytestmark = [requires_windows, modifies_host]


def build_service_config(name):
    return f'{build_checks_config("services")}[[service]]\nname = "{name}"\nstable_for = "500ms"\n'


def test_run_restarts_killed_service_but_not_stopped_service(instance, create_service):
    service = create_service()
    service.start()
    instance.write_config(build_service_config(service.name.upper()))
    instance.start_daemon()

    killed_pid = service.kill()

    wait_until(lambda: [i.state for i in instance.list_incidents()] == [IncidentState.RESOLVED])
    assert instance.list_incidents()[0].finding.kind == "crashed"
    assert service.wait_for_phase(ServicePhase.RUNNING).pid != killed_pid

    ServiceManager().stop(service.name, 60)

    wait_until(
        lambda: (
            ("stopped", IncidentState.ESCALATED)
            in [(i.finding.kind, i.state) for i in instance.list_incidents()]
        )
    )
    assert service.get_state().phase is ServicePhase.STOPPED


def test_cycle_restarts_previously_crashed_service(instance, create_service):
    service = create_service()
    service.start()
    service.kill()
    assert service.wait_for_phase(ServicePhase.CRASHED).cause == "ended unexpectedly"
    instance.write_config(build_service_config(service.name))

    instance.run_cli("cycle", "monitoring")

    assert service.wait_for_phase(ServicePhase.RUNNING).pid


def test_slow_start_is_starting_and_failed_start_reports_code(create_service):
    service = create_service()
    slow_flag_file = service.set_flag("slow")
    service.set_flag("broken")

    ServiceManager().start(service.name, 0)

    assert service.get_state().phase is ServicePhase.STARTING
    slow_flag_file.unlink()
    assert service.wait_for_phase(ServicePhase.CRASHED).cause.startswith(
        ("stopped with its own error 42", "ended")
    )


def test_service_watcher_reports_each_state_change(create_service):
    service, notified_names = create_service(), []
    with closing(ServiceWatcher([service.name], notified_names.append)) as watcher:
        wait_until(lambda: watcher.is_subscribed)
        service.start()
        wait_until(lambda: service.name in notified_names)
        notified_names.clear()

        service.kill()

        wait_until(lambda: service.name in notified_names)


def test_restart_continues_after_timeout_without_stopped_phase(create_service):
    service = create_service()
    previous_state, phases = service.start(), set()

    ServiceManager().restart(service.name, 0)

    def get_state_if_running():
        phases.add((state := service.get_state()).phase)
        return state.phase is ServicePhase.RUNNING and state

    assert wait_until(get_state_if_running).run_id != previous_state.run_id
    assert phases <= {ServicePhase.STOPPING, ServicePhase.STARTING, ServicePhase.RUNNING}


def test_restart_with_event_name_conflict_succeeds(create_service):
    import win32event

    service = create_service()
    previous_state = service.start()
    mutex = win32event.CreateMutex(
        None, False, f"Global\\autoops-restarting-{service.name.lower()}"
    )

    ServiceManager().restart(service.name, 60)

    assert service.wait_for_phase(ServicePhase.RUNNING).run_id != previous_state.run_id
    mutex.Close()


def test_restart_kills_service_that_ignores_stop(create_service):
    service = create_service()
    previous_state = service.start()
    service.set_flag("ignore_stop")

    ServiceManager().restart(service.name, 60, kill_after_s=0.3)

    assert service.wait_for_phase(ServicePhase.RUNNING).run_id != previous_state.run_id
    assert (
        not psutil.pid_exists(previous_state.pid) or service.get_state().pid == previous_state.pid
    )


def test_lookup_ignores_case_and_suggests_key_name(create_service):
    service, manager = create_service(), ServiceManager()

    assert manager.get_state(service.name.lower()).names == (service.name,)
    state = manager.get_state(f"The {service.name} service")
    assert state.cause == f'is a display name: write "{service.name}"'
    assert manager.get_state("no/such").phase is ServicePhase.MISSING
    assert services.is_same_service(service.name.upper(), service.name)
    with pytest.raises(HostError, match="no such service"):
        manager.start("no-such-service", 0)


def test_disable_sets_manual_start_type(create_service):
    service, manager = create_service(), ServiceManager()

    manager.enable(service.name)
    assert manager.is_enabled(service.name)
    manager.disable(service.name)

    assert not manager.is_enabled(service.name)
    assert service.get_state().phase is ServicePhase.STOPPED
