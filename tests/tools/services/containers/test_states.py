"""The decisions about containers, on data of the shape that the engine's API documents."""

from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config.services import ServiceConfig, validate_unique_containers
from autoops.host.containers.model import ContainerDetails, ContainerEvent, EventActor
from autoops.tools.services.containers.compose import ComposeLabels
from autoops.tools.services.containers.container import Container, ExitCause, RunRecord
from autoops.tools.services.containers.exits import classify_exit, classify_podman_exit
from autoops.tools.services.containers.removed_members import find_removed_member
from autoops.tools.services.containers.states import combine_states, evaluate_members

NOW = 1_000_000.0
PROJECT = ServiceConfig("shop", compose_project="shop")
UNHEALTHY = {"Status": "unhealthy", "FailingStreak": 3}


def format_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def build_details(
    name="web", *, restart_count=0, config=None, host_config=None, created_at=0, **state
):
    document = {
        "Id": name,
        "Name": f"/{name}",
        "Created": format_time(created_at),
        "RestartCount": restart_count,
        "State": {"Status": "running", "StartedAt": format_time(NOW - 999), **state},
        "Config": config or {},
        "HostConfig": host_config or {},
    }
    return msgspec.convert(document, ContainerDetails)


def build_container(name, *dependencies, jobs=(), cause=None, stop_age_s=NOW, **keys):
    details = build_details(name, **keys)
    record = msgspec.structs.replace(RunRecord().advance(details, NOW), exit_cause=cause)
    labels = ComposeLabels("shop", name, dependencies, jobs)
    return Container(details, labels, "shop", record, 0.0, NOW - stop_age_s)


def build_exited(name, *dependencies, exit_code=1, cause=ExitCause.UNREQUESTED, **keys):
    keys |= {"Status": "exited", "ExitCode": exit_code}
    return build_container(name, *dependencies, cause=cause, **keys)


def get_project_state(*containers):
    return combine_states(PROJECT, evaluate_members(containers, containers, NOW, is_project=True))


@pytest.mark.parametrize(
    ("actions", "stop_signal", "was_signalled", "expected"),
    [
        ("die", "", True, "unrequested"),
        ("kill:1 die", "", True, "unrequested"),
        ("kill:9 die", "", True, "unrequested"),
        ("kill:15 kill:9 die", "", True, "requested"),
        ("kill:3 die", "SIGQUIT", None, "requested"),
        ("kill:9 die", "9", None, "requested"),
        ("die stop", "", None, "requested"),
        ("kill:15 die stop", "", False, "engine_shutdown"),
        ("", "", False, "unrequested"),
        ("", "", True, "requested"),
        ("", "", None, "unknown"),
    ],
)
def test_classify_exit_uses_events_then_flag(actions, stop_signal, was_signalled, expected):
    pairs = (action.partition(":") for action in actions.split())
    events = [ContainerEvent(a, EventActor("web", {"signal": number})) for a, _, number in pairs]
    details = build_details(config={"StopSignal": stop_signal})
    assert classify_exit(details, events, was_signalled=was_signalled) == expected


@pytest.mark.parametrize(
    ("actions", "was_stopped", "expected"),
    [
        ("die", True, "requested"),
        ("die", False, "unrequested"),
        ("", None, "unknown"),
        ("die cleanup", None, "unrequested"),
        ("die cleanup cleanup", None, "requested"),
        ("kill die", True, "unrequested"),
        ("stop die", None, "requested"),
    ],
)
def test_classify_podman_exit_without_stop_event_uses_other_evidence(
    actions, was_stopped, expected
):
    events = [ContainerEvent(action) for action in actions.split()]
    details = build_details(ExitCode=137)
    assert classify_podman_exit(details, events, was_stopped=was_stopped) == expected


