import json

import pytest

from autoops.agents import redteam
from autoops.agents.tool import ToolArguments
from autoops.model import Caller
from autoops.reporting import scorecard, verification
from autoops.skills.drills import runner
from autoops.state import receiver_proofs
from autoops.tools.alerts.outbox import list_receivers
from autoops.tools.faults.registry import ALERT_PATH, DRILLS, FAULTS
from tests.support.receiver import WebhookReceiver

OPERATOR = Caller("operator", interactive=True)


def build_config(*urls):
    return f"[notify]\nurls = {json.dumps(urls)}\n"


def set_character_limit(receiver, limit):
    receiver.get_status = lambda p: 200 if len(p["title"] + p["message"]) <= limit else 400


def test_drill_names_only_receiver_with_lower_limit_and_queues_nothing(instance, receiver):
    with WebhookReceiver() as small_receiver:
        set_character_limit(receiver, 2000)
        set_character_limit(small_receiver, 1500)
        small_url = small_receiver.url.replace("//", "//user:hunter2-secret@") + "/T0KEN-PATH"
        instance.write_config(build_config(receiver.url, small_url))

        (result,) = instance.run_json("drill", "alert-path", exit_code=1)

    assert result["outcome"] == "missed"
    assert result["reason"].startswith("receiver 2 (json) accepts a short message, but refused")
    assert "Raise its size limit" in result["reason"]
    assert "hunter2" not in str(result)
    assert "T0KEN" not in str(result)
    ascii_message, multibyte_message = receiver.messages
    for message in receiver.messages:
        assert (message["type"], message["title"][:7]) == ("success", "[DRILL]")
        assert 1796 <= len((message["title"] + message["message"]).encode()) <= 1800
    assert ascii_message["message"].isascii()
    assert len(multibyte_message["title"]) == 250
    ctx = instance.open_context()
    assert not ctx.store.outbox.count_pending()
    proofs = [receiver_proofs.get_proof(ctx, r.key) for r in list_receivers(ctx.config)]
    assert [(p.max_bytes, bool(p.failure)) for p in proofs] == [(1800, False), (1800, True)]
    assert [s.last.outcome for s in scorecard.build_scorecard(ctx).drills] == ["missed"]
    verifications = {v.subject: v.is_verified for v in verification.list_verifications(ctx)}
    assert (verifications["receiver 1 (json)"], verifications["receiver 2 (json)"]) == (True, False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("get_status", "expected_text"),
    [
        (lambda payload: 413 if len(json.dumps(payload)) > 4096 else 200, "multi-byte text"),
        (lambda _: 403, "Check its URL"),
    ],
)
def test_drill_refusal_gives_matching_advice(instance, receiver, get_status, expected_text):
    receiver.get_status = get_status

    result = runner.run_alert_drill(instance.open_context(build_config(receiver.url)))

    assert result.outcome == "missed"
    assert expected_text in result.reason


def test_drill_without_receiver_is_skipped(instance):
    result = runner.run_alert_drill(instance.open_context(""))

    assert result.outcome == "skipped"
    assert "no receiver is configured" in result.reason


def test_drill_dry_run_sends_nothing(instance, receiver):
    ctx = instance.open_context(build_config(receiver.url), write=False)

    result = runner.run_alert_drill(ctx)

    assert result.reason == "dry run: would send 2 messages of 1,800 bytes to receiver 1 (json)"
    assert receiver.requests == []


@pytest.mark.parametrize("setting", ["drills = false", 'min_severity = "warning"'])
def test_tool_messages_pager_only_for_operator(instance, receiver, setting):
    config = f'[[notify.receiver]]\nurl = "{receiver.url}"\n{setting}\n'

    unattended = redteam.drill_alert_path.run(instance.open_context(config), ToolArguments())
    assert (unattended.drills[0].outcome, receiver.requests) == ("skipped", [])

    result = redteam.drill_alert_path.run(instance.open_context(caller=OPERATOR), ToolArguments())
    assert (result.drills[0].outcome, len(receiver.messages)) == ("passed", 2)


@pytest.mark.long
def test_unattended_drill_within_cooldown_is_skipped(instance, receiver):
    ctx = instance.open_context(build_config(receiver.url))

    outcomes = [runner.run_alert_drill(ctx).outcome for _ in range(2)]

    assert (outcomes, len(receiver.requests)) == (["passed", "skipped"], 2)


def test_default_and_scheduled_drills_exclude_alert_path():
    assert ALERT_PATH not in {*DRILLS, *FAULTS}
