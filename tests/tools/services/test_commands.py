import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from autoops import guard
from autoops.errors import ConfigError
from autoops.host.process_identity import get_identity, get_own_identity
from autoops.model import ActionStatus
from autoops.skills.infra_review import command_services, services
from autoops.tools.services import output_log
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.check import ServicesCheck
from autoops.tools.services.lookup import find_service_by_pid
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.support.processes import build_python_command
from tests.tools.services.support import (
    as_operator,
    build_service_table,
    create_command_backend,
    execute_first_plan,
    get_pid,
    kill_service,
    list_plans,
    run_services_check,
    start_services,
    wait_for_finding,
)

pytestmark = requires_linux("its services are sh and sleep")


def wait_for_output(ctx, name):
    return wait_until(create_command_backend(ctx, name).output_path.read_text)


def test_daemon_restarts_killed_command_and_command_outlives_daemon(instance):
    ctx = instance.open_context(build_checks_config("services") + build_service_table("w"))
    daemon = instance.start_daemon()
    old_pid = kill_service(ctx, "w")
    new_pid = wait_until(lambda: (pid := get_pid(ctx, "w")) != old_pid and pid)
    wait_until(lambda: not psutil.pid_exists(old_pid))  # reaped
    assert "SIGKILL" in instance.list_incidents("w")[0].finding.summary
    daemon.kill()
    daemon.wait()
    command_services.start_commands(ctx)
    assert get_pid(ctx, "w") == new_pid


def test_process_exit_wakes_check_and_queries_only_that_service(instance, monkeypatch):
    ctx = start_services(instance, build_service_table("a"), build_service_table("b"))
    wake_event, queried_names = threading.Event(), set()
    with closing(ServicesCheck(ctx)) as check:
        check.subscribe(wake_event.set)
        assert not check.run_check().findings
        kill_service(ctx, "a")
        assert wake_event.wait(60)
        get_state = CommandBackend.get_state
        monkeypatch.setattr(
            CommandBackend,
            "get_state",
            lambda backend: queried_names.add(backend.service.name) or get_state(backend),
        )
        assert [(f.subject, f.kind) for f in check.run_check().findings] == [("a", "crashed")]
    assert queried_names == {"a"}


def test_command_runs_with_clean_environment_in_config_directory(instance, monkeypatch):
    monkeypatch.setenv("API_KEY", "ours")
    command = ["sh", "-c", 'echo "$PWD|$API_KEY|$PORT"; exec sleep 600']
    ctx = start_services(instance, build_service_table("w", command) + 'env = { PORT = "80" }')
    assert wait_for_output(ctx, "w") == f"{instance.directory}||80\n"


@pytest.mark.parametrize("variable", ["PLAIN", "discovery.type"])
def test_arguments_and_environment_reach_program_unchanged(instance, tmp_path, variable):
    text, report_file = "$(touch x); 'a' \"b\" * \\ ü", tmp_path / "report"
    source = (
        "import os, sys, time; "
        f"print(sys.argv[1] == os.environ[{variable!r}], sys.argv[1], repr(sys.stdin.read()),"
        f" file=open({str(report_file)!r}, 'w'), flush=True); time.sleep(600)"
    )
    env = f"env = {{ {json.dumps(variable)} = {json.dumps(text)} }}\n"
    start_services(instance, build_service_table("w", [sys.executable, "-c", source, text]) + env)
    assert (
        wait_until(lambda: report_file.exists() and report_file.read_text()) == f"True {text} ''\n"
    )


def test_concurrent_starts_create_one_process(instance):
    ctx = instance.open_context(build_service_table("w"))
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(command_services.start_commands, [ctx] * 8)
    assert sum(entry.result is ActionStatus.DONE for batch in batches for entry in batch) == 1