@pytest.mark.parametrize(
    ("container", "phase", "health"),
    [
        (build_exited("a", exit_code=0), "running", "passing"),
        (build_exited("a", exit_code=0, cause=ExitCause.REQUESTED), "stopped", "passing"),
        (build_exited("a", exit_code=0, cause=ExitCause.ENGINE_SHUTDOWN), "crashed", "passing"),
        (
            build_exited("a", exit_code=0, host_config={"PortBindings": {"80": [{}]}}),
            "stopped",
            "passing",
        ),
        (build_exited("a", cause=ExitCause.UNKNOWN), "stopped", "passing"),
        (build_exited("a", cause=None), "stopping", "passing"),
        (build_container("a", Status="paused", Health=UNHEALTHY), "stopped", "passing"),
        (build_container("a", Health={"Status": "unhealthy"}), "running", "unconfirmed"),
        (build_container("a", Health={"Status": "starting"}), "running", "passing"),
        (build_container("a", Health=UNHEALTHY), "running", "failing"),
        (build_container("a", Health=UNHEALTHY, stop_age_s=100), "stopping", "passing"),
    ],
)
def test_combine_states_beside_healthy_member_follows_other_member(container, phase, health):
    state = get_project_state(container, build_container("b"))
    assert (state.phase, state.health) == (phase, health)


def test_combine_states_with_stopped_member_still_selects_crashed_one():
    state = get_project_state(build_exited("a", cause=ExitCause.REQUESTED), build_exited("b"))
    assert (state.container, state.phase) == ("b", "crashed")


def test_combine_states_with_stopped_dependency_does_not_blame_dependent():
    database = build_exited("db", cause=ExitCause.REQUESTED)
    state = get_project_state(build_container("api", "db", Health=UNHEALTHY), database)
    assert (state.container, state.phase, state.affected) == ("db", "stopped", ("api",))


def test_combine_states_after_restart_of_dependency_waits_for_next_healthcheck():
    database = build_container("db", StartedAt=format_time(NOW - 20))
    state = get_project_state(build_container("api", "db", Health=UNHEALTHY), database)
    assert state.health == "unconfirmed"


def test_combine_states_with_failed_migration_is_job():
    web = build_container("web", "migrate", jobs=("migrate",), Status="created")
    state = get_project_state(web, build_exited("migrate", OOMKilled=True))
    assert (state.is_job, state.cause, state.affected) == (True, "ran out of memory", ("web",))


@pytest.mark.parametrize(
    ("exit_age_s", "creation_age_s", "dependencies", "expected"),
    [
        (200_000, 100_000, (), "running"),
        (200_000, 300_000, (), "crashed"),
        (200_000, 100_000, ("old",), "crashed"),
        (2000, 1000, (), "crashed"),
    ],
)
def test_combine_states_omits_old_exit_that_later_compose_up_did_not_start(
    exit_age_s, creation_age_s, dependencies, expected
):
    old = build_exited("old", FinishedAt=format_time(NOW - exit_age_s))
    web = build_container("web", *dependencies, created_at=NOW - creation_age_s)
    assert get_project_state(old, web).phase == expected


def test_run_record_of_observed_run_is_never_old_exit():
    record = RunRecord().advance(build_details(), NOW)
    exited = build_details(Status="exited", FinishedAt=format_time(NOW))
    assert not record.advance(exited, NOW + 999_999).is_old_exit


@pytest.mark.parametrize(
    ("start_period_s", "health", "expected"),
    [
        (999, {"Status": "starting"}, ("starting", True)),
        (900, {"Status": "starting", "Log": [{"ExitCode": 1}]}, ("starting", False)),
        (999, {"Status": "healthy", "Log": [{"End": format_time(NOW - 1)}]}, ("starting", True)),
        (999, {"Status": "healthy", "Log": [{"End": format_time(NOW - 9)}]}, ("stopped", False)),
    ],
)
def test_combine_states_while_compose_up_waits_follows_start_period(
    start_period_s, health, expected
):
    config = {"Healthcheck": {"StartPeriod": start_period_s * 10**9}}
    database = build_container("db", config=config, Health=health)
    state = get_project_state(database, build_container("web", "db", Status="created"))
    assert (state.phase, state.is_in_start_period) == expected


