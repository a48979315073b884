"""A `command` service is renamed or removed while it runs."""

import pytest

from autoops.host.process_identity import get_identity
from autoops.model import ActionStatus
from autoops.skills.infra_review import services
from tests.support.platforms import requires_linux
from tests.tools.services.support import (
    SLEEP_COMMAND,
    as_operator,
    build_service_table,
    create_command_backend,
    get_pid,
    run_services_check,
    start_services,
)

pytestmark = requires_linux("the services run `sleep`")


def test_renamed_service_keeps_its_process_and_output_file(instance):
    pid = get_pid(start_services(instance, build_service_table("worker")), "worker")
    ctx = start_services(instance, build_service_table("queue"))
    assert get_pid(ctx, "queue") == pid
    assert [
        path.name for path in create_command_backend(ctx, "queue").output_path.parent.iterdir()
    ] == ["queue.log"]
    assert not run_services_check(ctx).findings
    assert services.manage_service(as_operator(ctx), "queue", "stop").result is ActionStatus.DONE
    assert not get_identity(pid)


def test_renamed_service_with_new_environment_replaces_the_old_process(instance):
    pid = get_pid(start_services(instance, build_service_table("worker")), "worker")
    ctx = start_services(instance, build_service_table("queue") + 'env = { LEVEL = "debug" }\n')
    assert not get_identity(pid)
    assert get_identity(get_pid(ctx, "queue"))


def test_removed_service_is_reported_until_operator_stops_it(instance):
    pid = get_pid(start_services(instance, build_service_table("worker")), "worker")
    ctx = start_services(instance, build_service_table("other", [*SLEEP_COMMAND, "1"]))
    [finding] = run_services_check(ctx).findings
    assert (finding.subject, finding.kind) == ("worker", "unlisted_command")
    assert services.manage_service(ctx, "worker", "stop").result is ActionStatus.REFUSED
    assert get_identity(pid)
    instance.run_cli("tool", "manage-services", "stop", "worker")
    assert not get_identity(pid)
    assert not run_services_check(ctx).findings
    assert (instance.home.logs_dir / "services" / "worker.log").exists()


@pytest.mark.parametrize(("stopped_name", "other_name"), [("worker", "queue"), ("queue", "worker")])
def test_reused_name_does_not_share_processes_with_the_renamed_service(
    instance, monkeypatch, stopped_name, other_name
):
    monkeypatch.setattr("autoops.host.linux.scopes.has_systemd", lambda: False)
    start_services(instance, build_service_table("worker"))
    start_services(instance, build_service_table("queue"))
    ctx = start_services(
        instance, build_service_table("queue"), build_service_table("worker", [*SLEEP_COMMAND, "1"])
    )
    other_pid = get_pid(ctx, other_name)
    assert (
        services.manage_service(as_operator(ctx), stopped_name, "stop").result is ActionStatus.DONE
    )
    assert get_identity(other_pid)