def test_command_is_not_executed_if_autoops_exits_before_recording_it(instance, tmp_path):
    source = f"""
import os, pathlib
from autoops.host import daemons
here = pathlib.Path({str(tmp_path)!r})
def die(daemon):
    (here / "pid").write_text(str(daemon.leader.pid))
    os.kill(os.getpid(), 9)
daemons.spawn(daemons.LaunchSpec("w", ("touch", "ran"), here, {{}}, None, here / "out"), die)
"""
    instance.spawn_process([build_python_command("")[0], "-c", source]).wait()
    wait_until(lambda: not get_identity(int((tmp_path / "pid").read_text())))
    assert not (tmp_path / "ran").exists()


def test_running_process_is_adopted_when_run_record_is_lost(instance):
    ctx = start_services(instance, build_service_table("w"))
    pid = get_pid(ctx, "w")
    ctx.store.key_value.delete("services:run:w")
    command_services.start_commands(ctx)
    assert get_pid(ctx, "w") == pid


def test_reused_pid_is_neither_adopted_nor_signalled(instance):
    ctx = start_services(instance, build_service_table("w"))
    kill_service(ctx, "w")
    unrelated_process = instance.spawn_process(["sleep", "600"], start_new_session=True)
    run = create_command_backend(ctx, "w").load_run()
    leader = replace(
        run.daemon.leader, pid=unrelated_process.pid, start_ticks=get_own_identity().start_ticks
    )
    ctx.store.key_value.put(
        "services:run:w", replace(run, daemon=replace(run.daemon, leader=leader))
    )
    assert execute_first_plan(ctx, wait_for_finding(ctx)).result is ActionStatus.DONE
    assert unrelated_process.poll() is None


@pytest.mark.parametrize("termination", ["stop", "crash"])
def test_stop_or_restart_terminates_child_processes(instance, termination):
    setsid_prefix = "setsid" if termination == "stop" else ""
    script = f"trap '' TERM; ({setsid_prefix} sleep 600 & echo $!); exec sleep 600"
    ctx = start_services(
        instance, build_service_table("w", ["sh", "-c", script], stop_timeout="50ms")
    )
    child = get_identity(int(wait_for_output(ctx, "w")))
    if termination == "stop":
        assert services.manage_service(as_operator(ctx), "w", "stop").result is ActionStatus.DONE
    else:
        kill_service(ctx, "w")
        execute_first_plan(ctx, wait_for_finding(ctx))
    assert not child.is_alive()


def test_manual_stop_is_neither_restarted_nor_reported(instance):
    ctx = start_services(instance, build_service_table("w", restart_stopped=True))
    assert services.manage_service(ctx, "w", "stop").result is ActionStatus.REFUSED
    services.manage_service(as_operator(ctx), "W", "Stop")
    assert not command_services.start_commands(ctx)
    report = run_services_check(ctx)
    assert (report.findings, report.summary) == ((), "1 stopped on request")
    assert guard.execute_action(ctx, RestartService("w"), "").result is ActionStatus.REFUSED
    assert [status.state for status in services.list_statuses(ctx)] == ["held"]
    services.manage_service(as_operator(ctx), "w", "start")
    kill_service(ctx, "w")
    assert wait_for_finding(ctx).kind == "crashed"


def test_restart_budget_persists_and_ignores_wall_clock_steps(instance, clock):
    toml = build_service_table("w", max_restarts=2)
    results = []
    for advance_clock in (
        clock.step_wall_clock,
        clock.step_wall_clock,
        clock.step_wall_clock,
        clock.sleep,
    ):
        advance_clock(3600)
        ctx = start_services(instance, toml, clock=clock)
        if get_pid(ctx, "w"):
            kill_service(ctx, "w")
        results.append(execute_first_plan(ctx, wait_for_finding(ctx)).result)
    assert results == [
        ActionStatus.DONE,
        ActionStatus.DONE,
        ActionStatus.REFUSED,
        ActionStatus.DONE,
    ]


