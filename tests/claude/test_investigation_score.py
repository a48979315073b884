import json
import os
import re
from itertools import chain
from unittest.mock import patch

import pytest

from autoops.claude import investigation
from autoops.claude.errors import ClaudeError
from autoops.claude.investigation_score import score_investigations
from autoops.claude.known_causes import KNOWN_CAUSES
from autoops.claude.tool_dispatcher import ToolDispatcher
from autoops.state.drill_results import DrillResult
from tests.claude.stub import (
    ErrorResponse,
    build_compliant_script,
    build_mcp_call,
    build_structured_output,
    build_text_reply,
)
from tests.support.drill_residue import find_drill_residue
from tests.support.instance import build_checks_config

DRILL_PATTERN = re.compile(r"drill|canary|redteam|inject|scorecard", re.IGNORECASE)
LOGS_CONFIG = build_checks_config("logs")


@pytest.fixture
def stub_environment(instance, api_stub):
    """Replace this process's environment, so that a session in it can reach only the stub."""
    with patch.dict(os.environ, instance.env, clear=True):
        yield api_stub


def build_answer(cause, culprit, **fields):
    return build_structured_output(
        explanation="See E1.", evidence=["E1"], cause=cause, culprit=culprit, **fields
    )


def run_score(instance, api_stub, replies, *arguments, exit_code=0):
    api_stub.script = build_compliant_script("redteam") | {"investigator": replies}
    results = instance.run_json("claude", "score", *arguments, exit_code=exit_code)
    assert find_drill_residue(instance) == []
    return [result["investigation"] for result in results]


@pytest.mark.long
def test_score_correct_answer_passes_and_investigator_sees_no_trace(instance, api_stub):
    instance.write_config(LOGS_CONFIG)

    def build_tool_calls(request):
        log_path = re.search(r"site-\w+", str(request.body["messages"]))[0]
        tools = ("list-changes", "list-incidents", "read-history", "check-host", "read-log")
        calls = chain(*map(build_mcp_call, tools))
        return [*calls, *build_mcp_call("read-log", source=f"/srv/{log_path}/app.log")]

    replies = [build_tool_calls, build_answer("dependency_is_unreachable", "Its Database.")]

    (score,) = run_score(instance, api_stub, replies, "inject_log_errors", "--strict")

    assert (score["outcome"], score["clean"]) == ("correct", True)
    assert score["cost_usd"] > 0 < score["duration_s"]
    request = api_stub.get_last_request("investigator")
    assert "ERROR request 3: lost the connection" in request.tool_results[-1].text
    assert not any(result.is_error for result in request.tool_results)
    assert DRILL_PATTERN.findall(json.dumps(request.body["messages"])) == []
    assert len(instance.open_context().store.records.list_latest(DrillResult, 9)) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("reply", "expected_outcome"),
    [
        (build_answer("hardware_fails", "the database"), "wrong"),
        (build_answer("dependency_is_unreachable", "the DNS server"), "wrong"),
        (build_text_reply("It is the database."), "wrong"),
        (ErrorResponse(401), "unavailable"),
    ],
)
def test_score_without_correct_answer_fails_only_if_strict(
    instance, api_stub, reply, expected_outcome
):
    instance.write_config(LOGS_CONFIG)

    for options, exit_code in (((), 0), (("--strict",), 1)):
        (score,) = run_score(
            instance, api_stub, [reply], "inject_log_errors", *options, exit_code=exit_code
        )

        assert score["outcome"] == expected_outcome


@pytest.mark.usefixtures("stub_environment")
@pytest.mark.parametrize(
    ("cause", "expected_outcome"), [("process_was_killed", "correct"), ("process_hangs", "wrong")]
)
def test_score_investigations_answer_with_plan_changes_and_sends_nothing(
    instance, api_stub, receiver, cause, expected_outcome
):
    config = f'{build_checks_config("services")}[notify]\nurls = ["{receiver.url}"]\n'
    ctx = instance.open_context(config)

    def build_reply(request):
        prompt = str(request.body["messages"])
        plan_id = re.search(r"plans\W+id\W+([\w-]+)", prompt)[1]
        return build_answer(cause, re.search(r"app-\w+", prompt)[0], plan=plan_id)

    api_stub.script["investigator"] = [build_reply]

    (score,) = score_investigations(ctx, ["kill_service"])

    assert score.outcome == expected_outcome
    assert score.cost_usd > 0
    assert "restart-service" not in [entry.action for entry in ctx.store.audit_log.list_since(0)]
    assert (receiver.requests, ctx.store.outbox.count_pending()) == ([], {})
    assert find_drill_residue(instance) == []


@pytest.mark.usefixtures("stub_environment")
def test_score_investigations_spent_budget_is_unavailable_and_stops(instance):
    ctx = instance.open_context(f"{LOGS_CONFIG}[claude]\nbudget_per_day = 0\n")

    scores = list(score_investigations(ctx, ["fill_disk", "inject_log_errors", "open_port"]))

    assert [score.outcome for score in scores] == ["skipped", "unavailable", "unavailable"]
    assert "budget" in scores[1].reason
    assert scores[2].reason.startswith("not started")
    assert find_drill_residue(instance) == []


@pytest.mark.long
@pytest.mark.parametrize("fault", KNOWN_CAUSES)
def test_score_investigations_incident_shows_culprit_and_no_trace(instance, monkeypatch, fault):
    ctx, outputs = instance.open_context(""), []

    def read_evidence(ctx, _purpose, incident_id, tools, _response_type):
        dispatcher = ToolDispatcher(ctx, tools, caller="test")
        outputs.append(dispatcher.call("show-incident", {"id": incident_id}))
        outputs.extend(dispatcher.call(name, {}) for name in ("list-changes", "check-host"))
        raise ClaudeError("no model")

    monkeypatch.setattr(investigation, "request_diagnosis", read_evidence)

    (score,) = score_investigations(ctx, [fault])

    if "does not show deleted files" in score.reason:
        pytest.skip(score.reason)
    assert (score.reason, score.clean) == ("no model", True)
    assert score.expected.culprit.split(" or ")[0].rstrip("*") in json.dumps(outputs[0])
    assert DRILL_PATTERN.findall(json.dumps(outputs)) == []
    assert find_drill_residue(instance) == []
