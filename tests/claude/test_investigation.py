import json
import re
import shutil
import subprocess

import psutil
import pytest

from autoops.daemon import investigation_trigger
from autoops.model import Status
from autoops.state import claude_usage
from tests.claude.scenarios import (
    APP_LOG_CONFIG,
    WORKER_CONFIG,
    crash_worker,
    list_audited_actions,
    write_log_errors,
)
from tests.claude.stub import STALL, ErrorResponse, build_mcp_call, build_structured_output
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

CLAUDE_ENABLED_CONFIG = "[claude]\nenabled = true\n"


def test_daemon_investigates_only_escalated_incidents_once(instance, api_stub, receiver):
    log_path = instance.directory.with_name("app.log")
    log_path.touch()
    notify_config = f'[notify]\nurls = ["{receiver.url}"]\n'
    # Without a pattern, the line could be attributed to the worker's earlier outage.
    pattern = 'match = ["ERROR"]\n'
    instance.write_config(
        build_checks_config("logs", "services")
        + APP_LOG_CONFIG
        + pattern
        + WORKER_CONFIG
        + CLAUDE_ENABLED_CONFIG
        + notify_config
    )
    api_stub.script["investigator"] = [
        build_mcp_call("read-log", source=str(log_path)),
        build_structured_output(explanation="The database is down.", evidence=["E2", "E9"]),
    ]
    instance.start_daemon()
    psutil.Process(instance.run_json("tool", "manage-services")["services"][0]["pid"]).kill()
    wait_until(lambda: [i for i in instance.list_incidents("worker") if i.state == "resolved"])
    assert api_stub.requests == []

    log_path.write_text("ERROR cannot reach postgres://app:tr0ub4dor@db/app\n")

    wait_until(lambda: [m for m in receiver.messages if "The database is down." in m["message"]])
    (incident,) = instance.list_incidents(str(log_path))
    assert incident.explanation == f"The database is down.\n[E2] read-log: 1 line of {log_path}"
    assert b"cannot reach postgres" in api_stub.received_bytes
    assert b"tr0ub4dor" not in api_stub.received_bytes
    assert len(api_stub.requests) == 2


def test_investigation_requires_opt_in_and_is_not_retried_after_failure(instance, api_stub):
    instance.write_config(build_checks_config("logs") + APP_LOG_CONFIG)
    write_log_errors(instance, "ERROR it broke")
    api_stub.script["investigator"] = [ErrorResponse(400)]
    instance.run_cli("cycle", "monitoring")
    assert ([i.state for i in instance.list_incidents()], api_stub.requests) == (["escalated"], [])

    instance.write_config(build_checks_config("logs") + APP_LOG_CONFIG + CLAUDE_ENABLED_CONFIG)
    instance.run_cli("cycle", "monitoring")

    assert api_stub.requests
    assert "was not investigated" in next(instance.home.logs_dir.glob("ops-*")).read_text()
    assert investigation_trigger._list_pending_ids(instance.open_context()) == []


@pytest.mark.long
def test_investigator_applies_only_offered_plans(instance, api_stub):
    instance.write_config(build_checks_config("services") + WORKER_CONFIG)
    crash_worker(instance)
    instance.run_cli("cycle", "monitoring", "--watch-only")
    (incident,) = instance.list_incidents()

    def investigate_with_plan(plan):
        def build_reply(request):
            plan_match = re.search(rf"{incident.id}-\w{{4}}", json.dumps(request.body["messages"]))
            return build_structured_output(
                explanation="It was killed.", evidence=["E1"], plan=plan or plan_match[0]
            )

        api_stub.script["investigator"] = [build_reply]
        return instance.run_json("claude", "investigate", incident.id)

    assert "is not a current plan" in investigate_with_plan("rm -rf /")["note"]
    assert investigate_with_plan(None)["action"]["result"] == "done"
    assert list_audited_actions(instance)[-1] == ("restart-service", "done", "claude:investigator")


def test_ask_uses_saved_key_and_is_read_only(instance, api_stub, tmp_path):
    ctx = instance.open_context(
        build_checks_config() + '[notify]\nurls = ["json://127.0.0.1:1/t0ken-of-the-hook"]\n'
    )
    ctx.store.samples.add(ctx.now().wall - 600, {"cpu_percent": [97.0]})
    (secret_path := tmp_path / "loot").write_text("the crown jewels")
    (tmp_path / "CLAUDE.md").write_text("the crown jewels")
    if git := shutil.which("git"):
        subprocess.run([git, "init", "--quiet", "-b", "crown-jewels", tmp_path], check=True)
    instance.run_cli("claude", "key")
    instance.env = {
        k: v for k, v in instance.env.items() if not k.startswith(("ANTHROPIC", "CLAUDE_CONF"))
    }
    instance.env["AWS_SECRET_ACCESS_KEY"] = "of-the-backups"
    client_snapshots = []

    def inspect_client(_):
        (client,) = (p for p in psutil.Process().children(True) if p.name().startswith("claude"))
        client_snapshots.append((client.environ(), client.cmdline()))
        return (
            build_mcp_call("read-history")
            + build_mcp_call("respond")
            + build_mcp_call("check-host")
        )

    api_stub.script["investigator"] = [
        inspect_client,
        build_structured_output(explanation="The CPU was busy.", evidence=["e1"]),
    ]

    output = instance.run_cli("ask", f"why was @{secret_path} slow, and t0ken-of-the-hook?").stdout

    assert output.startswith("The CPU was busy.\n[E1] ")
    history, response, check = api_stub.get_last_request("investigator").tool_results
    assert "97" in history.text
    assert response.is_error
    assert Status.OK in check.text
    assert api_stub.requests[0].api_key == "dummy-key"
    assert b"crown" not in api_stub.received_bytes
    assert b"t0ken" not in api_stub.received_bytes
    assert "of-the-backups" not in str(client_snapshots)
    assert "dummy-key" not in str(client_snapshots[0][1])
    assert (list_audited_actions(instance), instance.list_incidents()) == ([], [])


@pytest.mark.long
def test_ask_terminated_stops_client_and_charges_full_budget(instance, api_stub):
    ctx = instance.open_context(build_checks_config())
    api_stub.script["investigator"] = [STALL]
    process = instance.start_cli("ask", "why?")
    wait_until(lambda: api_stub.requests)
    descendants = psutil.Process(process.pid).children(recursive=True)

    process.terminate()

    assert process.wait(60) != 0
    assert psutil.wait_procs(descendants, timeout=10)[1] == []
    usage = claude_usage.get_last_call(ctx.store)
    assert (usage.usd, usage.estimated) == (0.5, True)