@pytest.mark.parametrize(
    ("command", "keys", "expected_text"),
    [
        (["sh", "-c", "echo 'Error: no db'; echo bye; exit 3"], {}, "code 3: Error: no db"),
        (["no-such-program"], {}, "no-such-program: No such file"),
        (["sleep 600"], {}, "its own quotes"),
        (["true"], {"directory": "absent"}, "absent: No such file"),
        (["true"], {"user": "no-such-user"}, 'no user "no-such-user"'),
    ],
)
def test_start_failure_finding_includes_reason(instance, command, keys, expected_text):
    ctx = start_services(instance, build_service_table("w", command, **keys))
    assert expected_text in wait_for_finding(ctx).summary


@pytest.mark.parametrize(
    ("repair_mode", "expected_approvals"), [("auto", [False]), ("ask", [True]), ("never", [])]
)
def test_repair_mode_determines_restart_approval(instance, repair_mode, expected_approvals):
    ctx = start_services(instance, build_service_table("w", repair=repair_mode))
    kill_service(ctx, "w")
    plans = list_plans(ctx, wait_for_finding(ctx))
    assert [bool(plan.approval_reason) for plan in plans] == expected_approvals


def test_unconfigured_service_restart_is_refused(instance):
    entry = services.manage_service(as_operator(instance.open_context("")), "cron", "restart")
    assert (entry.result, "not configured" in entry.detail) == (ActionStatus.REFUSED, True)


def test_changed_command_replaces_running_process(instance):
    old_process = get_identity(get_pid(start_services(instance, build_service_table("w")), "w"))
    ctx = start_services(instance, build_service_table("w", ["sleep", "601"]))
    assert not old_process.is_alive()
    assert psutil.Process(get_pid(ctx, "w")).cmdline() == ["sleep", "601"]


def test_remove_command_deletes_process_output_and_state(instance):
    ctx = start_services(instance, build_service_table("w"))
    run_services_check(ctx)
    process = get_identity(get_pid(ctx, "w"))
    instance.write_config("")
    command_services.remove_command(ctx, "w")
    assert not process.is_alive()
    assert not create_command_backend(ctx, "w").output_path.exists()
    assert not ctx.store.key_value.get_by_prefix("services:", dict)


def test_oversized_output_is_rotated_and_tail_retained(instance):
    command = ["sh", "-c", "head -c 11000000 /dev/zero; echo end; exec sleep 600"]
    ctx = start_services(instance, build_service_table("w", command))
    path = create_command_backend(ctx, "w").output_path
    wait_until(lambda: output_log.get_size(path) == 11_000_004)
    run_services_check(ctx)
    assert output_log.get_size(path) == 0
    assert output_log.get_rotated_path(path).read_bytes().endswith(b"end\n")


def test_deleted_file_restart_runs_only_while_file_is_open(instance):
    script = "test -e big && exec 3<big && rm big; echo ready; exec sleep 600"
    instance.write_config("")
    (instance.directory / "big").write_bytes(os.urandom(100_000))
    ctx = start_services(instance, build_service_table("w", ["sh", "-c", script]))
    wait_for_output(ctx, "w")
    assert find_service_by_pid(ctx, get_pid(ctx, "w")).name == "w"
    assert find_service_by_pid(ctx, os.getpid()) is None
    action = RestartService("w", RestartCause.DELETED_FILE, mount=instance.directory)
    results = [guard.execute_action(ctx, action, "").result for _ in range(2)]
    assert results == [ActionStatus.DONE, ActionStatus.UNNEEDED]