@pytest.mark.parametrize(
    ("text", "ignored_name", "expected"),
    [
        ("x-a: &a {image: b}\r\nservices:\r\n  web:\r\n    <<: *a\r\n", "other", "web"),
        ("services: {web: {}}", "web", ""),
        ("services: {db: {}}\nvolumes: {web: {}}", "other", ""),
        ("services: {web: {profiles: [debug]}}", "other", ""),
        ("services: {web: {deploy: {replicas: 0}}}", "other", ""),
        ("services: [", "other", ""),
    ],
)
def test_find_removed_member_needs_definition_in_compose_file(
    instance, tmp_path, text, ignored_name, expected
):
    (path := tmp_path / "compose.yaml").write_bytes(text.encode())
    labels = ComposeLabels("shop", "web", config_files=(str(path),))
    containers = [
        build_container("db"),
        msgspec.structs.replace(build_container("web"), compose=labels),
    ]
    members = evaluate_members(containers, containers, NOW, is_project=True)
    ctx = instance.open_context(
        f'[containers]\nignore = ["{ignored_name}"]\n'
        '[[service]]\nname = "shop"\ncompose_project = "shop"'
    )
    assert find_removed_member(ctx, PROJECT, members) == ""
    assert find_removed_member(ctx, PROJECT, members[:1]) == expected
    assert find_removed_member(ctx, PROJECT, []) == ""
    assert find_removed_member(ctx, PROJECT, members[:1]) == ""


@given(st.lists(st.tuples(st.booleans(), st.sets(st.sampled_from("01234"))), min_size=1))
def test_combine_states_with_any_dependencies_reports_any_crash(rows):
    containers = [
        (build_exited if has_crashed else build_container)(str(index), *dependencies)
        for index, (has_crashed, dependencies) in enumerate(rows)
    ]
    expected = "crashed" if any(has_crashed for has_crashed, _ in rows) else "running"
    assert get_project_state(*containers).phase == expected


@given(st.lists(st.sampled_from([1, 20, 3600]), min_size=1, max_size=8))
def test_loop_restart_count_needs_three_restarts_since_long_run(run_durations_s):
    record, started_at, finished_at, restart_count = RunRecord(), NOW, 0, 0
    for duration_s in (*run_durations_s, 0):
        times = {"StartedAt": format_time(started_at), "FinishedAt": format_time(finished_at)}
        details = build_details(restart_count=restart_count, **times)
        record = record.advance(details, now := started_at)
        finished_at, restart_count = started_at + duration_s, restart_count + 1
        started_at = finished_at + 1
    last_long = max((i for i, s in enumerate(run_durations_s) if s == 3600), default=0)
    expected = len(run_durations_s) - last_long
    container = Container(details, ComposeLabels(), None, record, 0.0)
    assert container.get_loop_restart_count(now) == (expected if expected >= 3 else 0)
    assert container.get_loop_restart_count(now + 60) == 0


@pytest.mark.parametrize(("exit_code", "expected"), [(0, 0), (1, 500)])
def test_loop_restart_count_of_periodic_container_depends_on_exit_code(exit_code, expected):
    details = build_details(restart_count=500, StartedAt=format_time(NOW - 1))
    record = RunRecord().advance(details, NOW, exit_code)
    container = Container(details, ComposeLabels(), None, record, 0.0)
    assert container.get_loop_restart_count(NOW) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"container": "shop-*"}, r'container is "shop-\*"'),
        ({"compose_project": ""}, 'compose_project is ""'),
        ({"container": "a", "command": ("b",)}, "container and command are both set"),
    ],
)
def test_service_config_with_invalid_container_names_key(keys, message):
    with pytest.raises(ValueError, match=message):
        ServiceConfig("web", **keys)


def test_validate_unique_containers_rejects_shared_project():
    with pytest.raises(ValueError, match="both have compose_project shop"):
        validate_unique_containers((PROJECT, ServiceConfig("other", compose_project="Shop")))