@pytest.mark.parametrize(
    ("source", "limit", "kind"),
    [
        ("import time; x = b'1' * 60_000_000; time.sleep(600)", {"max_memory": "50MB"}, "memory"),
        ("import time\nwhile time.process_time() < 20: pass", {"max_cpu": "2%"}, "cpu"),
    ],
)
def test_limits_include_children_respect_min_duration_and_name_process(
    instance, clock, source, limit, kind
):
    command = ["sh", "-c", '"$@" & echo $!; wait', "sh", *build_python_command(source)]
    ctx = start_services(
        instance, build_service_table("w", command, limit_for="30s", **limit), clock=clock
    )
    child_pid = int(wait_for_output(ctx, "w"))
    assert wait_for_finding(instance.open_context(write=False)).kind == f"{kind}_limit"
    assert not run_services_check(ctx).findings
    finding = wait_until(lambda: clock.sleep(31) or run_services_check(ctx).findings)[0]
    assert f"(pid {child_pid})" in finding.summary
    assert execute_first_plan(ctx, finding).result is ActionStatus.DONE
    assert execute_first_plan(ctx, finding).result is ActionStatus.UNNEEDED
    os.killpg(get_pid(ctx, "w"), signal.SIGKILL)


def test_threshold_state_is_deleted_with_last_limit(instance):
    ctx = start_services(instance, build_service_table("w", max_memory="1kB"))
    run_services_check(ctx)
    assert "memory:w:" in str(ctx.store.key_value.get("gauges:services", list))
    run_services_check(ctx := start_services(instance, build_service_table("w")))
    assert ctx.store.key_value.get("gauges:services", list) is None


def test_page_cache_does_not_count_as_memory(instance):
    source = """
import mmap, time
with open("data", "w+b") as f:
    f.truncate(80_000_000)
    view = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)
    print(sum(view[::4096]), flush=True)
    time.sleep(600)
"""
    ctx = start_services(
        instance,
        build_service_table("w", build_python_command(source), max_memory="50MB", limit_for="0"),
    )
    wait_for_output(ctx, "w")
    if psutil.Process(get_pid(ctx, "w")).memory_info().rss < 50_000_000:
        pytest.skip("this filesystem does not map holes")
    if "RssShmem:\t       0 kB" not in Path(f"/proc/{get_pid(ctx, 'w')}/status").read_text():
        pytest.skip("the temporary directory is in memory")
    assert not run_services_check(ctx).findings


def test_dependency_failure_yields_one_finding_and_ordered_restarts(instance):
    ctx = start_services(
        instance, build_service_table("web", depends_on=["db"]), build_service_table("db")
    )
    run_services_check(ctx)
    kill_service(ctx, "web")
    kill_service(ctx, "db")
    descriptions = []
    while findings := run_services_check(ctx).findings:
        assert [finding.subject for finding in findings] == ["db"]
        descriptions.append(execute_first_plan(ctx, findings[0]).description)
    assert descriptions == ["restart db", "restart web"]


def test_failure_just_after_dependency_repair_joins_its_incident(instance):
    ctx = start_services(
        instance,
        build_service_table("web", depends_on=["db"]),
        build_service_table("db", stable_for="1h"),
    )
    kill_service(ctx, "db")
    execute_first_plan(ctx, wait_for_finding(ctx))
    kill_service(ctx, "web")
    finding = wait_for_finding(ctx)
    assert (finding.subject, execute_first_plan(ctx, finding).description) == ("db", "restart web")
    kill_service(ctx, "web")
    assert wait_for_finding(ctx).subject == "web"


def test_check_detects_repair_by_another_process(instance):
    ctx = start_services(instance, build_service_table("w"))
    kill_service(ctx, "w")
    with closing(ServicesCheck(ctx)) as check:
        check.subscribe(lambda: None)
        execute_first_plan(ctx, check.run_check().findings[0])
        assert not check.run_check().findings


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"probe": "localhost:80"}, "http://"),
        ({"probe": "tcp://localhost"}, "port"),
        ({"probe": "http://a:b@localhost"}, "password"),
        ({"probe_failures": 0}, "probe_failures"),
        ({"rollback": "auto"}, "config"),
        ({"command": [], "user": "www"}, "command"),
        ({"name": "../x"}, "not a path"),
    ],
)
def test_invalid_service_table_raises_descriptive_error(instance, keys, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        instance.open_context(build_service_table(**{"name": "w", **keys}))
